"""Resize and Upsample become a weighted sum of a few gathered elements along each axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tensormill.ir import top
from tensormill.ir.decompose import is_always
from tensormill.ir.sizes import is_open
from tensormill.ir.value import TensorType, Value, require
from tensormill.tensors import F32, F64, I64
from tensormill_frontend.formulas import cubic_far, cubic_near, take_along
from tensormill_frontend.node import Node, converts
from tensormill_frontend.refusing import axes_of, unless

_TRANSFORMS = (
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
# A coordinate this near a whole or half number is on it, but for the scale's rounding.
_TIE = 1e-6
# A scale with no larger divisor gives the same size in whole numbers as in float32.
_EXACT_DIVISOR = 16


@dataclass(frozen=True)
class Stretch:
    """A stretch says what happens to one axis. The numbers are float64 scalars."""

    axis: int
    size: int
    scale: Value
    region: tuple[Value, Value] | None = None


def _real(size: int) -> Value:
    return top.cast(top.of_sizes([size], ()), F64)


@converts("Upsample", "Resize")
def resize_by_scales(node: Node, x: Value, scales: Value | None = None) -> Value:
    factors = scales or top.constant(node["scales"], F32)
    return _resize(node, x, _by_scales(node, x, range(x.rank), factors))


@converts("Resize", since=11)
def resize(
    node: Node,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    shape: Value | None = None,
) -> Value:
    axes = axes_of(node["axes"] or range(x.rank), x.rank)
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if shape is not None and shape.size:
        stretches = [
            Stretch(axis, size, _real(1) if size == x.shape[axis] else _real(size) / x.shape[axis])
            for axis, size in zip(axes, node.ints(shape, "sizes"), strict=True)
        ]
        if policy != "stretch":
            scale = reduce(
                top.Min if policy == "not_larger" else top.Max, (s.scale for s in stretches)
            )
            stretches = [
                Stretch(axis, node.integer(top.Floor(scale * x.shape[axis] + 0.5), "size"), scale)
                for axis in axes
            ]
    else:
        require(scales is not None and scales.size, "it has neither scales nor sizes")
        assert scales is not None
        stretches = _by_scales(node, x, axes, scales)
    if node["coordinate_transformation_mode"] == "tf_crop_and_resize" and roi and roi.size:
        ends = [top.pick(top.cast(roi, F64), 0, n) for n in range(2 * len(axes))]
        regions = zip(ends, ends[len(axes) :])
        stretches = [replace(s, region=region) for s, region in zip(stretches, regions)]
    return _resize(node, x, stretches)


def _by_scales(node: Node, x: Value, axes: Sequence[int], scales: Value) -> list[Stretch]:
    known, stretches = node.contents.constant(scales), []
    is_valid = scales.shape == (len(axes),) and (known is None or (known > 0).all())
    require(is_valid, f"its scales are {scales.type if known is None else known.tolist()}")
    for number, axis in enumerate(axes):
        scale = node.folded(top.pick(top.cast(scales, F32), 0, number))
        above, below = (0, math.inf) if known is None else float(known[number]).as_integer_ratio()
        if is_open(x.shape[axis]) and below <= _EXACT_DIVISOR:
            size = x.shape[axis] * above // int(below)
        else:
            size = node.integer(scale * x.shape[axis], "size")
        stretches.append(Stretch(axis, size, top.cast(scale, F64)))
    return stretches


def _resize(node: Node, x: Value, stretches: list[Stretch]) -> Value:
    node.ignore(
        "nearest_mode", "cubic_coeff_a", "exclude_outside", "extrapolation_value", "antialias"
    )
    mode = node.choice("mode", "nearest", "linear", "bilinear", "cubic")
    transform = node.choice("coordinate_transformation_mode", *_TRANSFORMS)
    unless(mode == "nearest" or x.dtype.kind == "f", "interpolating integers")
    outside: Value | None = None
    for stretch in stretches:
        axis, length = stretch.axis, x.shape[stretch.axis]
        numbers = [node.contents.constant(n) for n in (stretch.scale, *(stretch.region or ()))]
        if stretch.size == length and numbers in ([1], [1, 0, 1]):
            continue
        TensorType(x.dtype, top.replaced(x.shape, axis, stretch.size))  # refuses a huge result
        where = node.folded(_coordinates(transform, length, stretch))
        lined_up = (stretch.size, *[1] * (x.rank - axis - 1))
        if transform == "tf_crop_and_resize":
            beyond = node.folded(top.reshape((where < 0) | (where > length - 1), lined_up))
            outside = beyond if outside is None else outside | beyond
        if mode == "nearest":
            x = _take(node, x, _nearest(node, where, stretch.scale), axis)
            continue
        cells, weights = map(
            node.folded, _taps(node, mode == "cubic", where, length, stretch.scale)
        )
        terms = []
        for tap in range(cells.shape[1]):
            weight = node.folded(
                top.reshape(top.cast(top.pick(weights, 1, tap), x.dtype), lined_up)
            )
            if not (weight.size and is_always(weight, 0)):
                terms.append(_take(node, x, top.pick(cells, 1, tap), axis) * weight)
        x = sum(terms[1:], terms[0])
    return x if outside is None else top.where(outside, x.lift(node["extrapolation_value"]), x)


def _take(node: Node, x: Value, cells: Value, axis: int) -> Value:
    positions = top.clip(top.cast(cells, I64), 0, x.shape[axis] - 1)
    return top.Gather(x, node.folded(positions), axis)


def _coordinates(transform: str, length: int, stretch: Stretch) -> Value:
    """Return where in the input each element of the result lies."""
    size, scale = _real(stretch.size), stretch.scale
    at = top.cast(top.iota(stretch.size), F64)
    centred, steps = (at + 0.5) / scale - 0.5, top.maximum(size - 1, 1)
    match transform:
        case "asymmetric":
            return at / scale
        case "tf_half_pixel_for_nn":
            return centred + 0.5
        case "half_pixel_symmetric":
            return centred + (_real(length) - size / scale) / 2
        case "align_corners":
            return at * (length - 1) / steps
        case "tf_crop_and_resize":
            start, end = stretch.region or (_real(0), _real(1))
            return (start + top.where(size > 1, at / steps, 0.5) * (end - start)) * (length - 1)
        case "pytorch_half_pixel":
            return top.where(size > 1, centred, at)
    return centred


def _nearest(node: Node, where: Value, scale: Value) -> Value:
    rules = "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
    rule = node.choice("nearest_mode", "", *rules)
    half, slack = 0.5 * rule.startswith("round"), top.maximum(top.Abs(where) / 8, 1) * _TIE
    down, up = top.Floor(where + half + slack), top.Ceil(where - half - slack)
    if not rule:  # in opset 10, ONNX Runtime rounds by the direction of the change
        return top.where(scale < 1, up, down)
    return down if rule in ("floor", "round_prefer_ceil") else up


def _taps(node: Node, cubic: bool, where: Value, length: int, scale: Value) -> tuple[Value, Value]:
    """Return for each element of the result the cells that it reads, and their weights."""
    widening = 1 / min(float(node.array(scale, "scale")), 1) if node["antialias"] else 1
    reach = math.ceil((2 if cubic else 1) * widening)
    unless(reach <= 1024, "antialiasing over more than 2048 elements")
    where = top.reshape(where, (where.size, 1))
    cells = top.Floor(where) + top.constant(range(1 - reach, reach + 1), F64)
    d = top.Abs(cells - where) / widening
    weights = top.maximum(1 - d, 0)
    if cubic:
        a = node["cubic_coeff_a"]
        weights = top.where(d <= 1, cubic_near(d, a), top.where(d < 2, cubic_far(d, a), 0))
    if node["exclude_outside"]:
        weights = top.where((cells >= 0) & (cells < length), weights, 0)
    if node["antialias"]:  # windows differ in length, and a cell beyond one must not be read
        heaviest = take_along(cells, top.TopK(top.Abs(weights), 1, True), 1)
        cells = top.where(top.equal(weights, 0), heaviest, cells)
    totals = top.reduce(weights, [1])
    return cells, weights / top.where(top.equal(totals, 0), totals.lift(1), totals)
