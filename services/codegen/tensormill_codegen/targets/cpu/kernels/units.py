"""This module runs products on a matrix unit: Intel's AMX, or Arm's i8mm.

The unit's instructions are all in `runtime/units.c`, which checks them at load. The kernel copies
rows to where that reads them, has it multiply a block of 32 by 32, and applies the epilogue.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tensormill.ir import sizes, top
from tensormill.ir.sizes import typical
from tensormill.ir.value import Value
from tensormill.targets.cpus import Cpu
from tensormill.tensors import F32, I32, I64, DType, Ints, ceil_div
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.kernel.values import Position, smaller
from tensormill_codegen.targets.cpu.kernels.arrays import Memory
from tensormill_codegen.targets.cpu.kernels.base import (
    CACHE_LINE_BYTES,
    THREADS,
    Code,
    Kernel,
    address,
    distance,
    lanes_of,
    share,
)
from tensormill_codegen.targets.cpu.kernels.dots import dot_of
from tensormill_codegen.targets.cpu.kernels.epilogues import Row
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.views import View, merge_axes

_SIDE = 32


class Unit(NamedTuple):
    # The words that one instruction takes from a row, and what it takes at once from a column.
    run: int
    weight_run: DType
    # An estimate of its speed against the vector dot product, with the copying.
    gain: float
    # With fewer rows or columns, so much of a block is wasted that vectors are as quick.
    least: int


UNITS = {"amx": Unit(16, I32, 4, 16), "i8mm": Unit(2, I64, 1.5, 32)}


def uses_unit(op: Value, cpu: Cpu) -> bool:
    """Tell whether a direct product runs on the processor's matrix unit."""
    if not (cpu.matrix_unit and (dot := dot_of(op, cpu))):
        return False
    unit, weight = UNITS[cpu.matrix_unit], op.operands[1]
    if isinstance(op, top.Convolution):
        depth, columns, rows = weight.shape[1], op.shape[1] // op.groups, top.replaced(op.shape, 1)
    else:
        (depth, columns), rows = weight.shape, op.shape[:-1]
    is_large = min(columns, typical(math.prod(rows))) >= unit.least
    return is_large and not depth % (unit.run * dot.count)


def block(cpu: Cpu) -> TileShape:
    return TileShape(_SIDE, _SIDE // lanes_of(cpu, I32), lanes_of(cpu, I32), 1)


def in_runs(cpu: Cpu, words: View, axis: int) -> View:
    """Return the weights' words as the elements that the unit's panels are made of."""
    found = words.words(axis, UNITS[cpu.matrix_unit].weight_run)
    assert found is not None
    return found


@dataclass(frozen=True)
class UnitGemm(Kernel):
    """This kernel multiplies words, with operands as `Gemm` has them.

    The last axis of the depth is contiguous, and a whole number of the unit's runs.
    """

    left: View
    packed: View
    epilogue: Epilogue
    batch_rank: int
    is_halved: bool

    def emit(self, code: Code) -> None:
        out, run = self.epilogue.out, UNITS[code.cpu.matrix_unit].run
        batches, rows = (math.prod(n) for n in (out.shape[: self.batch_rank], self._rows))
        words, panels = (
            math.prod(self.left.shape[out.rank - 1 :]),
            self.packed.shape[self.batch_rank],
        )
        strips, panel_bytes = ceil_div(rows, _SIDE), words * _SIDE * I32.itemsize
        # Weights that do not stay in cache go past as many rows as do.
        held = max(code.cpu.l2_bytes // 2 // panel_bytes, 1)
        size = 1 if panels <= held else max(min(held, typical(strips)), 1)
        blocks = ceil_div(strips, size)
        # Each part copies the rows again, so one thread has one part.
        parts = sizes.clipped(ceil_div(THREADS.size, batches * blocks), 1, panels)
        batch, number, part = code.parallel(batches, blocks, parts)
        end, first = share(strips, blocks, number)
        copied = code.scratch(I32, size * _SIDE * words)
        sums = code.scratch(F32 if self.is_halved else I32, _SIDE * _SIDE)
        for row in code.loop(smaller(end * _SIDE, rows), first * _SIDE):
            start = (row // _SIDE - first) * (_SIDE * words) + row % _SIDE * run
            self._copy(code, batch, row, copied, start)

        weights = code.memory(self.packed).address(address(self.packed, batch, self._batch_axes))
        # Each strip asks for its share of the next panel, so many cache lines with each run.
        lines = ceil_div(run * _SIDE * I32.itemsize, size * CACHE_LINE_BYTES) * (panels > held)
        function = f"tensormill_multiply_{'halves' if self.is_halved else 'bytes'}"
        whole, rest = divmod(out.shape[-1], _SIDE)
        code.call_runtime("tensormill_start_unit")
        for panel in code.loop(*share(panels, parts, part)):
            right = weights + panel * panel_bytes
            for strip in code.loop(end - first):
                left = copied.address(strip * (_SIDE * words))
                ahead = right + panel_bytes + strip * (words // run * lines * CACHE_LINE_BYTES)
                code.call_runtime(
                    function, left, right, words // run, ahead, lines, sums.address(0)
                )
                for is_whole in code.branches(not rest or (whole > 0 and panel < whole)):
                    columns = _SIDE if is_whole else rest
                    self._write(code, sums, batch, (first + strip) * _SIDE, panel * _SIDE, columns)
        code.call_runtime("tensormill_stop_unit")

    @property
    def _batch_axes(self) -> range:
        return range(self.batch_rank)

    @property
    def _rows(self) -> Ints:
        return self.epilogue.out.shape[self.batch_rank : -1]

    def _copy(
        self, code: Code, batch: Position, row: Position, to: Memory, start: Position
    ) -> None:
        """Copy a row, whose runs then alternate with those of the others in its strip."""
        left, first_depth = self.left, self.epilogue.out.rank - 1
        run, (depth,) = (
            UNITS[code.cpu.matrix_unit].run,
            merge_axes([left.axes(range(first_depth, left.rank))]),
        )
        origin, runs = address(left, batch, self._batch_axes), depth.shape[-1] // run
        origin = origin + distance(left, row, range(self.batch_rank, first_depth))
        for line in code.loop(math.prod(depth.shape[:-1])):
            source = origin + distance(depth, line, range(depth.rank - 1))
            for index in code.loop(runs):
                words = code.memory(left).load(source + index * run, run)
                to.store(start + (line * runs + index) * (_SIDE * run), words)

    def _write(
        self,
        code: Code,
        sums: Memory,
        batch: Position,
        first: Position,
        column: Position,
        columns: int,
    ) -> None:
        rows, width = math.prod(self._rows), code.lanes(I32)
        for index in code.loop(smaller(rows - first, _SIDE)):
            row = Row.at(code, self.epilogue, batch * rows + first + index).moved(-1, column)
            for at in range(0, columns, width):
                lanes = min(width, columns - at)
                row.write(at, lanes, sums.load(index * _SIDE + at, lanes))
