"""This module describes a warp's matrix instructions, and which lane holds which element."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tensormill.ir import top
from tensormill.ir.dtypes import BF16
from tensormill.ir.value import Value
from tensormill.targets.gpus import Gpu
from tensormill.tensors import F16, I8, DType

DEPTH = 16
WARPGROUP_LANES, WARPGROUP_ROWS, WARPGROUP_COLUMNS = 128, 64, 256


@dataclass(frozen=True)
class Operand:
    """This says which elements of a matrix each lane holds.

    A lane's elements are at `start(lane)` plus each offset, in the order of its registers.

    Both factors are given as an outer index and a depth.
    """

    start: Callable[[Value], tuple[Value, Value]]
    offsets: Sequence[tuple[int, int]]


@dataclass(frozen=True)
class MatrixUnit:
    name: str
    left: Operand
    right: Operand
    total: Operand
    lanes: int = 32
    rows: int = 16
    columns: int = 16
    # Of the total: how many neighbours a lane has, and how many lanes share a row.
    run: int = 1
    across: int = 16
    depth: int = DEPTH


def _rem(lane: Value, count: int) -> Value:
    return top.Rem(lane, lane.lift(count))


def _quads(lane: Value) -> tuple[Value, Value]:
    return lane / 4, _rem(lane, 4) * 2


def _in_quads(columns: int) -> list[tuple[int, int]]:
    return [(row, at + n) for at in range(0, columns, 8) for row in (0, 8) for n in (0, 1)]


# Two of mma.sync.aligned.m16n8k16, side by side. A total then lies as a left factor does.
_SQUARE = Operand(_quads, _in_quads(16))
_PAIR = Operand(_quads, [(outer, k + n) for outer in (0, 8) for k in (0, 8) for n in (0, 1)])
MMA = MatrixUnit("mma", _SQUARE, _PAIR, _SQUARE, run=2, across=4)
_FOUR_DEEP = Operand(lambda lane: (_rem(lane, 16), lane / 16 * 4), [(0, k) for k in range(4)])
_FOUR_HIGH = Operand(lambda lane: (lane / 16 * 4, _rem(lane, 16)), [(row, 0) for row in range(4)])
MFMA = MatrixUnit("mfma", _FOUR_DEEP, _FOUR_DEEP, _FOUR_HIGH, lanes=64)
# Both halves of a wave hold the same factors.
_ALL_DEEP = Operand(lambda lane: (_rem(lane, 16), lane.lift(0)), [(0, k) for k in range(16)])
_ALTERNATE = Operand(lambda lane: (lane / 16, _rem(lane, 16)), [(2 * row, 0) for row in range(8)])
WMMA = MatrixUnit("wmma", _ALL_DEEP, _ALL_DEEP, _ALTERNATE)
BY_NAME = {unit.name: unit for unit in (MMA, MFMA, WMMA)}


def _twice_as_deep(operand: Operand) -> Operand:
    """Return the layout that has two bytes in the place of each 16-bit element."""

    def start(lane: Value) -> tuple[Value, Value]:
        outer, depth = operand.start(lane)
        return outer, depth * 2

    return Operand(start, [(outer, 2 * k + n) for outer, k in operand.offsets for n in (0, 1)])


def unit_for(gpu: Gpu, factors: DType) -> MatrixUnit | None:
    """Return one warp's instruction for such factors, if the GPU has any."""
    if factors not in (F16, BF16, I8) or (factors, gpu.chip) == (BF16, "gfx908"):
        return None
    unit = BY_NAME.get(gpu.matrix_unit)
    if unit and factors == I8 and (gpu.api == "cuda" or gpu.chip == "gfx942"):
        left, right = map(_twice_as_deep, (unit.left, unit.right))
        return replace(unit, left=left, right=right, depth=2 * DEPTH)
    return unit


@cache
def wgmma(columns: int) -> MatrixUnit:
    """Return Hopper's instruction for four warps. It reads its right factor in shared memory."""

    def start(lane: Value) -> tuple[Value, Value]:
        row, column = _quads(_rem(lane, 32))
        return lane / 32 * 16 + row, column

    left, total = Operand(start, _SQUARE.offsets), Operand(start, _in_quads(columns))
    sizes = WARPGROUP_LANES, WARPGROUP_ROWS, columns
    return MatrixUnit("wgmma", left, Operand(start, []), total, *sizes, run=2, across=4)
