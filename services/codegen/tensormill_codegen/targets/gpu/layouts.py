"""Which thread holds which elements of a tile."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tensormill.ir.value import Value
from tensormill.tensors import Ints
from tensormill.tile.indices import simplified, unravel
from tensormill.tile.language import ceil_div
from tensormill.tile.program import Counter
from tensormill_codegen.memory import power_of_two
from tensormill_codegen.targets.gpu.matrix_units import MatrixUnit


@dataclass(frozen=True, eq=False)
class Layout:
    """A thread's slots are at its own `start` plus each offset. Some may be outside the tile."""

    start: Sequence[Value]
    offsets: Sequence[Ints]


@dataclass(frozen=True, eq=False)
class MatrixLayout(Layout):
    """An accumulator's. Each warp has some of a matrix unit's tiles, which are at `corners`."""

    unit: MatrixUnit
    lane: Value
    origin: Sequence[Value]
    corners: Sequence[Ints]


def _interleaved(shape: Ints, thread: Counter, spread: Ints) -> Layout:
    steps = (range(0, size, count) for size, count in zip(shape, spread))
    return Layout(unravel(thread, spread), list(itertools.product(*steps)))


def row_major(shape: Ints, thread: Counter) -> Layout:
    """Neighbouring threads have neighbouring elements, so their reads of memory merge."""
    spread, left = [], thread.count
    for size in reversed(shape[1:]):
        spread.append(min(power_of_two(size), left))
        left //= spread[-1]
    return _interleaved(shape, thread, (left, *reversed(spread)))


def _split(count: int, rows: int, columns: int) -> tuple[int, int]:
    """Workers down and across, so that each has the fewest products, and then the fewest reads."""

    def cost(split: tuple[int, int]) -> tuple[int, int]:
        height, width = ceil_div(rows, split[0]), ceil_div(columns, split[1])
        return height * width, height + width

    return min(((1 << n, count >> n) for n in range(count.bit_length())), key=cost)


def for_products(shape: Ints, thread: Counter) -> Layout:
    return _interleaved(shape, thread, _split(thread.count, *shape))


def for_unit(shape: Ints, thread: Counter, unit: MatrixUnit, warp: int) -> MatrixLayout:
    sides = unit.rows, unit.columns
    warps = _split(thread.count // warp, *map(ceil_div, shape, sides))
    *place, lane = unravel(thread, (*warps, warp))
    origin = [simplified(x * side) for x, side in zip(place, sides)]
    steps = (range(0, size, side * count) for size, side, count in zip(shape, sides, warps))
    corners = list(itertools.product(*steps))
    start = [simplified(a + b) for a, b in zip(origin, unit.total.start(lane))]
    offsets = [(i + row, j + column) for i, j in corners for row, column in unit.total.offsets]
    return MatrixLayout(start, offsets, unit, lane, origin, corners)
