"""This module converts convolution and pooling."""

import math
from dataclasses import replace

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.value import TensorType, Value, require
from tensormill.tensors import I64, Array, Ints
from tensormill_frontend.node import Node, converts
from tensormill_frontend.operators.normalization import per_channel
from tensormill_frontend.refusing import unless
from tensormill_frontend.windowing import Axis, cell_counts, transposed_convolution, window_fields

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _auto_pad(node: Node) -> str:
    return node.choice("auto_pad", *_AUTO_PADS) if node["auto_pad"] else "NOTSET"


def _declared_axes(node: Node, x: Value, window: Ints) -> list[Axis]:
    rank = x.rank - 2
    pads = node["pads"] if node["pads"] and _auto_pad(node) == "NOTSET" else (0,) * 2 * rank
    settings = [window, node["strides"] or (1,) * rank, node["dilations"] or (1,) * rank]
    fits = all(len(setting) == rank and min(setting) > 0 for setting in settings)
    require(fits and len(pads) == 2 * rank, f"its window does not fit an input of rank {x.rank}")
    return [Axis(*fields) for fields in zip(x.shape[2:], *settings, pads, pads[rank:])]


def window_axes(node: Node, x: Value, window: Ints) -> list[Axis]:
    axes, auto_pad = _declared_axes(node, x, window), _auto_pad(node)
    if not auto_pad.startswith("SAME"):
        return axes
    return [axis.padded_to_fit(auto_pad == "SAME_UPPER") for axis in axes]


def _window_of(node: Node, weight: Value) -> Ints:
    window = weight.shape[2:]
    require((node["kernel_shape"] or window) == window, "kernel_shape differs from its weights")
    return window


