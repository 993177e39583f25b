"""This module lowers matrix products, attention, convolutions and pooling.

Each function names its method.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from tensormill.ir import sizes, top
from tensormill.ir.fusion import Group
from tensormill.ir.sizes import surely, typical
from tensormill.ir.value import Value
from tensormill.tensors import F32, I32
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.placement import MIN_CHANNELS_LAST, channels_last
from tensormill_codegen.program import Kernel
from tensormill_codegen.targets.cpu import lower_winograd, strassen
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.kernels import units
from tensormill_codegen.targets.cpu.kernels.attention import Attention
from tensormill_codegen.targets.cpu.kernels.cached_attention import MOST_QUERIES, CachedAttention
from tensormill_codegen.targets.cpu.kernels.dots import Dot, dot_of, is_halved
from tensormill_codegen.targets.cpu.kernels.gemm import Gemm
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.targets.cpu.kernels.units import uses_unit
from tensormill_codegen.targets.cpu.kernels.window import Window
from tensormill_codegen.views import View

# Pixels this close together share loads within one iteration of a product's loop.
_NEAR_BYTES = 20


def matmul(context: CpuContext, group: Group, op: top.Matmul) -> str:
    *batch, rows, _ = op.shape
    left = context.view(op.x).broadcast((*batch, *op.x.shape[-2:]))
    right = context.view(op.y)
    if math.prod(op.y.shape[:-2]) == 1:  # one matrix for all, so the batch is just more rows
        right, rows, batch = right.axes((-2, -1)), rows * math.prod(batch), []
    right = right.broadcast((1,) * (len(batch) + 2 - right.rank) + right.shape)
    epilogue = cache(lambda: context.epilogue(group, range(op.rank)))

    def plain(shape: TileShape) -> None:
        packed = context.pack(op.y, right, len(batch), shape)
        packed = packed.broadcast((*batch, *packed.shape[len(batch) :]))
        context.run(
            Gemm(left, packed, epilogue(), len(batch), shape, None, _is_warm(context, op)), op
        )

    return _multiply(context, op, rows, None, plain, epilogue)


def _is_warm(context: CpuContext, op: Value) -> bool:
    loops = context.program.entries[-1].open_loops
    is_repeated = any(not surely(loop.limit <= 1) for loop in loops)
    return (
        is_repeated
        and bool(op.region)
        and typical(op.operands[1].nbytes) <= 4 * context.cpu.l2_bytes
    )


def matmul_of_words(context: CpuContext, group: Group, op: strassen.Product) -> str:
    """Lower a product of small integers or of bfloat16, whose weights are one matrix."""
    dot, epilogue = dot_of(op, context.cpu), cache(lambda: context.epilogue(group, range(op.rank)))
    weight = op.operands[1]

    def factors() -> tuple[View, View]:
        assert dot
        return context.words(op.x, op.rank - 1), context.weight_words(weight, 0, dot)

    def plain(shape: TileShape) -> None:
        left, right = factors()
        packed = context.pack(weight, right, 0, shape)
        context.run(Gemm(left, packed, epilogue(), 0, shape, dot, _is_warm(context, op)), op)

    if not uses_unit(op, context.cpu):
        return _kind(op) + _multiply(context, op, math.prod(op.shape[:-1]), dot, plain, epilogue)
    left, right = factors()
    packed = context.pack(weight, units.in_runs(context.cpu, right, 0), 0, units.block(context.cpu))
    context.run(units.UnitGemm(left, packed, epilogue(), 0, is_halved(op)), op)
    return _gemm_name(context, op)


def _multiply(
    context: CpuContext,
    op: strassen.Product,
    rows: int,
    dot: Dot | None,
    plain: Callable[[TileShape], None],
    epilogue: Callable[[], Epilogue],
) -> str:
    """Multiply directly or by Strassen's method. With open rows, each run takes the quicker."""
    ranked = TileShape.ranked(context.cpu, op.dtype, rows, op.shape[-1], dot, op.x.shape[-1])
    methods: list[strassen.Method | TileShape] = [*strassen.methods(context, op, dot), *ranked]
    method = context.tuning.choose(op, {str(x): x for x in methods})
    if isinstance(method, TileShape):
        plain(method)
        return "gemm"
    least = strassen.least_rows(context.cpu, op, dot, method.parts)
    has_many = sizes.known_factor(rows) >= least or rows >= least
    for _ in context.when(has_many):
        strassen.multiply(context, op, epilogue(), method, dot)
    for _ in context.when(has_many is not True and rows < least):
        plain(ranked[0])
    return "strassen" if has_many is True else f"strassen from {least} rows, or gemm"


def attention(context: CpuContext, group: Group, op: top.Attention) -> str:
    batch = op.shape[:-2]
    query, key, value = (context.view(x).broadcast(batch + x.shape[-2:]) for x in op.operands[:3])
    masking, epilogue = context.attention(group, op)
    fields, queries = (query, key, value, masking, epilogue, op.guarded), op.shape[-2]
    cached = CachedAttention(*fields)
    may_be_few = (
        queries != key.shape[-1] and sizes.is_open(key.shape[-1]) and cached.suits(context.cpu)
    )
    for _ in context.when(may_be_few and queries <= MOST_QUERIES):
        context.run(cached, op)
    for _ in context.when(not may_be_few or queries > MOST_QUERIES):
        context.run(Attention(*fields), op)
    return "attention"


def _image(context: CpuContext, op: top.WindowOp) -> View:
    padded = context.placement.padded[op]
    return (
        context.innermost(padded, 1)
        if sizes.typical(op.x.shape[1]) >= MIN_CHANNELS_LAST
        else context.view(padded)
    )


