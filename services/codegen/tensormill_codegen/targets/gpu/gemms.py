"""This module emits a `Gemm`: by multiply-adds, on a warp's matrix unit, or on a warpgroup's."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.tensors import F16, I32
from tensormill.tile import indices
from tensormill.tile.language import ceil_div
from tensormill.tile.program import Counter, Gemm, counts, loads_in
from tensormill_codegen.expressions import Counters
from tensormill_codegen.kernel.values import Vector
from tensormill_codegen.targets.gpu.accesses import Accesses, Slot
from tensormill_codegen.targets.gpu.cuda import CudaCode, Descriptor
from tensormill_codegen.targets.gpu.layouts import MatrixLayout
from tensormill_codegen.targets.gpu.llvm_code import LlvmCode, Pointer
from tensormill_codegen.targets.gpu.matrix_units import DEPTH, unit_for
from tensormill_codegen.targets.gpu.shared_memory import SWIZZLE_ROWS

# Steps of a sum of products in one iteration of its loop.
_UNROLL = 4
_LEFT, _RIGHT = range(2)


class GemmEmitter:
    """This emits one product.

    `start` begins the product, and `finish` must follow before anything reads its target.
    """

    def __init__(self, accesses: Accesses, gemm: Gemm, counters: Counters) -> None:
        self._accesses, self._gemm, self._outside = accesses, gemm, Slot(counters)
        self._mapped, self._code = accesses.mapped, accesses.code
        self._layout = self._mapped.layout(counts(gemm.domain))
        self._slots = accesses.slots(gemm.domain, self._layout, counters)
        self._is_private = gemm.target.buffer in self._mapped.private
        zero = self._code.constant(0, gemm.target.dtype)
        self._sums = [
            accesses.value(gemm.target, slot) if self._is_private else zero for slot in self._slots
        ]
        self.is_asynchronous = False

    def start(self) -> None:
        layout, unit = self._layout, unit_for(self._mapped.gpu, self._gemm.left.dtype)
        if not (isinstance(layout, MatrixLayout) and unit):
            self._by_products()
        elif layout.unit.name == "wgmma":
            self._on_warpgroups(layout)
        else:  # products of several types may share a layout of sums
            self._on_warps(replace(layout, unit=unit))

    def finish(self) -> None:
        accesses, target = self._accesses, self._gemm.target
        if self.is_asynchronous:
            assert isinstance(self._code, CudaCode)
            self._sums = self._code.await_products(self._sums)
        for slot, total in zip(self._slots, self._sums):
            for _ in [None] if self._is_private else accesses.when(slot.is_in_tile, slot):
                total = total if self._is_private else total + accesses.value(target, slot)
                accesses.write(target, slot, [total])

    def _clamped(self, start: Value, offset: int, axis: Counter, slot: Slot) -> Vector:
        """Return a slot's row or column.

        One outside the tile takes the last, and its result is unused.
        """
        x = indices.dot([start], [1], offset)
        return self._accesses.value(
            x if indices.is_within(x, axis.count) else top.minimum(x, axis.count - 1), slot
        )

    def _by_products(self) -> None:
        self._code.spend_registers()
        gemm, layout, accesses, sums = self._gemm, self._layout, self._accesses, self._sums
        factors = [top.cast(x, gemm.target.dtype) for x in (gemm.left, gemm.right)]
        places = [
            {n: self._clamped(start, n, axis, self._outside) for n in dict.fromkeys(offsets)}
            for start, axis, offsets in zip(layout.start, gemm.domain, zip(*layout.offsets))
        ]

        def along_the_depth(side: int, at: Vector, depths: list[Vector]) -> list[Vector]:
            known = {**self._outside.counters, gemm.domain[side]: at}
            run = [Slot({**known, gemm.depth: depth}) for depth in depths]
            for load in loads_in(factors[side]) if len(run) == _UNROLL else ():
                accesses.fetch(load, run, gemm.depth)
            return [accesses.value(factors[side], slot) for slot in run]

        def add(depths: list[Vector]) -> None:
            left, right = (
                {n: along_the_depth(side, at, depths) for n, at in places[side].items()}
                for side in (_LEFT, _RIGHT)
            )
            for k in range(len(depths)):
                pairs = zip(layout.offsets, sums)
                sums[:] = [left[i][k].fma(right[j][k], old) for (i, j), old in pairs]

        iterations, rest = divmod(gemm.depth.count, _UNROLL)
        for number in self._code.counted(iterations, sums):
            with accesses.expressions.region():
                add([number * _UNROLL + n for n in range(_UNROLL)])
        add([self._code.constant(iterations * _UNROLL + n, I32) for n in range(rest)])

    def _elements(
        self, layout: MatrixLayout, side: int, corner: int, step: int | Counter, known: Slot
    ) -> list[Any]:
        """Return a lane's registers of a factor's tile, each element read on its own."""
        gemm, operand = self._gemm, (layout.unit.left, layout.unit.right)[side]
        (outer, depth), axis, found = operand.start(layout.lane), gemm.domain[side], []
        first = indices.index(step) if isinstance(step, int) else step
        for offset, further in operand.offsets:
            at = indices.dot([first, depth], [layout.unit.depth, 1], further)
            place = {
                axis: self._clamped(layout.origin[side] + outer, corner + offset, axis, known),
                gemm.depth: self._clamped(at, 0, gemm.depth, known),
            }
            offsets = (corner + offset, step * DEPTH + further) if isinstance(step, int) else ()
            x = self._accesses.value(
                (gemm.left, gemm.right)[side], Slot({**known.counters, **place}, offsets)
            )
            is_within = indices.is_within(at, gemm.depth.count)
            found.append(
                x if is_within else self._accesses.value(at < gemm.depth.count, known).select(x, 0)
            )
        assert isinstance(self._code, LlvmCode)
        return self._code.factor_registers(found, gemm.left.dtype)

    def _addresses(self, side: int, outer: Value, depth: Value) -> Callable[[int, int], Vector]:
        """Return a function from offsets to the address of that element of a swizzled factor.

        A move by whole tiles of rows leaves the swizzle as it is, and so adds a constant.
        """
        found = self._mapped.swizzled(self._gemm, side)
        assert found
        (load, shared, is_turned), cells = found, self._accesses.cells[found[0].buffer]
        row, column = (depth, outer) if is_turned else (outer, depth)

        @cache
        def in_first_rows(across: int) -> Vector:
            assert isinstance(cells, Pointer)
            at = shared.address([*load.indices[:-2], row, indices.dot([column], [1], across)])
            return cells.byte_address(self._accesses.value(at, self._outside))

        def address(corner: int, k: int) -> Vector:
            down, across = (k, corner) if is_turned else (corner, k)
            panels, across = divmod(across, shared.panel)
            rows = down + panels * load.buffer.shape[-2]
            return in_first_rows(across) + rows * shared.panel * load.dtype.itemsize

        return address

    def _tile_loader(
        self, layout: MatrixLayout, side: int
    ) -> Callable[[int, int], list[Any]] | None:
        """Return a function that reads a factor's tile with one ldmatrix, if that can be done."""
        found, code = self._mapped.swizzled(self._gemm, side), self._code
        last = layout.origin[side] + max(corner[side] for corner in layout.corners)
        if not found or not indices.is_within(last, self._gemm.domain[side].count):
            return None
        assert isinstance(code, CudaCode)
        # Each eight lanes point at the rows of one quarter, in the order of the registers.
        *quarter, line = indices.unravel(layout.lane, (2, 2, SWIZZLE_ROWS))
        outer, depth = quarter[::-1] if side == _LEFT else quarter
        outer, depth, deep = (
            outer * SWIZZLE_ROWS,
            depth * (layout.unit.depth // 2),
            layout.unit.depth,
        )
        outer, depth = (outer, depth + line) if found[2] else (outer + line, depth)
        address = self._addresses(side, layout.origin[side] + outer, depth)
        return lambda corner, step: code.load_matrix(address(corner, step * deep), found[2])

    def _on_warps(self, layout: MatrixLayout) -> None:
        code, sums, size = self._code, self._sums, len(layout.unit.total.offsets)
        assert isinstance(code, LlvmCode)
        loaders = [self._tile_loader(layout, side) for side in (_LEFT, _RIGHT)]

        def registers(side: int, corner: int, step: int | Counter, known: Slot) -> list[Any]:
            if (loader := loaders[side]) and isinstance(step, int):
                return loader(corner, step)
            return self._elements(layout, side, corner, step, known)

        def add(step: int | Counter, known: Slot) -> None:
            left, right = (
                {n: registers(side, n, step, known) for n in _along(layout, side)}
                for side in (_LEFT, _RIGHT)
            )
            for n, (i, j) in enumerate(layout.corners):
                part = slice(n * size, n * size + size)
                sums[part] = code.multiply(left[i], right[j], sums[part], self._gemm.left.dtype)

        steps = Counter(ceil_div(self._gemm.depth.count, layout.unit.depth))
        is_held = any(x.buffer in self._mapped.private for x in loads_in(self._gemm.left))
        if is_held or any(loaders):
            for step in range(steps.count):
                add(step, self._outside)
            return
        for number in code.counted(steps.count, sums):
            with self._accesses.expressions.region():
                add(steps, Slot({**self._outside.counters, steps: number}))

    def _descriptors(self, layout: MatrixLayout, side: int) -> Callable[[int, int], Any]:
        if not (found := self._mapped.swizzled(self._gemm, side)):
            return lambda corner, step: self._elements(layout, side, corner, step, self._outside)
        (load, shared, is_turned), cells = found, self._accesses.cells[found[0].buffer]
        assert isinstance(cells, Pointer) and isinstance(self._code, CudaCode)
        place = [layout.origin[side], indices.index(0)]
        at = shared.address([*load.indices[:-2], *(place[::-1] if is_turned else place)])
        uniform = Slot({**self._outside.counters, self._mapped.thread: self._code.first_in_warp})
        start = cells.byte_address(self._accesses.value(at, uniform))
        row_bytes = shared.panel * F16.itemsize
        panel_bytes = load.buffer.shape[-2] * row_bytes

        def descriptor(corner: int, step: int) -> Descriptor:
            down, across = (step * DEPTH, corner) if is_turned else (corner, step * DEPTH)
            panels, within = divmod(across * F16.itemsize, row_bytes)
            offset = panels * panel_bytes + down * row_bytes + within
            return Descriptor(start, offset, row_bytes, panel_bytes, is_turned)

        return descriptor

    def _on_warpgroups(self, layout: MatrixLayout) -> None:
        assert isinstance(self._code, CudaCode)
        left, right = (self._descriptors(layout, side) for side in (_LEFT, _RIGHT))
        steps = range(self._gemm.depth.count // DEPTH)
        terms = [[(left(i, k), right(j, k)) for k in steps] for i, j in layout.corners]
        self._sums, self.is_asynchronous = (
            self._code.start_products(terms, self._sums, self._gemm.left.dtype),
            True,
        )


def _along(layout: MatrixLayout, axis: int) -> Iterable[int]:
    return dict.fromkeys(corner[axis] for corner in layout.corners)
