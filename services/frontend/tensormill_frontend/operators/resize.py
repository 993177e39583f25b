"""Resize and Upsample become a weighted sum of a few gathered elements along each axis."""

import math
from dataclasses import dataclass

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import TensorType, Value, require
from tensormill.tensors import F32, F64, I64, Array
from tensormill_frontend.node import Node, axes_of, converts, unless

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


@dataclass(frozen=True)
class Stretch:
    """A stretch says what happens to one axis."""

    axis: int
    size: int
    scale: float
    region: tuple[float, float] = (0.0, 1.0)


@converts("Upsample", "Resize")
def resize_by_scales(node: Node, x: Value, scales: Value | None = None) -> Value:
    factors = np.array(node["scales"], F32) if scales is None else node.array(scales, "scales")
    return _resize(node, x, _by_scales(x, range(x.rank), factors))


@converts("Resize", since=11)
def resize(
    node: Node,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
) -> Value:
    axes = axes_of(node["axes"] or range(x.rank), x.rank)
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if sizes is not None and sizes.size:
        wanted = zip(axes, node.ints(sizes, "sizes"), strict=True)
        stretches = [Stretch(axis, size, size / x.shape[axis]) for axis, size in wanted]
        if policy != "stretch":
            scale = (min if policy == "not_larger" else max)(s.scale for s in stretches)
            stretches = [Stretch(a, math.floor(scale * x.shape[a] + 0.5), scale) for a in axes]
    else:
        require(scales is not None and scales.size, "it has neither scales nor sizes")
        assert scales is not None
        stretches = _by_scales(x, axes, node.array(scales, "scales"))
    if node["coordinate_transformation_mode"] == "tf_crop_and_resize" and roi and roi.size:
        regions = node.array(roi, "region").astype(F64).reshape(2, len(axes)).T
        stretches = [Stretch(s.axis, s.size, s.scale, (*r,)) for s, r in zip(stretches, regions)]
    return _resize(node, x, stretches)


def _by_scales(x: Value, axes: range | tuple[int, ...], scales: Array) -> list[Stretch]:
    require(scales.size == len(axes) and (scales > 0).all(), f"its scales are {scales.tolist()}")
    return [
        Stretch(axis, int(scale * np.float32(x.shape[axis])), float(scale))
        for axis, scale in zip(axes, scales.astype(F32).flat)
    ]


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
        if (stretch.size, stretch.scale, stretch.region) == (length, 1, (0, 1)):
            continue
        TensorType(x.dtype, top.replaced(x.shape, axis, stretch.size))  # refuses a huge result
        where = _coordinates(transform, length, stretch)
        lined_up = (-1, *[1] * (x.rank - axis - 1))
        if transform == "tf_crop_and_resize":
            beyond = top.Constant(((where < 0) | (where > length - 1)).reshape(lined_up))
            outside = beyond if outside is None else outside | beyond
        if mode == "nearest":
            x = _take(x, _nearest(node, where, stretch.scale), axis)
            continue
        cells, weights = _taps(node, mode == "cubic", where, length, stretch.scale)
        terms = [
            _take(x, column, axis) * top.constant(weight.reshape(lined_up), x.dtype)
            for column, weight in zip(cells.T, weights.T)
            if weight.any() or not weight.size
        ]
        x = sum(terms[1:], terms[0])
    return x if outside is None else top.where(outside, x.lift(node["extrapolation_value"]), x)


def _take(x: Value, cells: Array, axis: int) -> Value:
    return top.Gather(x, top.constant(cells.clip(0, x.shape[axis] - 1), I64), axis)


def _coordinates(transform: str, length: int, stretch: Stretch) -> Array:
    """Return where in the input each element of the result lies."""
    size, scale = stretch.size, stretch.scale
    at = np.arange(size, dtype=F64)
    centred = (at + 0.5) / scale - 0.5
    match transform:
        case "asymmetric":
            return at / scale
        case "tf_half_pixel_for_nn":
            return centred + 0.5
        case "half_pixel_symmetric":
            return centred + (length - size / scale) / 2
        case "align_corners":
            return at * (length - 1) / max(size - 1, 1)
        case "tf_crop_and_resize":
            start, end = stretch.region
            share = at / (size - 1) if size > 1 else np.full(size, 0.5)
            return (start + share * (end - start)) * (length - 1)
        case "pytorch_half_pixel" if size == 1:
            return at
    return centred


def _nearest(node: Node, where: Array, scale: float) -> Array:
    # Opset 10 has no attribute for it, and ONNX Runtime rounds by the direction of the change.
    older = "ceil" if scale < 1 else "floor"
    rule = node.choice(
        "nearest_mode", older, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
    )
    half = 0.5 if rule.startswith("round") else 0
    slack = _TIE * np.maximum(np.abs(where) / 8, 1)
    if rule in ("floor", "round_prefer_ceil"):
        return np.asarray(np.floor(where + half + slack))
    return np.asarray(np.ceil(where - half - slack))


def _taps(node: Node, cubic: bool, where: Array, length: int, scale: float) -> tuple[Array, Array]:
    """Return for each element of the result the cells that it reads, and their weights."""
    widening = 1 / min(scale, 1) if node["antialias"] else 1
    reach = math.ceil((2 if cubic else 1) * widening)
    unless(reach <= 1024, "antialiasing over more than 2048 elements")
    cells = np.floor(where)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(cells - where[:, None]) / widening
    weights = np.maximum(1 - d, 0)
    if cubic:
        a = node["cubic_coeff_a"]
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    if node["exclude_outside"]:
        weights = np.where((cells < 0) | (cells >= length), 0, weights)
    if node["antialias"]:  # windows differ in length, and a cell beyond one must not be read
        heaviest = np.take_along_axis(cells, np.abs(weights).argmax(1)[:, None], 1)
        cells = np.where(weights == 0, heaviest, cells)
    totals = weights.sum(1, keepdims=True)
    return cells, weights / np.where(totals == 0, 1, totals)
