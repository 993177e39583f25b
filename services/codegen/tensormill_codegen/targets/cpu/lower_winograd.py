"""This module lowers a convolution by Winograd's method."""

import math
from dataclasses import replace

from tensormill.ir import sizes, top
from tensormill.ir.value import Value
from tensormill.tensors import BOOL, F32, ceil_div
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.targets.cpu import conv_methods
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.exactness import by_output, channel_shares
from tensormill_codegen.targets.cpu.kernels import winograd
from tensormill_codegen.targets.cpu.kernels.base import ENOUGH_TASKS, plane_pitch
from tensormill_codegen.targets.cpu.kernels.cook_toom import Scheme
from tensormill_codegen.targets.cpu.kernels.dots import PAIRS, Dot
from tensormill_codegen.targets.cpu.kernels.gemm import Gemm
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.targets.cpu.kernels.uneven_tiles import RepairTiles, SpreadCheck
from tensormill_codegen.views import View

_FEWEST_TASKS = 3


def convolve(
    context: CpuContext,
    op: top.Convolution,
    image: View,
    epilogue: Epilogue,
    scheme: Scheme,
    shape: TileShape,
) -> None:
    """Add a convolution's steps.

    The image and the epilogue have batch, height, width and channels.
    """
    # A stride may leave a last line or column that no window reads.
    spans = (ceil_div(size, scheme.m) * scheme.step + scheme.overlap for size in op.shape[2:])
    image = image.window((0,) * 4, (image.shape[0], *spans, image.shape[3]))
    # On integers it is exact, and needs no check.
    dot, check = (
        (None, _check(context, op, scheme.m)) if isinstance(op, top.Conv) else (PAIRS, None)
    )
    if conv_methods.uses_taps(op, scheme, context.cpu):
        weights = _taps(context, op, shape)
    else:
        key = op.weight, scheme, shape.width
        weights = context.once(key, lambda: _transformed(context, op, scheme, shape, dot))
    fused = winograd.FusedWinograd(image, weights, epilogue, scheme, shape, dot, check)
    is_apart = True
    if conv_methods.is_fused(op, scheme):
        # Apart, the steps give the same bits and have more tasks. A small image has few either way.
        tasks = conv_methods.typical_tiles(op, scheme) // winograd.TILES_IN_A_TASK
        is_apart = tasks >= _FEWEST_TASKS and 2 * tasks < ENOUGH_TASKS
        for _ in context.when(sizes.negation(is_apart)):
            context.run(fused, op)
    for _ in context.when(is_apart):
        _apart(context, op, fused)
    if check:
        context.run(
            RepairTiles(image, _taps(context, op, shape), check.marks, epilogue, scheme), op
        )


def _check(context: CpuContext, op: top.Conv, m: int) -> SpreadCheck:
    batch, _, height, width = op.shape
    marks = View.dense(BOOL, (batch, ceil_div(height, m), ceil_div(width, m)))
    bottom, right = (before + size - 1 for before, size in zip(op.before, op.x.shape[2:]))
    gains = context.once((op.weight, SpreadCheck), lambda: context.view(_gains(op)))
    return SpreadCheck(gains, marks, (bottom, right))


def _gains(op: top.Conv) -> Value:
    """Return each input channel's share of the weights' energy, averaged over the outputs."""
    return top.constant(channel_shares(by_output(op, op.weight)).mean(0), F32)


def _taps(context: CpuContext, op: top.Convolution, shape: TileShape) -> View:
    taps = context.view(op.weight).axes((1, 2, 3, 0))
    return context.pack(op.weight, taps, 0, replace(shape, vectors=1))


def _apart(context: CpuContext, op: top.Convolution, fused: winograd.FusedWinograd) -> None:
    """Add the three steps of that kernel as separate ones, band by band."""
    image, epilogue, scheme, dot = fused.image, fused.epilogue, fused.scheme, fused.dot
    m, weights, check = scheme.m, fused.weights, fused.check
    uses_taps = conv_methods.uses_taps(op, scheme, context.cpu)
    batch, height, width, outputs = epilogue.out.shape
    down, (images, lines) = ceil_div(height, m), conv_methods.band(op, scheme)

    at_once = conv_methods.typical_tiles(op, scheme) if uses_taps else 1

    def planes(tiles: int, length: int) -> View:
        count = scheme.planes
        if uses_taps:  # each tile's cells together, so that their distances are constants
            shape = ceil_div(tiles, at_once) * at_once, count, plane_pitch(length, op.dtype)
            return (
                View.dense(op.dtype, shape)
                .window((0, 0, 0), (tiles, count, length))
                .axes((1, 0, 2))
            )
        pitch = plane_pitch(tiles * length, op.dtype)
        return View.dense(op.dtype, (count, pitch)).split(1, tiles, length)

    for n in context.repeat(batch, images):
        for line in context.repeat(down, lines):
            count = 1 if images == 1 else sizes.smaller(images, batch - n)
            rows, top_row = sizes.smaller(lines, down - line), line * m
            tiles = count * rows * ceil_div(width, m)
            left = planes(tiles, image.shape[-1] // (dot.count if dot else 1))
            result = planes(tiles, outputs)
            first, span = line * scheme.step, rows * scheme.step + scheme.overlap
            band = image.narrow(0, n, count).narrow(1, first, span)
            extent = (count, sizes.smaller(rows * m, height - top_row), width, outputs)
            part = epilogue.with_views(
                [view.window((n, top_row, 0, 0), extent) for view in epilogue.views]
            )
            own = check and SpreadCheck(
                check.gains,
                check.marks.narrow(0, n, count).narrow(1, line, rows),
                (sizes.smaller(check.last[0] - first, span - 1), check.last[1]),
            )
            context.run(winograd.TransformInput(band, left, scheme, dot, own), op)
            if uses_taps:
                context.run(winograd.ProductOfTaps(left, weights, result, scheme, at_once), op)
            else:
                context.run(
                    Gemm(
                        left, weights, Epilogue.plain(result), 1, fused.shape, dot, has_planes=True
                    ),
                    op,
                )
            context.run(winograd.TransformOutput(result, part, scheme), op)


def _transformed(
    context: CpuContext, op: top.Convolution, scheme: Scheme, shape: TileShape, dot: Dot | None
) -> View:
    weight = context.weight_words(op.weight, 1, dot) if dot else context.view(op.weight)
    taps = context.pack(op.weight, weight.axes((2, 3, 1, 0)), 2, shape)
    planes = View.dense(op.dtype, (scheme.planes, *taps.shape[2:]))
    dtype = dot.right if dot else op.dtype
    length = math.prod(taps.shape[2:]) * op.dtype.itemsize // dtype.itemsize
    source, out = (
        View(view.buffer, dtype, (count, length), (length, 1))
        for view, count in ((taps, scheme.window**2), (planes, planes.shape[0]))
    )
    context.run(winograd.TransformWeights(source, out, scheme), op.weight)
    return planes
