"""This module chooses how to compute a convolution, from its shapes and the processor."""

import math
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.sizes import typical
from tensormill.ir.value import Value
from tensormill.targets.cpus import Cpu
from tensormill.tensors import F32, I32, Ints, ceil_div
from tensormill_codegen.targets.cpu import pairing
from tensormill_codegen.targets.cpu.exactness import Exactness
from tensormill_codegen.targets.cpu.kernels import winograd
from tensormill_codegen.targets.cpu.kernels.base import lanes_of
from tensormill_codegen.targets.cpu.kernels.cook_toom import Scheme, largest_exact_sum
from tensormill_codegen.targets.cpu.kernels.dots import PAIRS, dot_of
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape, overflow, product_cycles
from tensormill_codegen.targets.cpu.kernels.units import UNITS, block, uses_unit
from tensormill_codegen.tuning import Tuning

_CYCLES_PER_TRANSFORMED_VECTOR = 5
_MIN_CHANNELS = 16
# Weights that grow by more than this must be clearly quicker: by so much for each further copy.
_USUAL_GROWTH, _COST_OF_GROWTH = 4, 0.04
# A large image goes in bands, whose planes stay in cache.
_BAND_BYTES = 4 << 20
_MIN_BAND_TILES = 48
# Transformed weights of up to this size can be read again for every few tiles.
_FUSED_BYTES = 1280 << 10
# Transforming a window's taps in registers costs as much as this many more tiles.
_TILES_FOR_TAPS = 2


class Method(NamedTuple):
    """This is how a convolution is computed. With no register tile, it is depthwise."""

    shape: TileShape | None = None
    # For Winograd's method, or None for a direct product.
    scheme: Scheme | None = None

    def __str__(self) -> str:
        return f"winograd={self.scheme.m if self.scheme else 0} {self.shape}"


def is_depthwise(conv: top.Convolution) -> bool:
    return conv.groups > 1 and conv.is_depthwise


def takes_words(op: top.IntConv, cpu: Cpu) -> bool:
    """Tell whether `choose` gives a direct product, which reads several channels as one word."""
    return not (is_depthwise(op) or _schemes(op, cpu)[0])


def has_only_tiles(op: top.Convolution, cpu: Cpu) -> bool:
    """Tell whether every candidate for it is a direct product in register tiles."""
    return not (is_depthwise(op) or any(_schemes(op, cpu)) or uses_unit(op, cpu))


def padding(op: top.Convolution, method: Method) -> tuple[Ints, Ints]:
    """Return the margins that it reads. Winograd's tiles are whole, also at the result's edge."""
    m = method.scheme.m if method.scheme else 1
    beyond = (ceil_div(size, m) * m - size for size in op.shape[2:])
    return op.before, tuple(
        after + n * step for after, n, step in zip(op.after, beyond, op.strides)
    )


def choose(
    op: top.Convolution, cpu: Cpu, tuning: Tuning, exactness: Exactness, is_chained: bool
) -> Method:
    """Choose the method: the one that tuning gives, or else the quickest by the estimates here."""
    if is_depthwise(op):
        return Method()
    outputs = op.shape[1] // op.groups

    def with_shapes(scheme: Scheme | None) -> list[Method]:
        rows, depth = math.prod(top.replaced(op.shape, 1)), op.weight.size // op.shape[1]
        dot = dot_of(op, cpu)
        if scheme:
            rows, depth = (
                math.prod(band(op, scheme)) * ceil_div(op.shape[3], scheme.m),
                op.x.shape[1],
            )
            dot = dot and PAIRS
        elif uses_unit(op, cpu):
            return [Method(block(cpu))]
        shapes = TileShape.ranked(cpu, op.dtype, rows, outputs, dot, depth)
        # In a chain, the rows are never in memory to be balanced.
        paired = [] if scheme or is_chained else pairing.shapes(op, cpu, exactness)
        return [Method(shape, scheme) for shape in paired + shapes]

    schemes, variant = _schemes(op, cpu), ""
    if any(schemes) and isinstance(op, top.Conv) and not exactness.may_mix(op):
        schemes, variant = [None], "direct"
    # Each method's best tile, then each one's second best, and so on.
    ranked = filter(None, chain(*zip_longest(*map(with_shapes, schemes))))
    return tuning.choose(op, {str(x): x for x in ranked}, variant)


