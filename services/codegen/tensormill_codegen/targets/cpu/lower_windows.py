"""This module lowers convolutions and pooling. Each function names its method."""

import math
from dataclasses import replace

from tensormill.ir import sizes, top
from tensormill.ir.fusion import Group
from tensormill.tensors import F32, I32
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.placement import MIN_CHANNELS_LAST, channels_last
from tensormill_codegen.program import Kernel
from tensormill_codegen.targets.cpu import inner_product, lower_winograd
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.kernels import units
from tensormill_codegen.targets.cpu.kernels.dots import Dot, dot_of, is_halved
from tensormill_codegen.targets.cpu.kernels.gemm import Gemm
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.targets.cpu.kernels.units import uses_unit
from tensormill_codegen.targets.cpu.kernels.window import Window
from tensormill_codegen.targets.cpu.lower_linear import gemm_name, kind_of
from tensormill_codegen.views import View

# Pixels this close together share loads within one iteration of a product's loop.
_NEAR_BYTES = 20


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
            return f"{kind_of(op)}winograd {scheme.m}x{scheme.m}"
        if shape and shape.is_paired:
            return _in_pairs(context, op, _pixels(context, group), shape)
    kernel, method = direct(context, group)
    context.run(kernel, op)
    return method


def _in_pairs(
    context: CpuContext, op: top.Convolution, epilogue: Epilogue, shape: TileShape
) -> str:
    assert isinstance(op, top.Conv)
    (left, right), channel = _factors(context, op, None), op.rank - 1
    left = left.axes((*range(channel), *range(op.rank, left.rank), channel))
    inner_product.multiply(
        context, op, left, right.axes((*range(2, op.rank), 1, 0)), epilogue, shape
    )
    return inner_product.NAME


def direct(context: CpuContext, group: Group) -> tuple[Kernel, str]:
    """Return the one kernel for a pooling or a convolution, and the name of its method."""
    op, epilogue = group.anchor, _pixels(context, group)
    if isinstance(op, top.Pool):
        x = _unfolded(_image(context, op), op)
        return Window(x, None, epilogue, op.combine, op.dtype), "window"
    assert isinstance(op, top.Convolution)
    if (shape := context.conv_method(op).shape) is None:
        return _depthwise(context, op, epilogue), f"{kind_of(op)}depthwise"
    return _conv_product(context, op, epilogue, shape), gemm_name(context, op)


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