def _unfolded(image: View, op: top.WindowOp) -> View:
    """View the image as batch, positions, channels and window cells, with overlapping strides."""
    batch, channel, *spatial = image.strides
    moves = [stride * step for stride, step in zip(spatial, op.strides)]
    cells = [stride * step for stride, step in zip(spatial, op.dilations)]
    shape = (op.shape[0], *op.shape[2:], image.shape[1], *op.window)
    return image.restrided(shape, (batch, *moves, channel, *cells))


def _factors(context: CpuContext, op: top.Convolution, dot: Dot | None) -> tuple[View, View]:
    """Return the unfolded image, and the weights. With `dot`, their channels are words."""
    if not dot:
        return _unfolded(_image(context, op), op), context.view(op.weight)
    padded, channels, order = context.placement.padded[op], op.x.shape[1], channels_last(op.rank)
    if not channels % dot.count:
        return _unfolded(context.words(padded, 1), op), context.weight_words(op.weight, 1, dot)

    # Words run across the pixels of a window's line, so they start at any address.
    image = context.view(padded)
    if (image.strides[1], image.strides[-1]) != (int(channels > 1), channels):
        image = context.converted(padded, padded.dtype, order)

    def lines(view: View, axis: int) -> View:
        shape = top.replaced(view.shape[:-1], axis, channels * op.window[-1])
        return view.restrided((*shape, 1), top.replaced(view.strides, axis, 1))

    weight = lines(context.converted(op.weight, dot.right, order), 1).words(1)
    assert weight is not None
    left = lines(_unfolded(image, op), op.rank - 1)
    left = left.narrow(op.rank - 1, 0, weight.shape[1], dot.count)
    return replace(left, reach=dot.count - 1), weight


def _pixels(context: CpuContext, group: Group) -> Epilogue:
    """Return the group's epilogue, as batch, positions and channels."""
    order = channels_last(group.result.rank)
    return context.epilogue(group, order).map(lambda view: view.axes(order))


def window(context: CpuContext, group: Group, op: top.WindowOp) -> str:
    if isinstance(op, top.Convolution):
        shape, scheme = context.conv_method(op)
        if shape and scheme:
            epilogue, image = _pixels(context, group), _image(context, op).axes(channels_last(4))
            lower_winograd.convolve(context, op, image, epilogue, scheme, shape)
            return f"{_kind(op)}winograd {scheme.m}x{scheme.m}"
    kernel, method = direct(context, group)
    context.run(kernel, op)
    return method


def direct(context: CpuContext, group: Group) -> tuple[Kernel, str]:
    """Return the one kernel for a pooling or a convolution, and the name of its method."""
    op, epilogue = group.anchor, _pixels(context, group)
    if isinstance(op, top.Pool):
        x = _unfolded(_image(context, op), op)
        return Window(x, None, epilogue, op.combine, op.dtype), "window"
    assert isinstance(op, top.Convolution)
    if (shape := context.conv_method(op).shape) is None:
        return _depthwise(context, op, epilogue), f"{_kind(op)}depthwise"
    return _conv_product(context, op, epilogue, shape), _gemm_name(context, op)


def _kind(op: Value) -> str:
    return "int8 " if isinstance(op, top.IntConv | top.IntMatmul) else "bf16 " * is_halved(op)


def _gemm_name(context: CpuContext, op: Value) -> str:
    return f"{_kind(op)}{context.cpu.matrix_unit if uses_unit(op, context.cpu) else 'gemm'}"


def _depthwise(context: CpuContext, op: top.Convolution, epilogue: Epilogue) -> Window:
    order = (*range(1, op.rank), 0)
    if isinstance(op, top.IntConv):
        # x86 multiplies floats faster than 32-bit integers, and a short sum of them is exact.
        is_short = math.prod(op.window) <= top.EXACT_IN_FLOAT
        taps = context.converted(
            op.weight, F32 if context.cpu.x86_level and is_short else I32, order
        )
    else:
        taps = context.innermost(op.weight, 0)
    x, taps = _unfolded(_image(context, op), op), taps.axes(order[1:])
    if (taps.dtype, op.dtype) == (F32, I32) and (shorter := epilogue.from_floats()):
        return Window(x, taps, shorter, "add", F32)
    return Window(x, taps, epilogue, "add", op.dtype)


def _conv_product(
    context: CpuContext, op: top.Convolution, epilogue: Epilogue, shape: TileShape
) -> Kernel:
    dot, is_on_unit = dot_of(op, context.cpu), uses_unit(op, context.cpu)
    left, weight = _factors(context, op, dot)
    # Groups are the product's batch. The sum runs over channels and cells in memory order.
    channel, outputs = op.rank - 1, weight.shape[0] // op.groups
    left = left.split(channel, op.groups, weight.shape[1])
    depth = sorted(range(op.rank - 1), key=lambda axis: -left.pace(op.rank + axis))
    if is_on_unit:
        depth, weight = [*range(1, op.rank - 1), 0], units.in_runs(context.cpu, weight, 1)
    elif left.pace(channel - 1) * left.dtype.itemsize < _NEAR_BYTES:
        # Neighbouring rows would read the same pixels a few steps apart, and LLVM would spill
        # the sums to keep those.
        depth = [*depth[1:], depth[0]]
    left = left.axes((channel, *range(channel), *(op.rank + axis for axis in depth)))
    right = weight.split(0, op.groups, outputs).axes((0, *(2 + axis for axis in depth), 1))
    by_group = (channel, *range(channel), channel + 1)
    epilogue = epilogue.map(lambda view: view.split(channel, op.groups, outputs).axes(by_group))
    packed = context.pack(op.weight, right, 1, shape)
    if is_on_unit:
        return units.UnitGemm(left, packed, epilogue, 1, is_halved(op))
    return Gemm(left, packed, epilogue, 1, shape, dot)