@converts("Conv")
def conv(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    axes = window_axes(node, x, _window_of(node, weight))
    result = top.Conv(*window_fields(x, axes), weight, node["group"])
    return result if bias is None else result + per_channel(bias, result)


@converts("ConvTranspose")
def conv_transpose(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    axes = _declared_axes(node, x, _window_of(node, weight))
    result = transposed_convolution(x, weight, node["group"], axes, _transposed_extents(node, axes))
    return result if bias is None else result + per_channel(bias, result)


def _transposed_extents(node: Node, axes: list[Axis]) -> list[tuple[int, int]]:
    """Return for each axis where the result starts within the full one, and its size."""
    auto_pad, extra = _auto_pad(node), node["output_padding"] or (0,) * len(axes)
    wanted = (node["output_shape"] or ())[-len(axes) :]
    if not wanted and auto_pad.startswith("SAME"):
        wanted = [axis.size * axis.stride for axis in axes]
    extents = []
    for index, axis in enumerate(axes):
        full = (axis.size - 1) * axis.stride + axis.span + extra[index]
        if wanted:
            spare = sizes.larger(full - wanted[index], 0)
            extents.append((axis.padded_by(spare, auto_pad == "SAME_UPPER").before, wanted[index]))
        else:
            extents.append((axis.before, full - axis.before - axis.after))
    return extents


def _pool(node: Node, x: Value, combine: str) -> tuple[Value, list[Axis]]:
    """Return the pooled tensor, and its axes without the overhang that `ceil_mode` adds."""
    axes = window_axes(node, x, node["kernel_shape"])
    reaching = axes
    if node["ceil_mode"] and _auto_pad(node) in ("NOTSET", "VALID"):
        reaching = [_with_overhang(axis) for axis in axes]
    fields = window_fields(x, reaching, top.identity(combine, x.dtype))
    return top.Pool(*fields, node["kernel_shape"], combine), axes


def _with_overhang(axis: Axis) -> Axis:
    count = replace(axis, after=axis.after + axis.stride - 1).count
    # A window may not start in the padding at the end.
    count -= sizes.indicator((count - 1) * axis.stride >= axis.before + axis.size)
    reach = (count - 1) * axis.stride + axis.span - axis.before - axis.size
    return replace(axis, after=sizes.larger(reach, 0))


def _cells(axes: list[Axis], counts: Ints) -> tuple[Array, Array]:
    """Return each window cell's row-major position at each place, and whether it is inside."""
    TensorType(I64, (math.prod(axis.window for axis in axes), *counts))  # refuses a huge table
    flat, inside, rank = np.zeros((), I64), np.ones((), bool), len(axes)
    for index, (axis, count) in enumerate(zip(axes, counts)):
        cell, place = np.ogrid[: axis.window, :count]
        shape = [1] * 2 * rank
        shape[index], shape[rank + index] = axis.window, count
        at = (cell * axis.dilation + place * axis.stride - axis.before).reshape(shape)
        flat, inside = flat * axis.size + at, inside & (at >= 0) & (at < axis.size)
    return flat.reshape(-1, math.prod(counts)), inside.reshape(-1, math.prod(counts))


@converts("MaxPool")
def max_pool(node: Node, x: Value) -> Value | tuple[Value, Value]:
    result, axes = _pool(node, x, "max")
    by_columns = node["storage_order"]
    if not node.wants(1):
        return result
    planes, extents = math.prod(x.shape[:2]), tuple(map(int, x.shape[2:]))
    flat, inside = _cells(axes, result.shape[2:])
    # A cell in the padding repeats one that is inside, and so changes nothing.
    flat = np.where(inside, flat, np.take_along_axis(flat, inside.argmax(0)[None], 0)).T
    flat = flat.clip(0, math.prod(extents) - 1)
    windows = top.Gather(top.reshape(x, (planes, math.prod(extents))), top.constant(flat, I64), 1)
    if by_columns:
        flat = np.ravel_multi_index(np.unravel_index(flat, extents), extents, order="F")
    best = top.TopK(windows, 1, True) + top.iota(len(flat), 0, 2) * flat.shape[1]
    found = top.Gather(top.constant(flat.ravel(), I64), best, 0)
    return result, top.reshape(found + top.iota(planes, 0, 3) * math.prod(extents), result.shape)


@converts("MaxUnpool")
def max_unpool(node: Node, x: Value, indices: Value, shape: Value | None = None) -> Value:
    axes = _declared_axes(node, x, node["kernel_shape"])
    extents = ((a.size - 1) * a.stride + a.window - a.before - a.after for a in axes)
    whole = (*x.shape[:2], *extents)
    # ONNX's own tests and ONNX Runtime disagree on what the indices then count.
    unless(shape is None or node.ints(shape, "shape") == whole, "an output_shape that is larger")
    flat, values = top.reshape(indices, (x.size,)), top.reshape(x, (x.size, 1))
    empty = top.full((math.prod(whole), 1), 0, x.dtype)
    return top.reshape(top.Scatter(empty, flat, values, "replace"), whole)


@converts("Col2Im")
def columns_to_image(node: Node, x: Value, image: Value, block: Value) -> Value:
    extents, window = (tuple(node.array(n, "shape").tolist()) for n in (image, block))
    axes = _declared_axes(node, top.full((1, 1, *extents), 0, x.dtype), window)
    flat, inside = _cells(axes, tuple(axis.count for axis in axes))
    (batch, depth, places), pixels = x.shape, math.prod(extents)
    fits = sizes.same(depth % len(flat), 0) & sizes.same(places, flat.shape[1])
    require(fits, "its columns do not fit its image")
    planes = batch * (depth // len(flat))
    rows = top.constant(np.where(inside, flat, pixels).ravel(), I64)  # the padding has a spare row
    updates = top.move_axis(top.reshape(x, (planes, flat.size)), 0, 1)
    total = top.Scatter(top.full((pixels + 1, planes), 0, x.dtype), rows, updates, "add")
    planar = top.move_axis(top.narrow(total, 0, 0, pixels), 0, 1)
    return top.reshape(planar, (batch, depth // len(flat), *extents))


@converts("AveragePool")
def average_pool(node: Node, x: Value) -> Value:
    total, axes = _pool(node, x, "add")
    with_pads = node["count_include_pad"]
    for count, axis in zip(total.shape[2:], axes):
        last = (count - 1) * axis.stride - axis.before + axis.span - 1
        # ONNX's own tests count those cells, and ONNX Runtime does not.
        is_disputed = with_pads and axis.dilation > 1 and last >= axis.size + axis.after
        unless(
            not is_disputed, "count_include_pad with a dilated window that ceil_mode lets overhang"
        )
    return total / node.folded(cell_counts(total, axes, with_pads))


@converts("LpPool", "GlobalLpPool")
def lp_pool(node: Node, x: Value) -> Value:
    powers = top.Pow(top.Abs(x), x.lift(node["p"]))
    everywhere = node.op == "GlobalLpPool"
    total = top.reduce(powers, range(2, x.rank)) if everywhere else _pool(node, powers, "add")[0]
    return top.Pow(total, x.lift(1 / node["p"]))


converts("GlobalAveragePool")(lambda node, x: top.mean(x, range(2, x.rank)))
converts("GlobalMaxPool")(lambda node, x: top.reduce(x, range(2, x.rank), "max"))