def band(op: top.Convolution, scheme: Scheme) -> tuple[int, int]:
    """Return how many images and lines of tiles go through Winograd's three steps at once."""
    batch, outputs, height, width = op.shape
    down, across = ceil_div(height, scheme.m), ceil_div(width, scheme.m)
    tile_bytes = scheme.planes * (op.x.shape[1] + outputs) * op.dtype.itemsize
    budget = max(_BAND_BYTES // tile_bytes, _MIN_BAND_TILES)
    images = sizes.larger(sizes.smaller(budget // (down * across), batch), 1)
    return images, ceil_div(down, ceil_div(down * across, budget))


def typical_tiles(op: top.Convolution, scheme: Scheme) -> int:
    return typical(op.shape[0] * math.prod(ceil_div(size, scheme.m) for size in op.shape[2:]))


def is_fused(op: top.Convolution, scheme: Scheme) -> bool:
    """Tell whether one kernel does Winograd's three steps."""
    itemsize = PAIRS.right.itemsize if isinstance(op, top.IntConv) else op.dtype.itemsize
    return scheme.planes * op.x.shape[1] * op.shape[1] * itemsize <= _FUSED_BYTES


def uses_taps(op: top.Convolution, scheme: Scheme, cpu: Cpu) -> bool:
    """Tell whether the weights are transformed on each run, to have fewer to fetch."""
    is_plain = op.dtype == F32 and not op.shape[1] % lanes_of(cpu, F32)
    has_room = winograd.can_use_taps(cpu, scheme, typical_tiles(op, scheme))
    return is_plain and has_room and not is_fused(op, scheme)


def _schemes(op: top.Convolution, cpu: Cpu) -> list[Scheme | None]:
    """Return the schemes of Winograd's method, and None for direct. The quickest come first."""
    if not op.weight.is_constant:
        return [None]
    # On integers it is exact, so there is no reason to switch it off.
    is_integer = isinstance(op, top.IntConv)
    if op.weight.shape[1] % 2 if is_integer else not (cpu.winograd and op.x.dtype == F32):
        return [None]
    window, stride = op.window[0], op.strides[0]
    is_square = (op.window, op.strides, op.dilations) == ((window,) * 2, (stride,) * 2, (1, 1))
    if not is_square or op.groups > 1 or min(op.weight.shape[:2]) < _MIN_CHANNELS:
        return [None]
    if not is_integer and max(op.before + op.after) >= window:
        return [None]  # a window of padding alone would not come out as zero
    schemes = [x for x in Scheme.every(window, stride) if x.is_plain or not is_integer]
    ranked = sorted((None, *schemes), key=partial(_cycles, op, cpu))
    if not is_integer:
        # With no scheme among its candidates, a layer can join a chain.
        return ranked if ranked[0] or any(x.is_plain for x in schemes) else [None]
    # There is just one, since it decides the type of the op's input.
    largest = _largest_sum(op.weight) if ranked[0] else 0
    return [next(x for x in ranked if x is None or largest <= largest_exact_sum(x.m))]


def _cycles(op: top.Convolution, cpu: Cpu, scheme: Scheme | None) -> float:
    """Estimate a convolution's cycles, by that scheme of Winograd's method or directly."""
    (outputs, inputs), (batch, _, height, width) = op.weight.shape[:2], map(typical, op.shape)
    dot, rows = dot_of(op, cpu), batch * height * width
    if scheme is None and dot:
        gain = UNITS[cpu.matrix_unit].gain if uses_unit(op, cpu) else 1
        return product_cycles(cpu, rows / gain, op.weight.size / dot.count)
    if scheme is None:
        slowing = overflow(cpu, F32, op.weight.size // outputs) * pairing.share_of_time(op, cpu)
        return product_cycles(cpu, rows, op.weight.size) * slowing
    tiles, planes, count = typical_tiles(op, scheme), scheme.planes, PAIRS.count if dot else 1
    vectors = tiles * planes * (inputs / count + outputs) / lanes_of(cpu, F32)
    if uses_taps(op, scheme, cpu):
        products = product_cycles(
            cpu, (tiles + _TILES_FOR_TAPS) * planes / scheme.window**2, op.weight.size
        )
    else:
        images, lines = map(typical, band(op, scheme))
        bands = ceil_div(batch, images) * ceil_div(ceil_div(height, scheme.m), lines)
        fetches = 1 if is_fused(op, scheme) else max(bands, 1)
        products = fetches * product_cycles(cpu, tiles / fetches, planes * inputs * outputs / count)
    growth = max(planes / scheme.window**2 - _USUAL_GROWTH, 0)
    return (products + vectors * _CYCLES_PER_TRANSFORMED_VECTOR) * (1 + growth * _COST_OF_GROWTH)


def is_quicker(halved: top.Conv, plain: top.Conv, cpu: Cpu) -> bool:
    """Tell whether a convolution of bfloat16 is quicker than the best method in float32."""
    scheme = _schemes(plain, cpu)[0]
    return scheme is None or _cycles(halved, cpu, None) < _cycles(plain, cpu, scheme)


def _largest_sum(weight: Value) -> int:
    """Return the largest sum that any 8-bit input could give."""
    rows = constant_array(weight).reshape(weight.shape[0], -1)
    positive = np.maximum(rows, 0).sum(1, I32)
    return 256 * int(np.maximum(positive, positive - rows.sum(1, I32)).max())
