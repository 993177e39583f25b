"""This module ranks the candidates for a product's and an attention's tiles."""

import itertools
import math
from collections import Counter
from functools import cache
from typing import NamedTuple

from tensormill.ir.dtypes import HALF_TYPES
from tensormill.targets.gpus import Gpu
from tensormill.tensors import F32, DType
from tensormill.tile.language import ceil_div
from tensormill_codegen.memory import aligned
from tensormill_codegen.targets.gpu.kernels.attention import Blocking, head_part
from tensormill_codegen.targets.gpu.kernels.products import Tiling
from tensormill_codegen.targets.gpu.matrix_units import DEPTH, WARPGROUP_LANES, WARPGROUP_ROWS
from tensormill_codegen.targets.gpu.shared_memory import SWIZZLE_ALIGNMENT, stored_bytes

# Rows, columns and threads. No thread has more than 64 sums.
_TILES = (
    *((128, 128, 256), (128, 64, 256), (64, 128, 256), (64, 64, 128), (64, 32, 128)),
    *((32, 64, 128), (32, 32, 64), (16, 64, 64), (64, 16, 64)),
)
# For narrow factors that are copied asynchronously, and so leave the registers to the sums.
_ASYNC_TILES = (
    *((128, 256, 256), (256, 128, 256), (128, 128, 128), (128, 128, 256), (128, 96, 256)),
    *((128, 64, 256), (128, 48, 256), (128, 32, 256), (64, 128, 128), (64, 128, 256)),
    *((64, 96, 128), (64, 64, 128), (64, 64, 256), (64, 48, 128), (64, 32, 128), (64, 16, 128)),
    *((32, 64, 128), (32, 32, 128), (32, 16, 64), (16, 64, 128), (16, 32, 64), (16, 16, 32)),
)
_MOST_CANDIDATES = 256
# With fewer products for each result or in all, tiles do not pay.
_SHALLOW, _NARROW = 8, 4
_UNIT_REGISTERS, _UNIT_THREADS = 65536, 2048


class Costs(NamedTuple):
    """These are figures for one of a GPU's units: rates for a cycle, and then cycles."""

    products: float
    # Of the root of a tile's sums times its threads, which is how its reads of factors grow.
    shared_reads: float
    copied_bytes: float
    results: float = 8
    barrier: float = 100
    memory_wait: float = 800
    first_iteration: float = 1000
    # For a split sum: the second kernel, and its rate of terms for the whole chip.
    launch: float = 2500
    terms: float = 800


# Estimates from the vendors' figures.
_BY_MULTIPLY_ADDS = Costs(64, 16, 48, launch=4000)
_ON_WARPS = Costs(1024, 180, 45)
_ON_WARPGROUPS = Costs(2048, 400, 45)


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int
    factors: DType
    # Whether both factors lie in aligned runs of 16 bytes, in the type to multiply in.
    is_aligned: bool
    most_splits: float = math.inf

    @property
    def is_on_unit(self) -> bool:
        return self.factors.itemsize < F32.itemsize

    @property
    def packing(self) -> int:
        """Return how many elements a tile takes in the place of one of half precision."""
        return 2 if self.factors.itemsize == 1 else 1


def _steps(p: Problem, t: Tiling) -> int:
    return ceil_div(p.depth, t.depth * t.splits)


def _is_async(gpu: Gpu, p: Problem) -> bool:
    return gpu.api == "cuda" and p.is_on_unit and p.is_aligned


def _shared_bytes(gpu: Gpu, p: Problem, t: Tiling) -> int:
    """Return the most that the factors' rings take, or the narrow results on their way out."""
    row = t.depth + 8 * p.packing * (not _is_async(gpu, p))
    rings = (t.rows + t.columns) * row * stored_bytes(gpu, p.factors) * min(t.stages, _steps(p, t))
    results = t.rows * (t.columns + 4) * F32.itemsize * p.is_on_unit
    return max(rings, results) + 2 * SWIZZLE_ALIGNMENT * (gpu.api == "cuda")


