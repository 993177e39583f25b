"""This module converts the operators that read an image at places that the data gives."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

from tensormill.ir import top
from tensormill.ir.value import Value, require
from tensormill.tensors import F32, I32, I64, ceil_div
from tensormill_frontend.formulas import cubic_far, cubic_near
from tensormill_frontend.node import Node, converts
from tensormill_frontend.operators.normalization import per_channel
from tensormill_frontend.operators.windows import window_axes
from tensormill_frontend.refusing import unless

# Along one axis: a whole coordinate, still as a float, and its weight.
Tap = tuple[Value, Value]
_CUBIC = -0.75


def _linear_taps(at: Value) -> list[Tap]:
    low = top.Floor(at)
    return [(low, low + 1 - at), (low + 1, at - low)]


def _cubic_taps(at: Value) -> list[Tap]:
    near, far = partial(cubic_near, a=_CUBIC), partial(cubic_far, a=_CUBIC)
    low = top.Floor(at)
    weights = far(at - low + 1), near(at - low), near(low + 1 - at), far(low + 2 - at)
    return [(low + (step - 1), weight) for step, weight in enumerate(weights)]


def _terms(x: Value, images: Value, taps: Sequence[Sequence[Tap]]) -> list[Value]:
    """Return each weighted corner, with the channels last. A corner outside the image is zero."""
    channels, sizes = x.shape[1], x.shape[2:]
    require(x.size, "its image is empty")
    pixels = top.reshape(top.move_axis(x, 1, -1), (x.shape[0] * math.prod(sizes), channels))
    terms = []
    for corner in itertools.product(*taps):
        row, weight, inside = images, x.lift(1), None
        for (at, share), size in zip(corner, sizes):
            fits = (at >= 0) & (at <= size - 1)
            row, weight = row * size + top.cast(top.where(fits, at, 0), I64), weight * share
            inside = fits if inside is None else inside & fits
        assert inside is not None
        inside, weight = (top.reshape(factor, (*factor.shape, 1)) for factor in (inside, weight))
        terms.append(top.where(inside, top.Gather(pixels, row, 0) * weight, 0))
    return terms


def _sample(x: Value, images: Value, taps: Sequence[Sequence[Tap]]) -> Value:
    first, *others = _terms(x, images, taps)
    return sum(others, first)


def _reflected(at: Value, low: float, length: int) -> Value:
    span = at.lift(length)
    folded = low + span - top.Abs(top.Rem(top.Abs(at - low), 2 * span) - span)
    return top.where(span > 0, folded, 0)


@converts("GridSample")
def grid_sample(node: Node, x: Value, grid: Value) -> Value:
    mode = node.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic")
    padding, corners = (
        node.choice("padding_mode", "zeros", "border", "reflection"),
        node["align_corners"],
    )
    grid = top.expect(grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2))
    fits = grid.rank == x.rank > 2 and (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.rank - 2)
    require(fits, "its grid does not fit its image")
    unless(x.dtype.kind == "f", f"sampling {x.dtype}")

    def brought_in(at: Value, size: int) -> Value:
        if padding == "reflection":
            at = _reflected(at, *((0, size - 1) if corners else (-0.5, size)))
        return at if padding == "zeros" else top.clip(at, 0, size - 1)

    taps = []
    for axis, size in enumerate(x.shape[2:]):
        unit = top.cast(top.pick(grid, -1, x.rank - 3 - axis), x.dtype) + 1
        at = unit / 2 * (size - 1) if corners else (unit * size - 1) / 2
        found: list[Tap]
        if mode == "nearest":
            found = [(top.Round(at), top.full(at.shape, 1, x.dtype))]
        else:
            found = _cubic_taps(at) if "cubic" in mode else _linear_taps(brought_in(at, size))
        taps.append([(brought_in(cell, size), weight) for cell, weight in found])
    return top.move_axis(_sample(x, top.iota(x.shape[0], 0, x.rank - 1), taps), -1, 1)


def _roi_taps(at: Value, size: int) -> list[Tap]:
    """Return the cells that samples read, and their weights.

    A sample up to one pixel outside the image takes the edge, and one beyond that is zero.
    """
    near = (at >= -1) & (at <= size)
    taps = _linear_taps(top.clip(top.where(near, at, 0), 0, size - 1))
    return [(top.where(near, top.minimum(cell, size - 1), -1), weight) for cell, weight in taps]


@converts("RoiAlign")
def roi_align(node: Node, x: Value, rois: Value, images: Value) -> Value:
    count, is_max = images.size, node.choice("mode", "avg", "max") == "max"
    rois = top.expect(rois, (count, 4))
    require(x.rank == 4 and rois.shape == (count, 4), "its regions do not fit")
    shifted = node.choice("coordinate_transformation_mode", "output_half_pixel", "half_pixel")
    is_shifted, ratio = shifted == "half_pixel", node["sampling_ratio"]
    unless(ratio > 0 or not is_max, "the maximum over a sampling_ratio of 0")
    images = top.WrapIndex(top.cast(images, I64), x.shape[0])
    rois = rois * node["spatial_scale"] - 0.5 * is_shifted

    # For each axis, as regions x cells x samples: the taps, and each sample's share of its cell.
    axes = []
    for first, cells, size in zip(
        (1, 0), (node["output_height"], node["output_width"]), x.shape[2:]
    ):
        start, end = (
            top.reshape(top.pick(rois, 1, at), (count, 1, 1)) for at in (first, first + 2)
        )
        width = (end - start if is_shifted else top.maximum(end - start, 1)) / cells
        most = ratio if ratio > 0 else ceil_div(2 * size, cells) + 1
        samples = x.lift(ratio) if ratio > 0 else top.Ceil(width)
        if ratio <= 0 and count:  # there is capacity for a region of twice the image
            samples = top.checked(samples, top.reduce(samples, range(3), "max") <= most)
        cell, sample = (
            top.cast(top.iota(n, axis, 3), x.dtype) for n, axis in ((cells, 1), (most, 2))
        )
        at = start + cell * width + (sample + 0.5) * width / top.maximum(samples, 1)
        axes.append((_roi_taps(at, size), top.where(sample < samples, 1 / samples, 0)))
    if ratio <= 0:
        return _roi_products(x, images, axes)

    def spread(taps: list[Tap], shape: tuple[int, ...]) -> list[Tap]:
        return [(top.reshape(cell, shape), top.reshape(weight, shape)) for cell, weight in taps]

    (down, _), (across, _) = axes
    rows, columns = down[0][0].shape[1], across[0][0].shape[1]
    taps = spread(down, (count, rows, ratio, 1, 1)), spread(across, (count, 1, 1, columns, ratio))
    total, *others = _terms(x, top.reshape(images, (count, 1, 1, 1, 1)), taps)
    for term in others:
        total = top.Max(total, term) if is_max else total + term
    total = top.reduce(total, (2, 4), "max") if is_max else top.mean(total, (2, 4))
    return top.move_axis(top.reshape(total, (count, rows, columns, x.shape[1])), -1, 1)


def _roi_products(x: Value, images: Value, axes: list[tuple[list[Tap], Value]]) -> Value:
    """Average the regions by one product for each axis, as each has its own sample count."""
    batch, channels, height, width = x.shape
    first_rows = top.cast(top.reshape(images, (images.size, 1, 1)), F32) * height

    def matrix(taps: list[Tap], shares: Value, size: int, offset: Value) -> Value:
        total = x.lift(0)
        for cell, weight in taps:
            cell = top.where(cell >= 0, cell + top.cast(offset, x.dtype), -1)
            cell, weight = (top.reshape(term, (*cell.shape, 1)) for term in (cell, weight * shares))
            total = total + top.where(top.Equal(cell, top.cast(top.iota(size), x.dtype)), weight, 0)
        return top.reshape(top.reduce(total, [2]), (*total.shape[:2], size))

    down, across = matrix(*axes[0], batch * height, first_rows), matrix(*axes[1], width, x.lift(0))
    count, rows, _ = down.shape
    image = top.reshape(top.move_axis(x, 1, -1), (batch * height, width, channels))
    # The products multiply every pixel by something, so what is not finite goes around them.
    finite = top.where(top.Abs(image) < math.inf, image, 0)
    lines = top.reshape(finite, (batch * height, width * channels))
    bands = top.reshape(top.Matmul(down, lines), (count, rows, width, channels))
    result: Value = top.Matmul(top.reshape(across, (count, 1, *across.shape[1:])), bands)
    for infinity, is_short in (math.inf, image < math.inf), (-math.inf, image > -math.inf):
        is_read = _counts_within(~is_short, down, across) > 0
        result = result + top.where(is_read, result.lift(infinity), 0)  # a NaN gets both
    return top.move_axis(result, -1, 1)


def _counts_within(marked: Value, down: Value, across: Value) -> Value:
    """Count the marked pixels in the box that each cell reads, from a table of running sums."""
    table = top.cast(marked, I32)
    for axis in 0, 1:
        table = top.move_axis(top.Scan(top.move_axis(table, axis, -1), "add"), -1, axis)
    table = top.pad(table, (1, 1, 0), (0, 0, 0))
    pitch, rows = table.shape[1], top.reshape(table, (math.prod(table.shape[:2]), table.shape[2]))

    def ends(weights: Value, shape: tuple[int, ...]) -> list[Value]:
        is_read, places = weights > 0, top.iota(weights.shape[2])
        stop = top.reduce(top.where(is_read, places + 1, 0), [2], "max")
        start = top.reduce(top.where(is_read, places, stop), [2], "min")
        return [top.reshape(edge, shape) for edge in (start, stop)]

    ys, xs = ends(down, (*down.shape[:2], 1)), ends(across, (across.shape[0], 1, across.shape[1]))
    a, b, c, d = (top.Gather(rows, y * pitch + x, 0) for y in ys for x in xs)
    return a - b - c + d


@converts("DeformConv")
def deform_conv(
    node: Node,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
) -> Value:
    window, groups, parts = weight.shape[2:], node["group"], node["offset_group"]
    require((node["kernel_shape"] or window) == window, "kernel_shape differs from its weights")
    x = top.expect(x, (offsets.shape[0], weight.shape[1] * groups, *x.shape[2:]))
    axes, (batch, channels), cells = window_axes(node, x, window), x.shape[:2], math.prod(window)
    places, rank = tuple(axis.count for axis in axes), len(axes)
    offsets = top.expect(offsets, (batch, parts * cells * rank, *places))
    require(offsets.shape == (batch, parts * cells * rank, *places), "its offsets do not fit")
    # Each offset group is sampled as an image of its own.
    images = top.reshape(x, (batch * parts, channels // parts, *x.shape[2:]))
    offsets = top.reshape(offsets, (batch * parts, *window, rank, *places))
    taps = []
    for index, axis in enumerate(axes):
        in_window = top.iota(axis.window, 1 + index, 1 + 2 * rank) * axis.dilation
        start = top.iota(axis.count, 1 + rank + index, 1 + 2 * rank) * axis.stride - axis.before
        at = top.cast(start + in_window, x.dtype) + top.pick(offsets, 1 + rank, index)
        taps.append(_linear_taps(at))
    columns = _sample(images, top.iota(batch * parts, 0, 1 + 2 * rank), taps)
    if mask is not None:
        columns = columns * top.reshape(mask, (*columns.shape[:-1], 1))
    depth = channels // groups * cells
    columns = top.reshape(top.move_axis(columns, -1, 1), (batch, groups, depth, math.prod(places)))
    filters = top.reshape(weight, (groups, weight.shape[0] // groups, depth))
    result = top.reshape(top.Matmul(filters, columns), (batch, weight.shape[0], *places))
    return result if bias is None else result + per_channel(bias, result)
