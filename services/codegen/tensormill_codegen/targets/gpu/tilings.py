"""The candidates for a product's and an attention's tiles, the most promising first."""

import itertools
import math

from tensormill.targets.gpus import Gpu
from tensormill.tensors import F16, DType
from tensormill.tile.language import ceil_div
from tensormill_codegen.targets.gpu.kernels.attention import Blocking, head_part
from tensormill_codegen.targets.gpu.kernels.products import Tiling
from tensormill_codegen.targets.gpu.shared_memory import stored_bytes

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
    if on_unit and gpu.api == "cuda":
        tiles = [(128,256,256),(256,128,256),(128,128,256),(128,128,128),(128,96,256),(128,64,256),(128,48,256),(128,32,256),(64,128,128),(64,128,256),(64,96,128),(64,64,128),(64,64,256),(64,48,128),(64,32,128),(64,16,128),(32,64,128),(32,32,128),(32,16,64),(16,64,128),(16,32,64),(16,16,32)]
        every = {}
        for (m,n,t),k,st,s in itertools.product(tiles,(32,64,128),(2,3,4,6),(1,2,3,4,6,8)):
            steps = ceil_div(depth, k*s)
            smem = max((m+n)*k*2*min(st,steps), m*(n+4)*4)
            if smem+1024 <= gpu.shared_bytes and (s == 1 or (steps >= 2 and steps*k*(s-1) < depth)) and (m+n)*k <= 128*t and (st > 2 or steps<=2 or m*n>=128*128):
                every.setdefault((m,n,t,k,min(st,steps),s), Tiling(m,n,k,st,s,t))
        def cost(t):
            blocks = batch * ceil_div(rows, t.rows) * ceil_div(columns, t.columns) * t.splits
            steps = ceil_div(depth, t.depth*t.splits)
            work = t.depth*max(t.rows*t.columns/2048*(1 if t.rows >= 64 and gpu.has_warpgroups else 2), (t.rows+t.columns)*2/45)
            each = ceil_div(blocks, gpu.units)
            resident = max(min(gpu.shared_bytes // ((t.rows+t.columns)*t.depth*2*min(t.stages,steps)), 65536//(t.rows*t.columns+64*t.threads)), 1)
            alone = max(work + 100, 800/(t.stages-1) if steps > t.stages else 0)
            return max(each*steps*work, ceil_div(each, resident)*(steps*alone+1000)) + each*t.rows*t.columns/8 + (2500+batch*rows*columns*t.splits/800)*(t.splits>1)
        return [None]*(depth < _SHALLOW or columns < _NARROW) + sorted(every.values(), key=cost)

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


def attention(
    gpu: Gpu, heads: int, height: int, depth: int, length: int, width: int, factors: DType
) -> list[Blocking]:
    """Rank the blockings for `height` queries of that depth, and `length` values of that width."""
    deep, wide = head_part(depth, factors), head_part(width, factors)

    def fits(b: Blocking) -> bool:
        parts = b.queries * deep + b.keys * (deep + wide) * min(b.stages, ceil_div(length, b.keys))
        parts += (b.queries + b.keys) * deep * (depth > deep)
        scores = b.queries * (b.keys + 8) + 2 * b.threads
        scores *= 0 if factors == F16 and gpu.matrix_unit == "mma" else max(factors.itemsize, 4)
        return parts * stored_bytes(gpu, factors) + scores + 4096 <= gpu.shared_bytes

    if factors == F16:
        whole = [-(-length // 16) * 16] * (length <= 256)
        every = [Blocking(q, keys, s, gpu.warp * w) for keys in dict.fromkeys([*whole, 64, 128, 32]) for q, w in ((64, 4), (128, 8), (128, 4), (32, 2), (16, 1)) for s in (2, 3, 4) if (s == 2 or length > keys * (s-1)) and q // w * (keys + wide) <= 16 * 336]
    elif gpu.api == "vulkan":
        sides = (32, 32), (16, 32), (32, 16), (16, 16), (64, 32), (32, 64), (8, 8)
        every = [Blocking(*side, stages, 128) for stages in (1, 2) for side in sides]
    else:
        sides = (32, 64), (32, 32), (16, 64), (16, 32), (64, 64), (64, 32), (16, 16)
        every = [Blocking(*side, stages, 128) for stages in (2, 1) for side in sides]
    return sorted(filter(fits, every), key=lambda b: b.queries >= 2 * max(height, 16))
