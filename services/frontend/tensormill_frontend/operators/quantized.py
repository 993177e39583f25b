"""This module converts the operators of models that arrive quantized.

They keep their exact integer meaning.
"""

import numpy as np

from tensormill.ir import top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.evaluator import constant_array
from tensormill.ir.value import Value
from tensormill.tensors import F32, I32, I64, DType
from tensormill_frontend.block_weights import dequantized
from tensormill_frontend.node import Node, converts
from tensormill_frontend.operators.linear import matmul
from tensormill_frontend.operators.normalization import per_channel
from tensormill_frontend.operators.windows import conv
from tensormill_frontend.reading import dtype_of
from tensormill_frontend.refusing import axis_of, unless


def _along(parameter: Value, x: Value, axis: int) -> Value:
    """Line a scalar up with `x`, or a vector with one of its axes."""
    if parameter.size == 1 and parameter.rank <= 1:
        return top.reshape(parameter, ())
    if parameter.rank > 1:
        return parameter
    return top.reshape(parameter, (parameter.size, *[1] * (x.rank - axis_of(axis, x.rank) - 1)))


def _spread(node: Node, parameter: Value, x: Value) -> Value:
    """Return a scale or zero point for each element: per tensor, per axis or per block."""
    axis, block = node.get("axis", 1), node["block_size"]
    if not block:
        return _along(parameter, x, axis)
    axis = axis_of(axis, x.rank)
    return top.Gather(parameter, top.iota(x.shape[axis]) / top.constant(block, I64), axis)


def _saturate(steps: Value, zero: Value | None, dtype: DType) -> Value:
    unless(dtype.kind in "iu" and dtype.itemsize <= 2, f"quantizing to {dtype}")
    limits = np.iinfo(dtype)
    # ONNX saturates an infinity, and has no level for NaN.
    steps = top.RequireNumber(steps) if steps.dtype == F32 else steps
    if steps.dtype == F32 and (zero is None or (zero.is_constant and zero.size == 1)):
        offset = 0 if zero is None else int(constant_array(zero).item())
        return top.Quantize(steps, offset, limits.min, limits.max, dtype)
    rounded = top.Round(steps) if zero is None else top.Round(steps) + top.cast(zero, steps.dtype)
    return top.cast(top.clip(rounded, limits.min, limits.max), dtype)


def _centred(x: Value, zero: Value | None, axis: int) -> Value:
    wide = top.cast(x, I32)
    return wide if zero is None else wide - top.cast(_along(zero, x, axis), I32)


@converts("QuantizeLinear", keeps_half_precision=True)
def quantize(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    node.ignore("saturate")  # it concerns 8-bit floats
    declared = dtype_of(node["output_dtype"]) if node["output_dtype"] else np.dtype(np.uint8)
    steps = top.cast(x, F32) / _spread(node, top.cast(scale, F32), x)
    precision = dtype_of(node["precision"]) if node["precision"] else scale.dtype
    if precision in HALF_TYPES and node.opset >= 23:
        steps = top.cast(top.cast(steps, precision), F32)
    return _saturate(steps, zero and _spread(node, zero, x), zero.dtype if zero else declared)


@converts("DequantizeLinear", keeps_half_precision=True)
def dequantize(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    if block := node["block_size"]:
        real = dequantized(x, scale, zero or x.lift(0), block, axis_of(node["axis"], x.rank))
    else:
        steps = top.cast(x, I32) - (top.cast(_spread(node, zero, x), I32) if zero else 0)
        real = top.cast(steps, F32) * _spread(node, top.cast(scale, F32), x)
    return top.cast(real, dtype_of(node["output_dtype"]) if node["output_dtype"] else scale.dtype)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, x: Value) -> tuple[Value, Value, Value]:
    low, high = (top.reshape(top.reduce(x, range(x.rank), end), ()) for end in ("min", "max"))
    low, high = top.minimum(low, 0), top.maximum(high, 0)
    scale = top.where(low < high, (high - low) / 255, 1)
    zero = _saturate(-low / scale, None, np.dtype(np.uint8))
    return _saturate(x / scale, zero, zero.dtype), scale, zero


@converts("MatMulInteger")
def matmul_integer(
    node: Node, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@converts("ConvInteger")
def conv_integer(
    node: Node, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None
) -> Value:
    return conv(node, _centred(x, x_zero, 1), _centred(w, w_zero, 0))


@converts("QLinearMatMul")
def qlinear_matmul(node: Node, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    total = matmul_integer(node, a, b, a_zero, b_zero)
    gain = _along(a_scale, a, -2) * _along(b_scale, b, -1) / _along(scale, total, -2)
    return _saturate(top.cast(total, F32) * gain, _along(zero, total, -2), zero.dtype)


@converts("QLinearConv")
def qlinear_conv(node: Node, *inputs: Value) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    total = conv_integer(node, x, w, x_zero, w_zero)
    if bias and bias[0]:
        total = total + per_channel(bias[0], total)
    gain = _along(x_scale, x, 1) * _along(w_scale, total, 1) / _along(scale, total, 1)
    return _saturate(top.cast(total, F32) * gain, _along(zero, total, 1), zero.dtype)
