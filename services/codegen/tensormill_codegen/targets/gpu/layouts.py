"""This module describes which thread holds which elements of a tile."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tensormill.ir.value import Value
from tensormill.tensors import Ints
from tensormill.tile.indices import dot, index, simplified, unravel
from tensormill.tile.language import ceil_div
from tensormill.tile.program import Counter
from tensormill_codegen.memory import power_of_two
from tensormill_codegen.targets.gpu.matrix_units import MatrixUnit

# So many threads side by side read whole sectors of memory, if each takes a run.
_FEWEST_ACROSS = 4


@dataclass(frozen=True, eq=False)
class Layout:
    """A layout deals a tile out to threads.

    A thread's slots are at its own `start` plus each offset. Some may be outside the tile.

    They come in runs of `run` neighbours along the last axis. So many lanes `across` share a row.
    """

    start: Sequence[Value]
    offsets: Sequence[Ints]
    run: int = 1
    across: int = 1

    @cached_property
    def slots(self) -> dict[Ints, int]:
        return {offsets: slot for slot, offsets in enumerate(self.offsets)}

    def column(self) -> "Layout":
        """Return the layout of one value for each row, which all of the row's lanes hold."""
        rows = dict.fromkeys(row for row, _ in self.offsets)
        return Layout([self.start[0], index(0)], [(row, 0) for row in rows])


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixLayout(Layout):
    """This is an accumulator's layout.

    Each warp has some of a unit's tiles, which are at `corners`.
    """

    unit: MatrixUnit
    lane: Value
    origin: Sequence[Value]
    corners: Sequence[Ints]


def interleaved(shape: Ints, thread: Counter, spread: Ints, run: int = 1) -> Layout:
    """Return the layout that has `spread` threads along each axis."""
    *outer, inner = unravel(thread, spread)
    steps = [range(0, size, count) for size, count in zip(shape[:-1], spread)]
    columns = [x + n for x in range(0, shape[-1], spread[-1] * run) for n in range(run)]
    offsets = list(itertools.product(*steps, columns))
    return Layout([*outer, dot([inner], [run])], offsets, run, spread[-1])


def row_major(shape: Ints, thread: Counter, run: int = 1) -> Layout:
    """Give neighbouring threads neighbouring runs, so that their reads of memory merge."""
    spread: list[int] = []
    left = thread.count
    for size in reversed((*shape[:-1], shape[-1] // run)[1:]):
        exact = math.gcd(size, left)
        is_exact = run > 1 and not spread and exact >= _FEWEST_ACROSS
        spread.append(exact if is_exact else min(power_of_two(size), left))
        left //= spread[-1]
    return interleaved(shape, thread, (left, *reversed(spread)), run)


def _split(count: int, rows: int, columns: int) -> tuple[int, int]:
    """Split the workers down and across, for the fewest products each, then the fewest reads."""

    def cost(split: tuple[int, int]) -> tuple[int, int]:
        height, width = ceil_div(rows, split[0]), ceil_div(columns, split[1])
        return height * width, height + width

    return min(((1 << n, count >> n) for n in range(count.bit_length())), key=cost)


def for_products(shape: Ints, thread: Counter) -> Layout:
    return interleaved(shape, thread, _split(thread.count, *shape))


def for_unit(shape: Ints, thread: Counter, unit: MatrixUnit, whole_rows: bool) -> MatrixLayout:
    """Return an accumulator's layout. With `whole_rows`, no two warps share a row."""
    sides, count = (unit.rows, unit.columns), thread.count // unit.lanes
    warps = (count, 1) if whole_rows else _split(count, *map(ceil_div, shape, sides))
    *place, lane = unravel(thread, (*warps, unit.lanes))
    origin = [simplified(x * side) for x, side in zip(place, sides)]
    steps = (range(0, size, side * count) for size, side, count in zip(shape, sides, warps))
    corners = list(itertools.product(*steps))
    return MatrixLayout(
        [simplified(a + b) for a, b in zip(origin, unit.total.start(lane))],
        [(i + row, j + column) for i, j in corners for row, column in unit.total.offsets],
        math.gcd(unit.run, shape[1]),
        unit.across,
        unit=unit,
        lane=lane,
        origin=origin,
        corners=corners,
    )
