"""This module evaluates a statement's expressions for a thread, with the widest accesses."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tensormill.ir.value import Value
from tensormill.tensors import I32, Ints
from tensormill.tile import indices
from tensormill.tile.program import Buffer, Counter, Load, counts
from tensormill_codegen.expressions import Counters, Expressions
from tensormill_codegen.kernel.values import Vector
from tensormill_codegen.targets.gpu import mapping
from tensormill_codegen.targets.gpu.code import Cells, Code
from tensormill_codegen.targets.gpu.layouts import Layout
from tensormill_codegen.views import View


class Slot(NamedTuple):
    """This is one position of a tile that the thread has, with its offsets in the layout."""

    counters: Counters
    offsets: Ints = ()
    is_in_tile: Value = indices.all_of([])


def chunked(slots: Sequence[Slot], size: int) -> list[Sequence[Slot]]:
    return [slots[start : start + size] for start in range(0, len(slots), size)]


class Accesses:
    """This emits a thread's loads and stores.

    It remembers them, so it must not outlive a write to what they read.
    """

    def __init__(self, code: Code, mapped: mapping.Mapping, cells: Mapping[Buffer, Cells]) -> None:
        self.code, self.mapped, self.cells = code, mapped, cells
        self.expressions = Expressions(code, lambda load, known: self._read(load, known, 1)[0])
        self._offsets: Ints = ()
        self._register = cache(self._find_register)

    def value(self, x: Value, slot: Slot) -> Vector:
        self._offsets = slot.offsets
        return self.expressions(x, slot.counters)

    def slots(self, domain: Sequence[Counter], layout: Layout, counters: Counters) -> list[Slot]:
        coordinate = cache(lambda axis, offset: indices.dot([layout.start[axis]], [1], offset))
        is_within = cache(lambda x, size: indices.simplified(x < size))
        found = []
        for offsets in layout.offsets:
            places = [coordinate(*numbered) for numbered in enumerate(offsets)]
            known = {axis: self.expressions(x, counters) for axis, x in zip(domain, places)}
            tests = map(is_within, places, counts(domain) or (1,))
            found.append(Slot({**counters, **known}, offsets, indices.all_of(list(tests))))
        return found

    def when(self, condition: Value, slot: Slot, *later: Value) -> Iterator[None]:
        """Run the body where the condition holds. Later branches share what is safe of `later`."""
        if (known := indices.only_value(condition)) is not None:
            yield from [None] * known
            return
        holds = self.value(condition, slot)
        for value in later:
            self.expressions.ahead(value, slot.counters)
        for _ in self.code.when(holds):
            with self.expressions.region():
                yield

    def fetch(self, load: Load, run: Sequence[Slot], counter: Counter | None) -> None:
        """Load for a run of slots along the counter, so that their expressions find it done."""
        width = min(self.mapped.width(load, counter), len(run)) if counter else 1
        for part in chunked(run, width):
            if width == 1:
                self.value(load, part[0])
            elif not self.expressions.knows(load, part[0].counters):
                self._offsets = part[0].offsets
                for slot, x in zip(part, self._read(load, part[0].counters, width)):
                    self.expressions.define(load, slot.counters, x)

    def write(self, target: Load, slot: Slot, values: Sequence[Vector]) -> None:
        """Store neighbours from that slot on. The caller has checked that they are inside."""
        self._offsets = slot.offsets
        self.cells[target.buffer].store(self.value(self._place(target), slot), values)

    def _read(self, load: Load, counters: Counters, width: int) -> list[Vector]:
        cells, at = self.cells[load.buffer], self.expressions(self._place(load), counters)
        if indices.only_value(inside := self.mapped.inside(load)):
            return cells.load(at, width)
        return cells.load_if(self.expressions(inside, counters), at, width)

    def _place(self, load: Load) -> Value:
        if (shape := self.mapped.private.get(load.buffer)) is None:
            return self.mapped.address(load)
        offsets = (self._offsets[0], 0) if self.mapped.is_column(shape) else self._offsets
        return self._register(load, self.mapped.layout(shape).slots[offsets])

    def _find_register(self, load: Load, slot: int) -> Value:
        shape = self.mapped.private[load.buffer]
        own, slots = len(load.indices) - len(shape), len(self.mapped.layout(shape).offsets)
        strides = View.dense(I32, (*load.buffer.shape[:own], slots)).strides
        return indices.dot(load.indices[:own], strides[:own], slot)
