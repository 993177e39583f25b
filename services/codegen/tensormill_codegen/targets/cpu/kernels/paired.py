"""These kernels do Winograd's inner product, which `inner_product` explains."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from tensormill.tensors import F32, I32, I64, ceil_div
from tensormill_codegen.kernel.values import Position, Vector
from tensormill_codegen.targets.cpu.kernels.base import (
    CACHE_LINE_BYTES,
    Code,
    Kernel,
    address,
    distance,
)
from tensormill_codegen.targets.cpu.kernels.gemm import Gemm, Loops
from tensormill_codegen.targets.cpu.kernels.rows import Reader
from tensormill_codegen.targets.cpu.kernels.tiles import Tile
from tensormill_codegen.views import View, merge_axes

# Of so many steps of a sum, the first two are a pair.
STEPS = 3
# So many numbers follow a balanced row. The first is the sum of its pairs' products, or NaN if it
# must be summed directly. The second is what it was divided by.
TRAILING = 2
_EXPONENT = 0x7F800000
# Squares neither overflow nor vanish in a row whose magnitudes add up to between these.
_SMALLEST, _LARGEST = 2.0**-50, 2.0**50


def row_pitch(depth: int) -> int:
    """Return the distance between balanced rows: an odd count of lines, to spread their sets."""
    line = CACHE_LINE_BYTES // F32.itemsize
    return (ceil_div(depth + TRAILING, line) | 1) * line


@dataclass(frozen=True)
class BalanceRows(Kernel):
    """This kernel brings rows to the size of the weights.

    `x` has the axes of the rows, and then those of the depth. `out` has the rows' axes, and one.
    """

    x: View
    out: View
    # A factor for each element of a row.
    gains: View
    # The least ratio of a row's sum of magnitudes to its Euclidean norm, if it is to be paired.
    least_spread: View

    def emit(self, code: Code) -> None:
        out, rows, depth = code.memory(self.out), range(self.out.rank - 1), self.gains.size
        for row in code.shared_loop(math.prod(self.out.shape[:-1]), 4 * depth):
            target = address(self.out, row, rows)
            magnitude, norm = self._copy(code, address(self.x, row, rows), target)
            least = code.memory(self.least_spread).load(self.least_spread.offset)
            is_small = magnitude < _LARGEST
            is_paired = is_small & (magnitude > _SMALLEST) & (magnitude >= least * norm)
            # The power of two that is nearest to the root of the mean square.
            power = ((norm * math.sqrt(2 / depth)).bits_as(I32) & _EXPONENT).bits_as(F32)
            size = is_paired.select(power, is_small.select(power.like(1), math.sqrt(_LARGEST)))
            pairs = self._divide(code, target, size)
            out.store(target + depth, is_paired.select(pairs, math.nan))
            out.store(target + depth + 1, size)

    def _copy(self, code: Code, source: Position, target: Position) -> tuple[Vector, Vector]:
        """Copy a row with its gains, and return its sum of magnitudes and its norm."""
        (row,) = merge_axes([self.x.axes(range(self.out.rank - 1, self.x.rank))])
        (*outer, length), step, width = row.shape, row.strides[-1], code.lanes(F32)
        count = 2 if length >= 8 * width else 1  # chains of sums, which hide their latency
        sums = [code.constant(0, F32, width)] * (2 * count)
        for line in code.loop(math.prod(outer), carry=sums):
            start, first = source + distance(row, line, range(len(outer))), line * length
            for column, size in code.chunks(length, count * width, sums):
                for n, offset in enumerate(range(0, size, width)):
                    at, lanes = column + offset, min(width, size - offset)
                    x = code.memory(row).load(start + at * step, lanes, step)
                    x *= code.memory(self.gains).load(first + at + self.gains.offset, lanes)
                    code.memory(self.out).store(target + first + at, x)
                    x = x.widen(width, 0)
                    sums[n::count] = sums[n] + abs(x), x.fma(x, sums[count + n])
        magnitude, squares = (_total(x).fold(Vector.__add__) for x in (sums[:count], sums[count:]))
        return magnitude, squares.apply("math.sqrt")

    def _divide(self, code: Code, target: Position, size: Vector) -> Vector:
        """Divide a row by a power of two, and return the sum of its pairs' products."""
        out = code.memory(self.out)
        inverse = (size.like(1).bits_as(I32) * 2 - size.bits_as(I32)).bits_as(F32)

        def divided(at: Position, lanes: int) -> Vector:
            out.store(target + at, x := out.load(target + at, lanes) * inverse)
            return x

        return sum_of_pairs(code, divided, self.gains.size)


