"""This module emits the register tile that every matrix product is made of."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensormill.ir import sizes
from tensormill.ir.sizes import is_open, typical
from tensormill.targets.cpus import Cpu
from tensormill.tensors import F32, DType, ceil_div
from tensormill_codegen.kernel.values import Position, Vector, smaller
from tensormill_codegen.targets.cpu.kernels.arrays import Memory
from tensormill_codegen.targets.cpu.kernels.base import Code, lanes_of
from tensormill_codegen.targets.cpu.kernels.dots import Dot
from tensormill_codegen.targets.cpu.kernels.epilogues import Row
from tensormill_codegen.targets.cpu.kernels.strips import Strips

# Multiply-adds that must be independent to keep two units of latency four busy.
_IN_FLIGHT = 8
# Each row needs an address register where rows are not evenly spaced.
_MAX_HEIGHT = 8
# A longer sum is made of blocks of this length, since one running total would drift.
_BLOCK = 4096
LONGEST_RUN = 2 * _BLOCK
_MANY = 48
# In a whole network the weights come from main memory on every run, at about this rate.
_BYTES_PER_CYCLE = 4


@dataclass(frozen=True)
class TileShape:
    height: int
    vectors: int
    lanes: int
    # Steps of the sum in one iteration of its loop.
    unroll: int
    # Whether the first two of those are one multiplication, as `inner_product` explains.
    is_paired: bool = False

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def __str__(self) -> str:
        return f"{'paired ' * self.is_paired}rows={self.height} vectors={self.vectors}"

    @classmethod
    def ranked(
        cls, cpu: Cpu, dtype: DType, rows: int, columns: int, dot: Dot | None = None, depth: int = 1
    ) -> list["TileShape"]:
        """Rank the shapes that fill the registers by estimated cycles, and then smaller ones."""
        lanes, depth = lanes_of(cpu, dtype), typical(depth)
        rows, columns = usual(rows), usual(columns)
        # Beside the sums: the right operand's vectors, the left's value, and a product's result.
        separate = dot.needs_a_register(cpu) if dot else not cpu.has_fma
        spare = cpu.vector_registers - 1 - separate
        # With more steps of integers to reorder, LLVM spills the sums.
        unroll = 2 if dot and separate else 4

        def cycles(shape: TileShape) -> float:
            whole, rest = divmod(ceil_div(columns, lanes), shape.vectors)
            is_reused = rows > shape.height and not dot
            return (overflow(cpu, dtype, depth, shape.vectors) if is_reused else 1) * sum(
                tiles * panels * (max(height * vectors, _IN_FLIGHT) + 0.1 * (height + 2 * vectors))
                for height, tiles in Strips.of(rows, shape.height).kinds
                for vectors, panels in ((shape.vectors, whole), (rest, rest > 0))
            )

        shapes = [
            cls(min(spare // vectors - 1, _MAX_HEIGHT, rows), vectors, lanes, unroll)
            for vectors in range(1, min(spare // 2, ceil_div(columns, lanes), _IN_FLIGHT) + 1)
        ]
        lower = [replace(x, height=height) for x in shapes for height in range(1, x.height)]
        return sorted(shapes, key=cycles) + sorted(lower, key=cycles)


def usual(size: int) -> int:
    """Return the size to choose a tile for.

    An open one may well be larger than is typical, and a smaller one costs little anyway.
    """
    return max(typical(size), _MANY) if is_open(size) else size


def product_cycles(cpu: Cpu, rows: float, words: float) -> float:
    """Estimate a product's cycles, with so many 32-bit words of weights.

    Computing and fetching overlap, but not perfectly.
    """
    computing = max(rows, 4) * words / (cpu.multipliers * lanes_of(cpu, F32))
    return math.pow(computing**4 + (words * F32.itemsize / _BYTES_PER_CYCLE) ** 4, 1 / 4)


def overflow(cpu: Cpu, dtype: DType, depth: int, vectors: int = 2) -> float:
    """Estimate how much slower a product is once its panel crowds the level 2 cache.

    A panel of one vector is no way out, since then the loads set the pace.
    """
    panel = depth * max(vectors, 2) * lanes_of(cpu, dtype) * dtype.itemsize
    return 1 + max(panel / (0.75 * cpu.l2_bytes) - 1, 0) / 4


# The axes that are summed over, outermost first: a size, and a stride in the left operand.
Depth = Sequence[tuple[int, int]]
# Sums, by row and vector.
Tile = list[list[Vector]]


def multiply(
    code: Code,
    left: Memory,
    rows: Sequence[Position],
    depth: Depth,
    right: Memory,
    panel: Position,
    shape: TileShape,
    columns: int,
    on_progress: Callable[[Position], None] = lambda _: None,
    dot: Dot | None = None,
) -> Tile:
    """Return the products of `rows` with the first `columns` of a packed panel, by row and vector.

    `on_progress` is told how far the sum has come, once for every few steps. With `dot`, the
    operands are words of several values, though `left` may be addressed by its elements.
    """
    lanes, vectors = shape.lanes, ceil_div(columns, shape.lanes)
    zeros = [code.constant(0, dot.total if dot else right.dtype, lanes)] * (len(rows) * vectors)
    sums, count = list(zeros), right.dtype.itemsize // left.dtype.itemsize
    # A broadcast that has one reader becomes part of that instruction.
    is_folded = shape.is_paired and code.cpu.folds_broadcasts
    sources = [left, *map(left.alias, range(1, vectors if is_folded else 1))]

    def values(at: Position) -> list[Vector]:
        """Return a value of the left operand, once for each vector of the right."""
        span = (count, 1) if count > 1 else (lanes, 0)
        loaded = [x.load(at, *span).bits_as(right.dtype).broadcast(lanes) for x in sources]
        return loaded * (vectors // len(loaded))

    def step(moved: Position, done: Position) -> None:
        at = panel + done * shape.width
        factors = [right.load(at + j * lanes, lanes) for j in range(vectors)]
        for i, row in enumerate(rows):
            for j, (value, factor) in enumerate(zip(values(row + moved), factors)):
                old = sums[i * vectors + j]
                new = dot(code.cpu, value, factor, old) if dot else value.fma(factor, old)
                sums[i * vectors + j] = new

    def pair(moved: Position, stride: int, done: Position) -> None:
        at = panel + done * shape.width
        factors = [
            [right.load(at + k * shape.width + j * lanes, lanes) for k in range(2)]
            for j in range(vectors)
        ]
        for i, row in enumerate(rows):
            inputs = (values(row + moved + k * stride) for k in range(2))
            for j, ((w0, w1), x0, x1) in enumerate(zip(factors, *inputs)):
                sums[i * vectors + j] = code.add_product(sums[i * vectors + j], x0 + w1, x1 + w0)

    def descend(axes: Depth, moved: Position, done: Position) -> None:
        (size, stride), *inner = axes
        if inner:
            for k in code.loop(size, carry=sums):
                descend(inner, moved + k * stride, done + k * math.prod(n for n, _ in inner))
            return
        is_short = isinstance(size, int) and size < 2 * shape.unroll
        for start, steps in code.chunks(size, size if is_short else shape.unroll, sums):
            first, place = moved + start * stride, done + start
            on_progress(place)
            if has_pair := shape.is_paired and steps == shape.unroll:
                pair(first, stride, place)
            for k in range(2 * has_pair, steps):
                step(first + k * stride, place + k)

    def total(axes: Depth, moved: Position, done: Position) -> list[Vector]:
        (size, stride), *inner = axes
        per_iteration = math.prod(n for n, _ in inner)
        if sizes.surely(size * per_iteration <= LONGEST_RUN):
            sums[:] = zeros
            descend(axes, moved, done)
            return list(sums)
        assert not shape.is_paired, "each block would start its pairs anew"
        totals = list(zeros)
        if is_open(size):
            for number in code.loop(ceil_div(size, _BLOCK), carry=totals):
                start, sums[:] = number * _BLOCK, zeros
                length: Any = smaller(size - start, _BLOCK)
                descend(
                    [(length, stride), *inner], moved + start * stride, done + start * per_iteration
                )
                totals[:] = map(Vector.__add__, totals, sums)
            return totals
        for start, count in code.chunks(size, max(_BLOCK // per_iteration, 1), totals):
            block = [(count, stride), *inner] if count > 1 or not inner else inner
            part = total(block, moved + start * stride, done + start * per_iteration)
            totals[:] = map(Vector.__add__, totals, part)
        return totals

    tile = total(depth or [(1, 0)], 0, 0)
    return [tile[i : i + vectors] for i in range(0, len(tile), vectors)]


def write_tile(rows: Sequence[Row], column: Position, columns: int, tile: Tile) -> None:
    for row, vectors in zip(rows, tile, strict=True):
        first = row.moved(-1, column)
        for index, vector in enumerate(vectors):
            start = index * vector.lanes
            first.write(start, min(vector.lanes, columns - start), vector)


def write_first(rows: Sequence[Row], column: Position, columns: Position, tile: Tile) -> None:
    """Write as many of a tile's columns as only the run knows, by way of scratch memory."""
    code, (vector, *others) = rows[0].code, tile[0]
    kept = code.scratch(vector.dtype, vector.lanes * (1 + len(others)))
    for row, vectors in zip(rows, tile, strict=True):
        for index, part in enumerate(vectors):
            kept.store(index * vector.lanes, part)
        for start, lanes in code.chunks(columns, vector.lanes):
            row.write(column + start, lanes, kept.load(start, lanes))
