"""This module converts convolution and pooling."""

import math
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.value import TensorType, Value, require
from tensormill.tensors import I64, Array, Ints
from tensormill_frontend.node import Node, converts, unless
from tensormill_frontend.operators.normalization import per_channel

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Axis:
    """This says how a window moves along one spatial axis."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        return (self.before + self.size + self.after - self.span) // self.stride + 1

    def padded_by(self, total: int, auto_pad: str) -> "Axis":
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return replace(self, before=before, after=total - before)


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
    needs = [(sizes.ceil_div(a.size, a.stride) - 1) * a.stride + a.span - a.size for a in axes]
    return [axis.padded_by(sizes.larger(need, 0), auto_pad) for axis, need in zip(axes, needs)]


def _settings(axes: list[Axis]) -> tuple[Ints, Ints, Ints, Ints]:
    strides, dilations, before, after = zip(
        *((a.stride, a.dilation, a.before, a.after) for a in axes)
    )
    return strides, dilations, before, after


def _padded(x: Value, axes: list[Axis], fill: float = 0) -> tuple[Value, Ints, Ints, Ints, Ints]:
    """Return a window op's first fields. Pads that depend on open sizes are an op of their own."""
    strides, dilations, before, after = _settings(axes)
    if sizes.is_open(*before, *after):
        x = top.pad(x, (0, 0, *before), (0, 0, *after), fill)
        before = after = (0,) * len(axes)
    return x, strides, dilations, before, after


def _window_of(node: Node, weight: Value) -> Ints:
    window = weight.shape[2:]
    require((node["kernel_shape"] or window) == window, "kernel_shape differs from its weights")
    return window


