"""This module defines the loop-level form: an expression of named axes, and its schedule."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensormill.ir import top
from tensormill.ir.value import TensorType, Value
from tensormill.tile import checking, indices, language, tracing
from tensormill.tile.program import CYCLIC, Counter
from tensormill.tile.staging import Stage
from tensormill.tile.tracing import refuse
from tensormill.tile.values import Tile, apply, as_shape, lift, store, written

_SERIAL, _UNROLLED, _BLOCK, _THREAD, _VECTOR = "serial", "unrolled", "block", "thread", "vector"
_PIPELINED = "pipelined"


class Axis(Tile):
    """An axis is a loop of a schedule, and its counter in the expression."""

    def __init__(self, size: int, name: str = "") -> None:
        self.counter = Counter(*as_shape([size]))
        super().__init__((), self.counter, tracing.snapshot())
        self.size, self.name = self.counter.count, name or f"the axis of {tracing.here()}"

    def __repr__(self) -> str:
        return self.name


class Schedule:
    """A schedule loops over `result[axes] = then(combine of value over the axes of reduce)`.

    The loops start in that order.
    """

    def __init__(
        self,
        axes: Sequence[Axis],
        value: Any,
        reduce: Sequence[Axis] = (),
        combine: str = "add",
        then: Callable[[Tile], Tile] = lambda x: x,
    ) -> None:
        self._axes, self._value, self._combine, self._then = (*axes,), lift(value), combine, then
        self._loops = [*axes, *reduce]
        self._summed, self._kinds = set(reduce), dict[Axis, str]()
        # Each axis that is no longer a loop, with its value from later ones, and whether that
        # can pass its end.
        self._derived: list[tuple[Axis, Tile, bool]] = []
        self._intervals: dict[Axis, int] = {}
        self._stages: list[Stage] = []
        # Of the partial sums.
        self._banks: list[tuple[int, int | None, str]] = []
        if not all(isinstance(x, Axis) for x in self._loops) or len({*self._loops}) < len(
            self._loops
        ):
            raise refuse("the axes are not distinct tile.Axis values", "give each once")
        if self._value.shape or combine not in language.COMBINERS:
            raise refuse(
                "the value is not one element, or the way to combine is unknown",
                f"index each array in full, and choose from {', '.join(language.COMBINERS)}",
            )

    def _place(self, axis: Axis) -> int:
        """Return the position of a loop, which must be free to be changed."""
        for place, loop in enumerate(self._loops):
            if loop is axis and axis not in self._kinds:
                return place
        cause = f"is already a {self._kinds[axis]} loop" if axis in self._kinds else "is not a loop"
        raise refuse(f"{axis!r} {cause}", "use the axes that split and fuse gave, each once")

    def _replace(self, place: int, old: Sequence[Axis], new: Sequence[Axis]) -> None:
        self._loops[place : place + len(old)] = new
        self._summed |= {*new} if old[0] in self._summed else set()

    def split(self, axis: Axis, factor: int) -> tuple[Axis, Axis]:
        """Split a loop into an outer and an inner loop. The factor need not divide the size."""
        place, inner = self._place(axis), Axis(factor, f"{axis!r}.inner")
        outer = Axis(language.ceil_div(axis.size, factor), f"{axis!r}.outer")
        self._replace(place, [axis], [outer, inner])
        self._derived.append((axis, outer * factor + inner, bool(axis.size % factor)))
        return outer, inner

    def fuse(self, outer: Axis, inner: Axis) -> Axis:
        place = self._place(outer)
        if self._place(inner) != place + 1 or (outer in self._summed) != (inner in self._summed):
            raise refuse(
                f"{outer!r} and {inner!r} cannot be fused",
                "fuse a loop with the one just inside it, if both or neither are reduced",
            )
        fused = Axis(outer.size * inner.size, f"{outer!r}*{inner!r}")
        self._replace(place, [outer, inner], [fused])
        self._derived += [(outer, fused // inner.size, False), (inner, fused % inner.size, False)]
        return fused

    def reorder(self, *axes: Axis) -> None:
        """Put these loops in each other's places, in this order."""
        places = [n for n, loop in enumerate(self._loops) if loop in set(axes)]
        if len(places) != len(axes):
            raise refuse("an axis is given twice, or is not a loop", "name each loop once")
        for place, axis in zip(places, axes):
            self._loops[place] = axis

    def _mark(self, axis: Axis, kind: str) -> None:
        self._place(axis)
        if kind not in (_UNROLLED, _PIPELINED) and axis in self._summed:
            raise refuse(f"{axis!r} is reduced, so its rounds cannot run at once", "choose another")
        self._kinds[axis] = kind

    def unroll(self, axis: Axis) -> None:
        self._mark(axis, _UNROLLED)

    def vectorize(self, axis: Axis) -> None:
        self._mark(axis, _VECTOR)

    def parallel(self, axis: Axis) -> None:
        """Share a loop among a CPU's threads, which is the same as binding it to blocks."""
        self._mark(axis, _BLOCK)

    def bind(self, axis: Axis, to: str) -> None:
        if to not in (_BLOCK, _THREAD):
            raise refuse(f"a loop cannot be bound to {to!r}", 'give "block" or "thread"')
        self._mark(axis, to)

    def pipeline(self, axis: Axis, ii: int = 1) -> None:
        """Start an iteration every `ii` cycles on an FPGA, and unroll all that is inside."""
        self._mark(axis, _PIPELINED)
        (self._intervals[axis],) = as_shape([ii])

    def local(self, x: Tile, at: Axis | None = None) -> None:
        """Copy to a buffer what each iteration of `at`, or else each block, reads of an input."""
        self._stage(x, at, is_reused=False)

    def reuse(self, x: Tile, at: Axis) -> None:
        """Make a line buffer: as `local`, but an iteration reads only what the last did not."""
        self._stage(x, at, is_reused=True)

    def _stage(self, x: Tile, at: Axis | None, is_reused: bool) -> None:
        source = written(x).buffer
        if any(stage.source is source for stage in self._stages):
            raise refuse("the array has a buffer already", "give each array one")
        counter = at.counter if isinstance(at, Axis) else None
        if counter is None and (is_reused or at is not None):
            raise refuse(f"{at!r} is not a loop", "give an axis")
        self._stages.append(Stage(source, counter, is_reused, tracing.here()))

    def partition(
        self, x: Tile | None, axis: int, factor: int | None = None, kind: str = CYCLIC
    ) -> None:
        """Partition an input's buffer, or with None the partial sums, as `tile.partition` does."""
        stage = next(
            (s for s in self._stages if x is not None and s.source is written(x).buffer), None
        )
        if stage is None and (x is not None or not self._summed):
            raise refuse("there is no such buffer", "make it first, with local or reuse")
        (stage.banks if stage else self._banks).append((axis, factor, kind))

    def _staged(self, blocks: Sequence[Axis], serial: Sequence[Axis]) -> Tile:
        """Return the value, reading from the buffers."""
        if not self._stages:
            return self._value
        loops = [axis.counter for axis in (*blocks, *serial, *self._of_kind(_THREAD, _VECTOR))]
        value = self._resolved({}, (), summed=True)[0](self._value).value
        for stage in self._stages:
            value = stage.applied(value, loops, len(blocks), len(blocks) + len(serial))
        return language.scalar(value)

    def _of_kind(self, *kinds: str) -> list[Axis]:
        return [axis for axis in self._loops if self._kinds.get(axis, _SERIAL) in kinds]

    def build(self) -> Tile:
        """Give the kernel its grid and its loops. Returns the output."""
        blocks, vectors = self._of_kind(_BLOCK), self._of_kind(_VECTOR)
        threads = math.prod(axis.size for axis in self._of_kind(_THREAD))
        if {*blocks} != {*self._loops[: len(blocks)]}:
            raise refuse("a parallel or block loop is inside another kind", "reorder it outwards")
        if {*vectors} != {*self._loops[len(self._loops) - len(vectors) :]}:
            raise refuse("a vectorized loop is outside another kind", "reorder it inwards")
        if threads > checking.THREADS[-1]:
            raise refuse(f"a block has {threads} threads", f"bind at most {checking.THREADS[-1]}")
        numbers = language.grid(
            *(axis.size for axis in blocks),
            1,
            threads=min(n for n in checking.THREADS if n >= threads),
        )
        # Threads and lanes are independent, so they can move inside every other loop.
        shape = tuple(axis.size for axis in self._of_kind(_THREAD, _VECTOR))
        known = dict(zip(blocks, numbers)) if blocks else {}
        for n, axis in enumerate(self._of_kind(_THREAD, _VECTOR)):
            known[axis] = language.arange(axis.size)[(..., *[None] * (len(shape) - n - 1))]
        serial = self._of_kind(_SERIAL, _UNROLLED, _PIPELINED)
        term = self._staged(blocks, serial)
        first = next((n for n, axis in enumerate(serial) if axis in self._summed), len(serial))
        kept = [axis for axis in serial[first:] if axis not in self._summed]
        element = language.scalar(top.Input("reduced", TensorType(self._value.dtype, ())))
        finished = lift(self._then(element if self._summed else term))
        result = language.output([axis.size for axis in self._axes], finished.dtype)

        def write(known: dict[Axis, Tile], total: Tile | None) -> None:
            at, valid = self._resolved(known, shape, summed=False)
            value = at(
                finished,
                element,
                total[*(known[axis] for axis in kept)] if total is not None else None,
            )
            result[*(language.where(valid, at(axis), -1) for axis in self._axes)] = value

        def accumulate(known: dict[Axis, Tile], total: Tile) -> None:
            at, valid = self._resolved(known, shape, summed=True)
            part = language.where(valid, at(term), language.identity(self._combine, total))
            place = total[*(known[axis] for axis in kept)]
            store(apply(language.COMBINERS[self._combine], place, part), place)

        def compute(known: dict[Axis, Tile]) -> None:
            total = None
            if self._summed:
                start = language.identity(self._combine, self._value)
                total = language.fragment([*(x.size for x in kept), *shape], start.dtype, start)
                for banks in self._banks:
                    language.partition(total, *banks)
                self._nest(serial[first:], known, lambda inner: accumulate(inner, total))
            self._nest(kept, known, lambda inner: write(inner, total), is_main=False)

        for stage in self._stages:
            stage.enter(None, _by_counter(known))
        self._nest(serial[:first], known, compute)
        return result

    def _nest(
        self,
        axes: list[Axis],
        known: dict[Axis, Tile],
        body: Callable[[dict[Axis, Tile]], None],
        is_main: bool = True,
    ) -> None:
        """Trace the loops of these axes around the body.

        Those that write finished sums are not the main ones.
        """
        if not axes:
            body(known)
            return
        axis, is_unrolled = axes[0], self._kinds.get(axes[0]) == _UNROLLED
        stages, intervals = (self._stages, self._intervals) if is_main else ([], {})
        for stage in stages:
            stage.prepare(axis.counter, _by_counter(known))
        for counter in language.iterations(axis.size, unroll=is_unrolled, ii=intervals.get(axis)):
            inner = known | {axis: counter}
            for stage in stages:
                stage.enter(axis.counter, _by_counter(inner))
            self._nest(axes[1:], inner, body, is_main)

    def _resolved(
        self, known: dict[Axis, Tile], shape: tuple[int, ...], summed: bool
    ) -> tuple[Callable[..., Tile], Tile]:
        """Return a function that puts the counters into an expression, and where that counts."""
        values, tests = _by_counter(known), []
        for axis, formula, may_pass in reversed(self._derived):
            values[axis.counter] = value = indices.substituted(formula.value, values)
            if may_pass and (axis in self._summed) == summed:
                tests.append(value < axis.size)

        def at(x: Tile, element: Tile | None = None, total: Tile | None = None) -> Tile:
            def change(old: Value) -> Value | None:
                if element is not None and total is not None and old is element._value:
                    return total.value
                return values.get(old) if isinstance(old, Counter) else None

            return Tile(shape, indices.rewriter(change)(x.value), tracing.snapshot())

        return at, Tile(shape, indices.all_of(tests), tracing.snapshot())


def _by_counter(known: dict[Axis, Tile]) -> dict[Counter, Value]:
    return {axis.counter: x.value for axis, x in known.items()}
