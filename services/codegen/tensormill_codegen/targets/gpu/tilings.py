"""The candidates for a product's and an attention's tiles, the most promising first."""

import itertools
import math

from tensormill.targets.gpus import Gpu
from tensormill.tensors import F16, DType
from tensormill.tile.language import ceil_div
from tensormill_codegen.targets.gpu.code import stored_bytes
from tensormill_codegen.targets.gpu.kernels.attention import WIDEST, Blocking
from tensormill_codegen.targets.gpu.kernels.products import Tiling

# Rows, columns and threads. No thread has more than 64 sums.
_TILES = (
    (128, 128, 256),
    (128, 64, 256),
    (64, 128, 256),
    (64, 64, 128),
    (64, 32, 128),
    (32, 64, 128),
    (32, 32, 64),
    (16, 64, 64),
    (64, 16, 64),
)
# Rough figures for one of a GPU's units: in a cycle, and in cycles.
_PRODUCTS, _HALF_PRODUCTS, _SHARED_READS, _COPIES = 64, 512, 32, 12
_WAIT, _LAUNCH = 400, 4000
# Threads that hide each other's waits.
_RESIDENT = 512
# With fewer products for each result or in all, tiles do not pay.
_SHALLOW, _NARROW = 8, 4


def products(
    gpu: Gpu, batch: int, rows: int, columns: int, depth: int, factors: DType
) -> list[Tiling | None]:
    """Rank the tilings of a product. None stands for a thread for each result."""
    on_unit = factors == F16 and bool(gpu.matrix_unit)

    def fits(t: Tiling) -> bool:
        staged = (t.rows + t.columns) * (t.depth + 8) * stored_bytes(gpu, factors) * t.stages
        # A sum or a staged element of 64 bits takes two registers.
        held = t.rows * t.columns + (t.rows + t.columns) * t.depth * 2 * (t.stages > 1)
        return (
            staged <= gpu.shared_bytes
            and held * max(factors.itemsize // 4, 1) <= 96 * t.threads
            and depth > t.depth * (t.stages - 1)
            and (t.splits == 1 or depth >= 4 * t.depth * t.splits)
        )

    def cycles(t: Tiling) -> float:
        blocks = batch * ceil_div(rows, t.rows) * ceil_div(columns, t.columns) * t.splits
        sums = t.rows * t.columns
        reads = 2 * math.sqrt(sums * t.threads / (64 if on_unit else 1))
        rate = _HALF_PRODUCTS if on_unit else _PRODUCTS
        work = t.depth * (max(sums / rate, reads / _SHARED_READS) + (t.rows + t.columns) / _COPIES)
        alone = max(work, _WAIT) if t.stages > 1 else work + _WAIT
        each = ceil_div(blocks, gpu.units)
        step = max(each * work, ceil_div(each * t.threads, _RESIDENT) * alone) + t.stages
        stores = each * sums / _COPIES * (1 + (t.splits > 1)) + _LAUNCH * (t.splits > 1)
        return ceil_div(depth, t.depth * t.splits) * step + stores

    settings = itertools.product(_TILES, (16, 32), (1, 2, 3), (1, 2, 4, 8, 16))
    every = (
        Tiling(m, n, k, stages, splits, threads) for (m, n, threads), k, stages, splits in settings
    )
    ranked: list[Tiling | None] = [*sorted(filter(fits, every), key=cycles)]
    # The estimate hardly tells some apart, so a tile's best goes before any tile's second best.
    seen: list[object] = []

    def turn(t: Tiling | None) -> int:
        seen.append(t and (t.rows, t.columns))
        return seen.count(seen[-1])

    ranked.sort(key=turn)
    ranked.insert(0 if depth < _SHALLOW or columns < _NARROW else len(_TILES), None)
    return ranked


def attention(gpu: Gpu, height: int, depth: int, width: int, factors: DType) -> list[Blocking]:
    def fits(b: Blocking) -> bool:
        deep, wide = min(depth, WIDEST), min(width, WIDEST)
        parts = b.queries * deep + b.keys * (deep + wide) * b.stages
        parts += (b.queries + b.keys) * deep * (depth > deep)
        scores = b.queries * (b.keys + 8) + 2 * b.threads
        total = parts * stored_bytes(gpu, factors) + scores * max(factors.itemsize, 4)
        return total <= gpu.shared_bytes

    sides = (32, 32), (16, 32), (32, 16), (16, 16), (64, 32), (32, 64), (8, 8)
    every = (Blocking(*side, stages, 128) for stages in (1, 2) for side in sides)
    return sorted(filter(fits, every), key=lambda b: b.queries >= 2 * max(height, 16))
