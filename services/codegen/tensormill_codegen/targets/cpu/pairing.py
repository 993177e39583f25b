"""This module finds the products for which Winograd's inner product is quicker."""

import math

from tensormill.ir import top
from tensormill.ir.sizes import typical
from tensormill.ir.value import Value
from tensormill.targets.cpus import Cpu
from tensormill.tensors import F32, ceil_div
from tensormill_codegen.targets.cpu.exactness import Exactness
from tensormill_codegen.targets.cpu.kernels.base import lanes_of
from tensormill_codegen.targets.cpu.kernels.paired import STEPS
from tensormill_codegen.targets.cpu.kernels.strips import Strips
from tensormill_codegen.targets.cpu.kernels.tiles import (
    LONGEST_RUN,
    TileShape,
    product_cycles,
    usual,
)

_SPEED_UP = 1.37
# The cycles that it adds for a row, and for a vector of the result.
_PER_ROW, _PER_OUTPUT = 60, 1.5
# And for a vector of a row, by how many times the level 2 cache all the rows take.
_PER_INPUT = {1: 5.5, 16: 11, math.inf: 25}
_LEAST_GAIN = 0.03
_LEAST_ROWS, _LEAST_CHANNELS = 16, 16
# Beside the sums and the weights: two inputs, and the two factors.
_SPARE_REGISTERS = 4
# A tile takes a cycle for each sum and so many more, but never under the latency of its steps.
_MORE_CYCLES, _LEAST_CYCLES = 1.5, 15
# With folded broadcasts a wider tile saves no loads, and measures this much slower.
_COST_OF_WIDTH = 0.06


def _sizes(op: Value) -> tuple[int, int, int] | None:
    """Return a product's rows, depth and columns, if it is of a kind that can be paired."""
    if not isinstance(op, top.Conv | top.Matmul) or op.is_constant or op.x.dtype != F32:
        return None
    if not ((weight := op.operands[1]).is_constant and weight.size and op.size):
        return None
    if isinstance(op, top.Conv):
        (columns, channels), is_plain = weight.shape[:2], op.groups == 1
    else:
        channels, columns = weight.shape[-2:]
        is_plain = weight.size == channels * columns
    depth = weight.size // columns
    fits = is_plain and channels >= _LEAST_CHANNELS and depth <= LONGEST_RUN
    return (op.size // columns, depth, columns) if fits else None


def share_of_time(op: Value, cpu: Cpu) -> float:
    """Estimate the method's time against the direct product's, or give 1 if it gains too little."""
    if not (cpu.has_adders and cpu.winograd and (found := _sizes(op))):
        return 1
    (rows, depth, columns), lanes = map(typical, found), lanes_of(cpu, F32)
    caches = rows * depth * F32.itemsize / cpu.l2_bytes
    per_input = next(cycles for most, cycles in _PER_INPUT.items() if caches <= most)
    cycles = product_cycles(cpu, rows / _SPEED_UP, depth * columns)
    cycles += rows * (_PER_ROW + (depth * per_input + columns * _PER_OUTPUT) / lanes)
    share = cycles / product_cycles(cpu, rows, depth * columns)
    return share if rows >= _LEAST_ROWS and share <= 1 - _LEAST_GAIN else 1


def shapes(op: Value, cpu: Cpu, exactness: Exactness) -> list[TileShape]:
    """Return its register tiles, the best first, or none where it is slow or unsafe."""
    if share_of_time(op, cpu) == 1:
        return []
    assert isinstance(op, top.Conv | top.Matmul)
    if not ((found := _sizes(op)) and exactness.may_pair(op)):
        return []
    return tiles(cpu, found[0], found[2])


def tiles(cpu: Cpu, rows: int, columns: int) -> list[TileShape]:
    """Rank the paired register tiles."""
    rows = usual(rows)

    def cycles(shape: TileShape) -> float:
        """Count a last, narrow panel as a whole one, since the loads then set the pace."""
        slowing = 1 + _COST_OF_WIDTH * (cpu.folds_broadcasts and shape.vectors > 2)
        return (
            slowing
            * ceil_div(columns, shape.width)
            * sum(
                count * max(height * shape.vectors + _MORE_CYCLES, _LEAST_CYCLES)
                for height, count in Strips.of(rows, shape.height).kinds
            )
        )

    heights = {n: min((cpu.vector_registers - _SPARE_REGISTERS) // n - 2, 8) for n in (3, 2)}
    every = (TileShape(h, n, lanes_of(cpu, F32), STEPS, True) for n, h in heights.items())
    return sorted(every, key=cycles)
