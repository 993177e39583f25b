"""This module stages on the chip the part of an input that one iteration of a loop reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.tile import indices, language, tracing
from tensormill.tile.indices import Affine, Numbering
from tensormill.tile.program import (
    SHARED,
    Buffer,
    Counter,
    KernelError,
    Load,
    Store,
    counters_in,
    loads_in,
    positions,
)


@dataclass(eq=False)
class Stage:
    source: Buffer
    # None stands for a whole block.
    at: Counter | None
    is_reused: bool
    where: str
    # Arguments for `tile.partition`.
    banks: list[tuple[int, int | None, str]] = field(default_factory=list)

    def _refuse(self, cause: str, next_step: str) -> KernelError:
        return KernelError(f"{self.where}: {cause}", next_step)

    def applied(self, value: Value, loops: Sequence[Counter], blocks: int, serial: int) -> Value:
        """Return the value, rewritten to read the buffer.

        The first `blocks` loops are blocks, and those from `serial` on are lanes.
        """
        if self.at in loops[:blocks] and not self.is_reused:
            self.at = None
        if self.at and self.at not in loops[blocks:serial]:
            raise self._refuse("that axis is not a loop whose rounds follow each other", "give one")
        inner = set(loops[loops.index(self.at) + 1 if self.at else blocks :])
        number, loads = Numbering(), [x for x in loads_in(value) if x.buffer is self.source]
        if not loads:
            raise self._refuse(
                "the schedule's value does not read that array", "give one that it does"
            )

        self._starts, shape, offsets = list[Value](), [], list[list[Value]]()
        for axis in range(len(self.source.shape)):
            outer, own = self._separated([x.indices[axis] for x in loads], inner, number)
            low = min(indices.bounds(x)[0] for x in own)
            shape.append(max(indices.bounds(x)[1] for x in own) - low + 1)
            self._starts.append(indices.simplified(outer + low))
            offsets.append([indices.simplified(x - low) for x in own])
        self._buffer = Buffer(SHARED, self.source.dtype, tuple(shape), self.where)
        language.view_of(self._buffer)
        for banks in self.banks:
            language.split_buffer(self._buffer, *banks)
        self._axis, self._step = self._ring() if self.is_reused else (-1, 0)
        places = {
            number(x): self._place([offset[n] for offset in offsets]) for n, x in enumerate(loads)
        }
        return indices.rewriter(lambda x: places.get(number(x)))(value)

    def _separated(
        self, every: Sequence[Value], inner: set[Counter], number: Numbering
    ) -> tuple[Value, list[Value]]:
        """Return what the indices have in common from the outer loops, and the rest of each."""
        outers, rests = [], []
        for form in map(number.affine, every):
            moving = {n for n in form.terms if counters_in(number.values[n]) & inner}
            outers.append({n: times for n, times in form.terms.items() if n not in moving})
            rests.append(number.value_of(form.plus(Affine(outers[-1], 0), -1)))
        if loads_in(*every) or counters_in(*rests) - inner or outers.count(outers[0]) < len(outers):
            raise self._refuse(
                "what a round reads of the array is not a box of one size",
                "index it by sums of axes and constants, or give an outer loop",
            )
        return number.value_of(Affine(outers[0], 0)), rests

    def _ring(self) -> tuple[int, int]:
        """Return the axis along which the box moves, and how far in each iteration."""
        assert self.at
        steps = [(n, indices.slope(x, self.at)) for n, x in enumerate(self._starts)]
        match [(axis, step) for axis, step in steps if step != 0]:
            case [(axis, int(step))] if 0 < step < self._buffer.shape[axis]:
                return axis, step
        raise self._refuse(
            "one round's box is not the one before, moved forwards along one axis with an overlap",
            "use local",
        )

    def _place(self, offsets: Sequence[Value]) -> Load:
        slots = list(offsets)
        if self.is_reused:
            assert self.at
            passed = indices.dot([self.at, slots[self._axis]], [self._step, 1])
            slots[self._axis] = top.Rem(passed, passed.lift(self._buffer.shape[self._axis]))
        return Load(self._buffer, tuple(slots))

    def prepare(self, loop: Counter, known: Mapping[Counter, Value]) -> None:
        """Copy what must be in the buffer before that loop starts."""
        if loop is self.at and self.is_reused:
            self._copy(
                0, self._buffer.shape[self._axis] - self._step, {**known, loop: indices.index(0)}
            )

    def enter(self, loop: Counter | None, known: Mapping[Counter, Value]) -> None:
        """Copy what one iteration of that loop needs, at its start."""
        if loop is self.at:
            first = self._buffer.shape[self._axis] - self._step if self.is_reused else 0
            self._copy(first, self._step, known)

    def _copy(self, first: int, count: int, known: Mapping[Counter, Value]) -> None:
        """Copy so many lines of a ring, or else the whole box."""
        shape = tuple(count if n == self._axis else x for n, x in enumerate(self._buffer.shape))
        offsets = [
            indices.dot([x], [1], first * (n == self._axis)) for n, x in enumerate(positions(shape))
        ]
        source = Load(
            self.source, tuple(indices.dot(x, [1, 1]) for x in zip(self._starts, offsets))
        )
        copy = Store(positions(shape), self._place(offsets), source, self.where)
        tracing.current().add(copy.map(lambda x: indices.substituted(x, known)))
