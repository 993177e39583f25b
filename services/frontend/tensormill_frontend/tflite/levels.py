"""This module does arithmetic on quantized tensors, as TFLite's reference kernels do.

One level's difference in a layer can grow to dozens at the output, so the rounding is theirs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.value import Value, require
from tensormill.tensors import F32, F64, I8, I32, I64, Array, DType
from tensormill_frontend import formulas
from tensormill_frontend.refusing import unless
from tensormill_frontend.tflite.model import Scales
from tensormill_frontend.tflite.node import Node


def _along(numbers: Array, scales: Scales, x: Value, dtype: DType) -> Value:
    if not np.ptp(numbers):
        return top.constant(numbers[0], dtype)
    require(x.shape[scales.axis] == len(numbers), "its scales do not fit their axis")
    return top.constant(numbers.reshape(-1, *[1] * (x.rank - scales.axis - 1)), dtype)


def centred(x: Value, scales: Scales) -> Value:
    wide = top.cast(x, I64 if x.dtype == I64 else I32)
    return wide - _along(scales.zero, scales, x, wide.dtype) if scales.zero.any() else wide


def dequantized(x: Value, scales: Scales) -> Value:
    return top.cast(centred(x, scales), F32) * _along(scales.scale, scales, x, F32)


def quantized(
    x: Value, scales: Scales, dtype: DType, rounded: Callable[[Value], Value] = lambda x: x
) -> Value:
    scale, zero = single(scales)
    unless(dtype.itemsize <= 2, f"quantizing to {dtype}")
    ends = np.iinfo(dtype)
    return top.Quantize(top.RequireNumber(rounded(x / scale)), zero, ends.min, ends.max, dtype)


def single(scales: Scales | None) -> tuple[float, int]:
    """Return an activation's scale and zero point."""
    require(scales, "a tensor has no scale")
    assert scales
    unless(scales.scale.size == 1, "an activation with a scale for each channel")
    return float(scales.scale[0]), int(scales.zero[0])


def fixed_point(gain: ArrayLike) -> tuple[Array, Array]:
    """Return a gain as a multiplier of 31 bits, and a shift to the right."""
    fraction, exponent = np.frexp(np.asarray(gain, F64))
    multiplier = np.floor(np.ldexp(fraction, 31) + 0.5).astype(I64)
    is_carried = multiplier == 1 << 31
    shift = 31 - exponent - is_carried
    unless(shift.min() >= 2, "so large a gain")
    return np.where(shift > 62, 0, multiplier >> is_carried), np.minimum(shift, 62)


def rescaled(
    x: Value, bias: Value | int, multiplier: Array, shift: Array, twice: bool = True
) -> top.Requantize:
    """Return `x + bias` times a gain, in int32."""
    bias = bias if isinstance(bias, Value) else top.constant(bias, I32)
    twice = twice and bool(shift.max() > 31)
    if twice and shift.min() < 31:  # those channels are shifted left first, and round once
        factor, shift = 1 << np.maximum(31 - shift, 0), np.maximum(shift, 31)
        most = top.constant((2**31 - 1) // factor, I32)
        x = top.clip(top.cast(x, I32) + bias, -most, most) * top.constant(factor, I32)
        bias = bias.lift(0)
    numbers = top.constant(multiplier, I32), top.constant(shift, I8)
    return top.Requantize(x, bias, *numbers, 0, -(2**31), 2**31 - 1, I32, twice)


def output_range(node: Node, limits: tuple[float, float] | None = None) -> tuple[int, int]:
    """Return the levels that a node's activation clips to."""
    scale, zero = single(node.operator.outputs[0].scales)
    steps = np.array(limits or node.limits, F32) / np.float32(scale)
    ends = np.iinfo(node.dtype)
    low, high = np.clip(np.trunc(steps + np.copysign(0.5, steps)) + zero, ends.min, ends.max)
    return int(low), int(high)


def as_output(node: Node, x: top.Requantize, limits: tuple[float, float] | None = None) -> Value:
    low, high = output_range(node, limits)
    zero = single(node.operator.outputs[0].scales)[1]
    return replace(x, zero=zero, low=low, high=high, to=node.dtype)


def dynamic_product(
    x: Value,
    axes: Sequence[int],
    product: Callable[[Value], Value],
    gains: Value,
    is_asymmetric: bool,
) -> Value:
    """Multiply floats by int8 weights, as a dynamic-range model does.

    Each slice of `x` over these axes is quantized by its own range. `product` takes int32.
    """
    if not is_asymmetric:
        peak = top.reduce(top.Abs(top.RequireFinite(x)), axes, "max")
        peak = top.where(peak > 0, peak, 127)
        levels = top.Quantize(formulas.round_away(x * (127 / peak)), 0, -127, 127, I8)
        return top.cast(product(top.cast(levels, I32)), F32) * (peak / 127 * gains)
    low = top.minimum(top.reduce(top.RequireFinite(x), axes, "min"), 0)
    high = top.maximum(top.reduce(x, axes, "max"), 0)
    step = top.where(low < high, (high - low) / 255, 1)
    zero = top.clip(formulas.round_away(-128 - low / step), -128, 127)
    levels = top.Quantize(formulas.round_away(zero + x * (1 / step)), 0, -128, 127, I8)
    ones = top.full((n if axis in axes else 1 for axis, n in enumerate(x.shape)), 1, I32)
    total = product(top.cast(levels, I32)) - top.cast(zero, I32) * product(ones)
    return top.cast(total, F32) * (step * gains)


def folded(x: Value) -> Value:
    return top.Constant(constant_array(x)) if x.is_constant else x