def sum_of_pairs(code: Code, read: Reader, depth: int) -> Vector:
    """Return the sum of the products of a row's pairs."""
    width = code.lanes(F32)
    sums = [code.constant(0, F32, width)]
    for at, lanes in code.chunks(depth, STEPS * width, sums):
        x = read(at, lanes)
        if whole := lanes - lanes % STEPS:
            a, b = (x.shuffle(x, range(k, whole, STEPS)).widen(width, 0) for k in range(2))
            sums[0] = a.fma(b, sums[0])
    return sums[0].fold(Vector.__add__)


@dataclass(frozen=True)
class ColumnPairs(Kernel):
    """This kernel sums the products of each column's pairs.

    `packed` has panels, the depth and a tile's width. `out` lacks the depth.
    """

    packed: View
    out: View

    def emit(self, code: Code) -> None:
        (panels, depth, width), lanes = self.packed.shape, code.lanes(F32)
        for panel in code.shared_loop(panels, depth * width):
            for vector in code.loop(width // lanes):
                start = address(self.packed, panel, range(1)) + vector * lanes
                sums = [code.constant(0, F32, lanes)]
                for n in code.loop(depth // STEPS, carry=sums):
                    a, b = (
                        code.memory(self.packed).load(start + (n * STEPS + k) * width, lanes)
                        for k in range(2)
                    )
                    sums[0] = a.fma(b, sums[0])
                code.memory(self.out).store(
                    address(self.out, panel, range(1)) + vector * lanes, sums[0]
                )


@dataclass(frozen=True, kw_only=True)
class PairedGemm(Gemm):
    """This kernel multiplies balanced rows by balanced weights. There is no batch."""

    # Two lines of whole vectors: each column's size, and what takes its pairs' products back out.
    columns: View

    def emit(self, code: Code) -> None:
        _PairedLoops(self, code).emit()


class _PairedLoops(Loops):
    gemm: PairedGemm

    def block_bytes(self) -> int:
        """Beside a large panel, rows cannot stay in the level 2 cache. They come from the next."""
        is_large = self.panel_size * F32.itemsize > self.cpu.l2_bytes // 4
        return super().block_bytes() * (8 if is_large else 1)

    def multiply(
        self,
        rows: list[Position],
        panel: Position,
        column: Position,
        columns: int,
        fetch: Callable[[Position], None],
    ) -> Tile:
        code, gemm, depth, lanes = self.code, self.gemm, self.depth_size, self.gemm.shape.lanes
        left, pitch = code.memory(gemm.left), row_pitch(depth)
        # They have no gaps between lines, so one register addresses all of them.
        rows = [rows[0] + i * pitch for i in range(len(rows))]
        tile = super().multiply(rows, panel, column, columns, fetch)
        count, numbers = len(tile[0]), code.memory(gemm.columns)
        sizes, corrections = (
            [numbers.load(start + column + j * lanes, lanes) for j in range(count)]
            for start in (address(gemm.columns, line, range(1)) for line in range(2))
        )
        pairs = [left.load(row + depth, lanes, 0) for row in rows]
        sums = [
            (x - own).fma(size, correction)
            for row, own in zip(tile, pairs)
            for x, size, correction in zip(row, sizes, corrections)
        ]
        # This is a branch, which only a loop can carry values out of.
        for _ in code.loop(_total(pairs).part(0, 1).is_nan().to(I64).to_index(), carry=sums):
            kept = code.scratch(F32, len(sums) * lanes)
            for n, x in enumerate(sums):
                kept.store(n * lanes, x)
            for i in code.loop(len(rows)):
                for _ in code.when(left.load(rows[0] + i * pitch + depth).is_nan()):
                    for j, x in enumerate(self._direct(rows[0] + i * pitch, panel, count)):
                        kept.store((i * count + j) * lanes, x * sizes[j])
            sums[:] = [kept.load(n * lanes, lanes) for n in range(len(sums))]
        return [
            [x * left.load(row + depth + 1, lanes, 0) for x in sums[i * count : (i + 1) * count]]
            for i, row in enumerate(rows)
        ]

    def _direct(self, row: Position, panel: Position, count: int) -> list[Vector]:
        """Sum one row directly, in a chain for each of the steps."""
        code, shape = self.code, self.gemm.shape
        left, right = code.memory(self.gemm.left), code.memory(self.gemm.packed)
        sums = [code.constant(0, F32, shape.lanes)] * (STEPS * count)
        for first, steps in code.chunks(self.depth_size, STEPS, sums):
            for n, total in enumerate(sums[: steps * count]):
                k, j = divmod(n, count)
                weights = right.load(
                    panel + (first + k) * shape.width + j * shape.lanes, shape.lanes
                )
                sums[n] = left.load(row + first + k, shape.lanes, 0).fma(weights, total)
        return [_total(sums[j::count]) for j in range(count)]


def _total(terms: list[Vector]) -> Vector:
    return reduce(Vector.__add__, terms)