def _held(gpu: Gpu, p: Problem, t: Tiling) -> int:
    """Return the registers of a block's sums, and of the factors that it reads ahead."""
    staged = (t.rows + t.columns) * t.depth * 2 * (t.stages > 1 and not _is_async(gpu, p))
    return (t.rows * t.columns + staged) * max(p.factors.itemsize // 4, 1)


def _fits(gpu: Gpu, p: Problem, t: Tiling) -> bool:
    steps, is_async = _steps(p, t), _is_async(gpu, p)
    return (
        _shared_bytes(gpu, p, t) <= gpu.shared_bytes
        and _held(gpu, p, t) <= (128 if is_async else 96) * t.threads
        and (t.rows + t.columns) * t.depth <= 128 * t.threads * (p.packing if is_async else 1)
        and t.stages <= max(steps + is_async, 2)
        and (t.splits == 1 or (steps > 1 and steps * t.depth * (t.splits - 1) < p.depth))
    )


def is_on_warpgroups(gpu: Gpu, p: Problem, t: Tiling) -> bool:
    is_whole = not (t.rows % WARPGROUP_ROWS or t.threads % WARPGROUP_LANES)
    return gpu.has_warpgroups and p.factors in HALF_TYPES and is_whole


def _costs(gpu: Gpu, p: Problem, t: Tiling) -> Costs:
    if not p.is_on_unit:
        return _BY_MULTIPLY_ADDS
    return _ON_WARPGROUPS if is_on_warpgroups(gpu, p, t) else _ON_WARPS


def cycles(gpu: Gpu, p: Problem, t: Tiling, costs: Costs) -> float:
    """Estimate the time: a unit's work if its blocks hide each other's waits, or else one's."""
    blocks = p.batch * ceil_div(p.rows, t.rows) * ceil_div(p.columns, t.columns) * t.splits
    per_unit, steps, sums = ceil_div(blocks, gpu.units), _steps(p, t), t.rows * t.columns
    resident = min(
        gpu.shared_bytes // _shared_bytes(gpu, p, t),
        _UNIT_REGISTERS // (_held(gpu, p, t) + 64 * t.threads),
        _UNIT_THREADS // t.threads,
    )
    computing = (
        t.depth
        / p.packing
        * max(sums / costs.products, math.sqrt(sums * t.threads) / costs.shared_reads)
    )
    element = p.factors.itemsize if p.is_aligned else max(p.factors.itemsize, 8)
    copying = t.depth * (t.rows + t.columns) * element / costs.copied_bytes
    work = max(computing, copying) if _is_async(gpu, p) else computing + copying
    alone = work + costs.barrier
    if t.stages == 1:
        alone += costs.memory_wait
    elif steps > t.stages:
        alone = max(alone, costs.memory_wait / (t.stages - 1 if gpu.api == "cuda" else 1))
    waves = ceil_div(per_unit, max(resident, 1))
    total = max(per_unit * steps * work, waves * steps * alone) + waves * costs.first_iteration
    summing = costs.launch + p.batch * p.rows * p.columns * t.splits / costs.terms
    return total + per_unit * sums / costs.results + summing * (t.splits > 1)


@cache
def products(gpu: Gpu, p: Problem) -> list[Tiling | None]:
    """Rank the tilings of a product. None stands for a thread for each result."""
    settings = (
        itertools.product(_ASYNC_TILES, (32, 64, 128), (2, 3, 4, 6), (1, 2, 3, 4, 6, 8))
        if _is_async(gpu, p)
        else itertools.product(_TILES, (16, 32), (1, 2, 3), (1, 2, 4, 8, 16))
    )
    every = (
        Tiling(m, n, k * p.packing, stages, splits, threads)
        for (m, n, threads), k, stages, splits in settings
    )
    fitting = (t for t in every if t.splits <= p.most_splits and _fits(gpu, p, t))
    best = sorted(fitting, key=lambda t: cycles(gpu, p, t, _costs(gpu, p, t)))[:_MOST_CANDIDATES]
    # The estimate hardly tells some apart, so a tile's best goes before any tile's second best.
    seen: Counter[tuple[int, int]] = Counter()

    def turn(t: Tiling) -> int:
        seen[t.rows, t.columns] += 1
        return seen[t.rows, t.columns]

    ranked: list[Tiling | None] = [*sorted(best, key=turn)]
    ranked.insert(0 if p.depth < _SHALLOW or p.columns < _NARROW else len(seen), None)
    return ranked


class Heads(NamedTuple):
    """These are an attention's sizes: the queries' height and depth, and the values' two."""

    number: int
    height: int
    depth: int
    length: int
    width: int
    factors: DType


def _blocking_fits(gpu: Gpu, h: Heads, b: Blocking) -> bool:
    deep, wide = head_part(h.depth, h.factors), head_part(h.width, h.factors)
    steps, size = ceil_div(h.length, b.keys), stored_bytes(gpu, h.factors)
    sides = b.queries * (deep + 8), (b.keys + 8) * (deep + wide + 16)
    shared = (sides[0] + sides[1] * min(b.stages, steps)) * size
    shared += (sides[0] + (b.keys + 8) * (deep + 8)) * size * (h.depth > deep)
    if (
        h.factors not in HALF_TYPES or gpu.matrix_unit != "mma"
    ):  # the scores pass through shared memory
        shared += (b.queries * (b.keys + 8) + 2 * b.threads) * max(size, 4)
    staged = b.keys * (deep + wide) * size // 4 * (1 < b.stages < steps)
    registers = (b.queries * (3 * b.keys // 2 + wide) + staged) / b.threads
    most = 200 if gpu.api == "cuda" else 128
    return shared <= gpu.shared_bytes and registers <= most and b.stages <= max(steps, 2)


def attention(gpu: Gpu, h: Heads) -> list[Blocking]:
    """Rank an attention's blockings. With a matrix unit, each warp has whole rows of the scores."""
    if h.factors in HALF_TYPES:
        # A short sequence's keys are one tile, which needs no rescaling.
        tiles = dict.fromkeys([aligned(h.length, DEPTH)] * (h.length <= 256) + [64, 128, 32, 16])
        sides = (64, 4), (128, 8), (128, 4), (32, 2), (16, 1)
        every = [
            Blocking(queries, keys, stages, warps * gpu.warp)
            for keys, (queries, warps), stages in itertools.product(tiles, sides, (2, 3, 1))
        ]
    else:
        shapes = (32, 32), (16, 32), (32, 16), (16, 16), (64, 32), (32, 64), (8, 16)
        every = [Blocking(*shape, stages, 128) for stages in (1, 2) for shape in shapes]
    fitting = (b for b in every if _blocking_fits(gpu, h, b))
    return sorted(fitting, key=lambda b: b.queries >= 2 * max(h.height, 16))
