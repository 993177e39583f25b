"""Emits what one thread of a mapped tile program does."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.tensors import F16, I32, Ints
from tensormill.tile import indices
from tensormill.tile.language import ceil_div
from tensormill.tile.program import (
    Buffer,
    Counter,
    Gemm,
    Load,
    Loop,
    Statement,
    Store,
    counts,
    reads,
)
from tensormill_codegen.expressions import Counters, Expressions
from tensormill_codegen.kernel.values import Vector
from tensormill_codegen.targets.gpu import layouts, mapping
from tensormill_codegen.targets.gpu.barriers import barriers
from tensormill_codegen.targets.gpu.code import Cells, Code
from tensormill_codegen.targets.gpu.layouts import Layout, MatrixLayout
from tensormill_codegen.targets.gpu.matrix_units import Operand
from tensormill_codegen.views import View

# With more slots, a statement that needs no registers becomes a loop.
_MOST_UNROLLED = 32
# Steps of a product's sum in one round of its loop.
_UNROLL = 4


def emit(
    code: Code, mapped: mapping.Mapping, arguments: Sequence[View], bound: Mapping[Buffer, View]
) -> None:
    """The buffer of each view in `bound` is the number of an argument."""
    given = [code.argument(view.dtype, view.bounds[1]) for view in arguments]
    cells = {x: given[view.buffer] for x, view in bound.items() if isinstance(view.buffer, int)}
    cells |= {x: code.shared(x.dtype, view.bounds[1]) for x, view in mapped.shared.items()}
    cells |= {x: code.private(x.dtype, mapped.slots(x)) for x in mapped.private}
    thread, program = _Thread(code, mapped, cells, {**bound, **mapped.shared}), mapped.program
    block = Counter(program.blocks)
    for number in code.block(program.blocks):
        known = {block: number, mapped.thread: code.thread()}
        places = indices.unravel(block, counts(program.grid))
        known |= {axis: thread.value(x, known) for axis, x in zip(program.grid, places)}
        thread.run(program.body, known)


class _Thread:
    def __init__(
        self,
        code: Code,
        mapped: mapping.Mapping,
        cells: dict[Buffer, Cells],
        views: dict[Buffer, View],
    ) -> None:
        self._code, self._mapped, self._cells, self._views = code, mapped, cells, views
        # A user's kernel may write an output's element twice, from different threads.
        self._waiting = barriers(mapped.program.body, {*mapped.shared, *mapped.program.outputs})
        # Of the statement at hand.
        self.value = Expressions(code, self._load)
        self._slot = 0
        self._address, self._inside = cache(self._find_address), cache(indices.is_inside)

    def run(self, body: Iterable[Statement], counters: Counters) -> None:
        code = self._code
        for each in body:
            if isinstance(each, Loop):
                count = each.counter.count
                numbers = (code.constant(n, I32) for n in range(count))
                for number in numbers if each.unrolled else code.counted(count):
                    self.run(each.body, {**counters, each.counter: number})
                continue
            if each in self._waiting:
                code.barrier(with_global=bool(self._mapped.program.outputs))
            self.value = Expressions(code, self._load)
            if isinstance(each, Gemm):
                self._gemm(each, counters)
            else:
                self._store(each, counters)

    def _find_address(self, load: Load, slot: int) -> Value:
        if (shape := self._mapped.private.get(load.buffer)) is None:
            view = self._views[load.buffer]
            return indices.dot(load.indices, view.strides, view.offset)
        own, slots = len(load.indices) - len(shape), len(self._mapped.layout(shape).offsets)
        strides = View.dense(I32, (*load.buffer.shape[:own], slots)).strides
        return indices.dot(load.indices[:own], strides[:own], slot)

    def _place(self, load: Load) -> Value:
        return self._address(load, self._slot if load.buffer in self._mapped.private else 0)

    def _load(self, load: Load, counters: Counters) -> Vector:
        cells, at = self._cells[load.buffer], self.value(self._place(load), counters)
        if not load.buffer.is_global or indices.only_value(self._inside(load)):
            return cells.load(at)
        is_inside = self.value(self._inside(load), counters)
        return is_inside.select(
            cells.load(is_inside.select(at, self._views[load.buffer].offset)), 0
        )

    def _slots(
        self, domain: tuple[Counter, ...], layout: Layout, counters: Counters
    ) -> Iterator[tuple[Counters, Value]]:
        """Yield for each slot the counters, and whether it is in the tile."""
        coordinate = cache(lambda axis, offset: indices.dot([layout.start[axis]], [1], offset))
        is_within = cache(lambda x, size: indices.simplified(x < size))
        for self._slot, offsets in enumerate(layout.offsets):
            places = [coordinate(*each) for each in enumerate(offsets)]
            known = {axis: self.value(x, counters) for axis, x in zip(domain, places)}
            tests = map(is_within, places, counts(domain) or (1,))
            yield {**counters, **known}, indices.all_of(list(tests))

    def _store(self, store: Store, counters: Counters) -> None:
        mapped, size = self._mapped, math.prod(shape := counts(store.domain))
        has_registers = any(x.buffer in mapped.private for x in (store.target, *reads(store)))
        if has_registers or size <= _MOST_UNROLLED * mapped.thread.count:
            layout = (
                mapped.layout(shape)
                if has_registers
                else layouts.row_major(shape or (1,), mapped.thread)
            )
            for known, is_in_tile in self._slots(store.domain, layout, counters):
                self._write(store, known, is_in_tile)
            return
        step = Counter(ceil_div(size, mapped.thread.count))
        layout = Layout(
            indices.unravel(step * mapped.thread.count + mapped.thread, shape), [(0,) * len(shape)]
        )
        for number in self._code.counted(step.count):
            for known, is_in_tile in self._slots(store.domain, layout, {**counters, step: number}):
                self._write(store, known, is_in_tile)

    def _when(self, condition: Value, counters: Counters, *later: Value) -> Iterator[None]:
        if (known := indices.only_value(condition)) is not None:
            yield from [None] * known
            return
        holds = self.value(condition, counters)
        for each in later:
            self.value.ahead(each, counters)
        for _ in self._code.when(holds):
            with self.value.region():
                yield

    def _write(self, store: Store, counters: Counters, is_in_tile: Value) -> None:
        """Nothing is computed for a position outside, where it could fail for no reason."""
        target, at = store.target, self._place(store.target)
        inside = self._inside(target) if target.buffer.is_global else indices.all_of([])
        for _ in self._when(is_in_tile, counters, at, store.value):
            for _ in self._when(inside, counters, at, store.value):
                self._cells[target.buffer].store(
                    self.value(at, counters), self.value(store.value, counters)
                )

    def _gemm(self, gemm: Gemm, counters: Counters) -> None:
        target, layout = gemm.target, self._mapped.layout(counts(gemm.domain))
        is_private = target.buffer in self._mapped.private
        slots, sums = list(self._slots(gemm.domain, layout, counters)), []
        for self._slot, (known, _) in enumerate(slots):
            sums.append(
                self._load(target, known) if is_private else self._code.constant(0, target.dtype)
            )
        if isinstance(layout, MatrixLayout) and gemm.left.dtype == F16:
            self._on_the_unit(gemm, layout, counters, sums)
        else:
            self._by_products(gemm, layout, counters, sums)
        for self._slot, ((known, is_in_tile), total) in enumerate(zip(slots, sums)):
            for _ in [None] if is_private else self._when(is_in_tile, known):
                total = total if is_private else total + self._load(target, known)
                self._cells[target.buffer].store(self.value(self._place(target), known), total)

    def _clamped(self, start: Value, offset: int, axis: Counter, counters: Counters) -> Vector:
        """A slot outside the tile computes with the last row or column, for nobody."""
        x = indices.dot([start], [1], offset)
        return self.value(
            x if indices.is_within(x, axis.count) else top.minimum(x, axis.count - 1), counters
        )

    def _by_products(
        self, gemm: Gemm, layout: Layout, counters: Counters, sums: list[Vector]
    ) -> None:
        factors = [top.cast(x, gemm.target.dtype) for x in (gemm.left, gemm.right)]
        places = [
            {n: self._clamped(start, n, axis, counters) for n in dict.fromkeys(offsets)}
            for start, axis, offsets in zip(layout.start, gemm.domain, zip(*layout.offsets))
        ]

        def step(depth: Vector) -> None:
            left, right = (
                {
                    n: self.value(x, {**counters, axis: at, gemm.depth: depth})
                    for n, at in known.items()
                }
                for x, axis, known in zip(factors, gemm.domain, places)
            )
            sums[:] = [left[i].fma(right[j], old) for (i, j), old in zip(layout.offsets, sums)]

        rounds, rest = divmod(gemm.depth.count, _UNROLL)
        for number in self._code.counted(rounds, sums):
            with self.value.region():
                for n in range(_UNROLL):
                    step(number * _UNROLL + n)
        for n in range(rest):
            step(self._code.constant(rounds * _UNROLL + n, I32))

    def _on_the_unit(
        self, gemm: Gemm, layout: MatrixLayout, counters: Counters, sums: list[Vector]
    ) -> None:
        unit, size = layout.unit, gemm.depth.count
        step, each = Counter(ceil_div(size, unit.depth)), len(unit.total.offsets)

        def elements(side: int, operand: Operand, corner: int, known: Counters) -> list[Vector]:
            (outer, depth), found = operand.start(layout.lane), []
            for offset, further in operand.offsets:
                at = indices.dot([step, depth], [unit.depth, 1], further)
                place = {
                    gemm.domain[side]: self._clamped(
                        layout.origin[side] + outer, corner + offset, gemm.domain[side], known
                    ),
                    gemm.depth: self._clamped(at, 0, gemm.depth, known),
                }
                x = self.value((gemm.left, gemm.right)[side], {**known, **place})
                found.append(
                    x if indices.is_within(at, size) else self.value(at < size, known).select(x, 0)
                )
            return found

        for number in self._code.counted(step.count, sums):
            with self.value.region():
                left, right = (
                    {
                        n: elements(side, operand, n, {**counters, step: number})
                        for n in _along(layout.corners, side)
                    }
                    for side, operand in enumerate((unit.left, unit.right))
                )
                for n, (i, j) in enumerate(layout.corners):
                    part = slice(n * each, n * each + each)
                    sums[part] = unit.multiply(self._code, left[i], right[j], sums[part])


def _along(corners: Sequence[Ints], axis: int) -> Iterable[int]:
    return dict.fromkeys(corner[axis] for corner in corners)
