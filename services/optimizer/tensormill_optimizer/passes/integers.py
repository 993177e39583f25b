"""This module puts the products of a model that arrives quantized on 8-bit integers.

They come as products of widened integers (`QLinearConv`, `MatMulInteger`), or as float products
of dequantized operands (QDQ). It runs before constant folding, which would hide the integers
of small weights.
"""

from dataclasses import dataclass, replace

import numpy as np

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.graph import unnamed
from tensormill.ir.value import Value
from tensormill.tensors import F32, I8, I32, U8, Array
from tensormill_optimizer.rewriting import Uses, rules

# Beyond this, a sum that a float product would hold could overflow 32 bits.
_LONGEST_SUM = (1 << 31) // (255 * 255)


@dataclass(frozen=True)
class _Operand:
    """An operand stands for `(levels - zero) * scale`. The other two broadcast to the levels."""

    levels: Value
    zero: Value
    scale: Value | None


def _operand(value: Value) -> _Operand | None:
    match value:
        case top.Cast(x, to) if to == I32 and x.dtype in (U8, I8):
            return _Operand(x, top.constant(0, I32), None)
        case top.Sub(x, zero) if x.shape == value.shape and value.dtype == I32:
            if (inner := _operand(x)) and isinstance(x, top.Cast):
                return _Operand(inner.levels, zero, None)
        case top.Mul(top.Cast(x, to), scale) if to == F32 and x.shape == value.shape:
            if x.dtype == I32 and (inner := _operand(x)):
                return _Operand(inner.levels, inner.zero, scale)
        case top.Transpose(x) | top.Reshape(x) | top.Gather(x) if inner := _operand(x):
            others = value.operands[1:]

            def viewed(part: Value) -> Value:
                if part.size == 1:
                    return top.reshape(part, ())
                return unnamed(value, [top.broadcast(part, x.shape), *others])

            levels = unnamed(value, [inner.levels, *others])
            return _Operand(levels, viewed(inner.zero), inner.scale and viewed(inner.scale))
    return None


def _by_output(part: Value, weight: Value, is_conv: bool) -> Array | None:
    """Return a constant's value for each output channel, unless it varies within one."""
    if not part.is_constant:
        return None
    spread = np.broadcast_to(constant_array(part), weight.shape)
    rows = spread.reshape(len(spread), -1) if is_conv else spread.T
    return np.array(rows[:, 0]) if (rows == rows[:, :1]).all() else None


def into_integers(op: Value, uses: Uses) -> Value | None:
    """Rewrite a product on integers.

    The activation must have one scale and zero point, and the weights one for each output.
    """
    if (
        not isinstance(op, top.Conv | top.Matmul)
        or op.is_constant
        or not op.operands[1].is_constant
    ):
        return None
    is_conv, (x, weight) = isinstance(op, top.Conv), map(_operand, op.operands)
    if (
        not x
        or not weight
        or not x.levels.size
        or not op.size
        or not (is_conv or weight.levels.rank == 2)
    ):
        return None
    if x.zero.size != 1 or (x.scale and x.scale.size != 1):
        return None
    terms = weight.levels.size // op.shape[1 if is_conv else -1]
    zeros = _by_output(weight.zero, weight.levels, is_conv)
    scales = weight.scale and _by_output(weight.scale, weight.levels, is_conv)
    if zeros is None or (op.dtype == F32 and (scales is None or terms > _LONGEST_SUM)):
        return None

    def along_outputs(values: Array) -> Value:
        return top.Constant(values.reshape(-1, *[1] * (op.rank - 2) * is_conv))

    zero, levels = top.reshape(x.zero, ()), constant_array(weight.levels)
    if isinstance(op, top.Conv) and any(op.before + op.after) and not _fits(zero, x.levels):
        return None
    if levels.dtype == U8:
        levels, zeros = (levels ^ 128).view(I8), zeros - 128

    def centred(weights: Array) -> Value:
        """Return the sums of `(levels - zero) * weights`."""
        sums = weights.reshape(len(weights), -1).sum(1, I32) if is_conv else weights.sum(0, I32)
        return _product(op, x.levels, zero, weights) - zero * along_outputs(sums)

    total = centred(levels)
    if zeros.any():
        plain = isinstance(op, top.Conv) and op.groups > 1
        ones = np.ones_like(levels if plain else levels[:1] if is_conv else levels[:, :1])
        total = total - centred(ones) * along_outputs(zeros)
    if x.scale is None or not isinstance(scales, np.ndarray):
        return total
    return top.cast(total, F32) * (top.reshape(x.scale, ()) * along_outputs(scales))


def _fits(zero: Value, levels: Value) -> bool:
    """Tell whether the zero point can pad the levels."""
    while isinstance(zero, top.ViewOp):
        zero = zero.x
    if zero.is_constant:
        return bool(constant_array(zero).astype(levels.dtype) == constant_array(zero))
    return isinstance(zero, top.Cast) and zero.x.dtype == levels.dtype


def _product(op: top.Conv | top.Matmul, levels: Value, zero: Value, weights: Array) -> Value:
    if isinstance(op, top.Matmul):
        return top.IntMatmul(levels, top.Constant(weights))
    pads, fill = (op.before, op.after), 0
    if zero.is_constant:
        fill = int(constant_array(zero).item()) * any(op.before + op.after)
    else:
        levels = top.pad(
            levels, (0, 0, *op.before), (0, 0, *op.after), top.cast(zero, levels.dtype)
        )
        pads = ((0,) * len(op.before),) * 2
    return top.IntConv(
        levels, op.strides, op.dilations, *pads, top.Constant(weights), op.groups, fill
    )


def into_bias(op: Value, uses: Uses) -> Value | None:
    """Move what the zero point takes off a product into the bias of its requantization."""
    match op:
        case top.Requantize(top.Sub(top.IntConv() | top.IntMatmul() as x, taken), bias):
            if taken.is_constant and bias.is_constant and x.type == op.x.type:
                return replace(op, x=x, bias=top.Constant(constant_array(bias - taken)))
    return None


recognize_integers = rules(into_integers)
fold_biases = rules(into_bias)