@converts("Conv")
def conv(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    axes = window_axes(node, x, _window_of(node, weight))
    result = top.Conv(*_padded(x, axes), weight, node["group"])
    return result if bias is None else result + per_channel(bias, result)


@dataclass(frozen=True)
class _Phases:
    """These are neighbouring phases of a transposed convolution's stride that read the same inputs.

    Phase `p` makes the outputs at `q * stride + p`. Tap `k` adds to it if `k * dilation` leaves
    that remainder, from the input `k * dilation // stride` before `q`.
    """

    axis: Axis
    # For each phase, its taps from the last to the first, which is the order of their inputs.
    taps: list[list[int]]

    @classmethod
    def along(cls, axis: Axis) -> list["_Phases"]:
        taps: list[list[int]] = [[] for _ in range(axis.stride)]
        for tap in reversed(range(axis.window)):
            taps[tap * axis.dilation % axis.stride].append(tap)
        runs = groupby(taps, lambda own: [tap * axis.dilation // axis.stride for tap in own])
        return [cls(axis, list(run)) for _, run in runs]

    @property
    def cells(self) -> int:
        """Return how many outputs each phase has."""
        return self.axis.size + (self.axis.span - 1) // self.axis.stride

    def as_window(self) -> Axis:
        axis, own = self.axis, self.taps[0]
        farthest, nearest = (tap * axis.dilation // axis.stride for tap in (own[0], own[-1]))
        step = axis.dilation // math.gcd(axis.dilation, axis.stride)
        return Axis(axis.size, len(own), 1, step, farthest, self.cells - axis.size - nearest)


@converts("ConvTranspose")
def conv_transpose(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    """Compute the phases of the stride as channels of plain convolutions, and interleave them.

    Phases with different numbers of taps have convolutions of their own. Filling them up with zero
    weights would spread a NaN beyond its window.
    """
    axes, groups = _declared_axes(node, x, _window_of(node, weight)), node["group"]
    outputs = weight.shape[1] * groups
    TensorType(x.dtype, tuple(axis.stride for axis in axes))  # refuses a huge stride
    runs = [_Phases.along(axis) for axis in axes]

    def joined(chosen: list[_Phases]) -> Value:
        if len(chosen) == len(axes):
            return _convolve_phases(x, weight, groups, chosen)
        parts = [joined([*chosen, run]) for run in runs[len(chosen)]]
        return top.concat(parts, 2 + 2 * len(chosen))

    lengths = (axis_runs[0].cells * axis.stride for axis_runs, axis in zip(runs, axes))
    result = top.move_axis(top.reshape(joined([]), (x.shape[0], *lengths, outputs)), -1, 1)
    for index, (before, size) in enumerate(_transposed_extents(node, axes), start=2):
        result = top.pad_axis(result, index, -before, before + size - result.shape[index])
    return result if bias is None else result + per_channel(bias, result)


def _convolve_phases(x: Value, weight: Value, groups: int, phases: list[_Phases]) -> Value:
    """Return batch, then cells and phases for each axis, and then groups and their channels.

    Channels come last, as they do in memory for a convolution's result.
    """
    spatial, counts, channels = len(phases), [len(p.taps) for p in phases], weight.shape[1]
    shape = (x.shape[0], *(n for p in phases for n in (p.cells, len(p.taps))), groups, channels)
    if not all(axis_phases.taps[0] for axis_phases in phases):
        return top.full(shape, 0, x.dtype)
    for index, axis_phases in reversed(list(enumerate(phases, start=2))):
        weight = top.Gather(weight, top.constant(axis_phases.taps, I64), index)
    weight = top.reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
    phase_axes, tap_axes = range(3, weight.rank, 2), range(4, weight.rank, 2)
    weight = top.transpose(weight, (0, *phase_axes, 2, 1, *tap_axes))
    outputs = groups * math.prod(counts) * channels
    weight = top.reshape(weight, (outputs, *weight.shape[-spatial - 1 :]))
    result: Value = top.Conv(x, *_settings([p.as_window() for p in phases]), weight, groups)
    result = top.reshape(result, (x.shape[0], groups, *counts, channels, *result.shape[2:]))
    woven = [i for axis in range(spatial) for i in (3 + spatial + axis, 2 + axis)]
    return top.transpose(result, (0, *woven, 1, 2 + spatial))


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
            extents.append((axis.padded_by(spare, auto_pad).before, wanted[index]))
        else:
            extents.append((axis.before, full - axis.before - axis.after))
    return extents


def _pool(node: Node, x: Value, combine: str) -> tuple[Value, list[Axis]]:
    """Return the pooled tensor, and its axes without the overhang that `ceil_mode` adds."""
    axes = window_axes(node, x, node["kernel_shape"])
    reaching = axes
    if node["ceil_mode"] and _auto_pad(node) in ("NOTSET", "VALID"):
        reaching = [_with_overhang(axis) for axis in axes]
    fields = _padded(x, reaching, top.identity(combine, x.dtype))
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
    divisor, with_pads = x.lift(1), node["count_include_pad"]
    for index, axis in enumerate(axes, start=2):
        starts = top.iota(total.shape[index], 0, 2) * axis.stride - axis.before
        cells = starts + top.iota(axis.window, 1, 2) * axis.dilation
        low, high = (-axis.before, axis.size + axis.after) if with_pads else (0, axis.size)
        last = (total.shape[index] - 1) * axis.stride - axis.before + axis.span - 1
        # ONNX's own tests count those cells, and ONNX Runtime does not.
        is_disputed = with_pads and axis.dilation > 1 and last >= high
        unless(
            not is_disputed, "count_include_pad with a dilated window that ceil_mode lets overhang"
        )
        if sizes.surely((-axis.before >= low) & (last < high)):
            divisor = divisor * axis.window
            continue
        counts = top.reduce(top.cast((cells >= low) & (cells < high), I64), [1])
        counts = top.reshape(counts, (total.shape[index], *[1] * (x.rank - index - 1)))
        divisor = divisor * node.folded(top.cast(counts, x.dtype))
    return total / divisor


@converts("LpPool", "GlobalLpPool")
def lp_pool(node: Node, x: Value) -> Value:
    powers = top.Pow(top.Abs(x), x.lift(node["p"]))
    everywhere = node.op == "GlobalLpPool"
    total = top.reduce(powers, range(2, x.rank)) if everywhere else _pool(node, powers, "add")[0]
    return top.Pow(total, x.lift(1 / node["p"]))


converts("GlobalAveragePool")(lambda node, x: top.mean(x, range(2, x.rank)))
converts("GlobalMaxPool")(lambda node, x: top.reduce(x, range(2, x.rank), "max"))
