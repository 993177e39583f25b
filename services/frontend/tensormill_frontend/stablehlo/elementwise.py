"""This module converts the ops that work element by element."""

import operator
from collections.abc import Callable

import ml_dtypes
import numpy as np

from tensormill.ir import top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.evaluator import constant_array
from tensormill.ir.value import Value, broadcast_shapes
from tensormill.tensors import BOOL, F32, U8, DType, is_float
from tensormill_frontend import formulas
from tensormill_frontend.formulas import bits_as, integers_like
from tensormill_frontend.refusing import unless
from tensormill_frontend.stablehlo.op import (
    CONVERTERS,
    Op,
    alike,
    converts,
    narrowed,
    rounded,
    widened,
)
from tensormill_frontend.stablehlo.program import DEFINED_BY_STABLEHLO
from tensormill_frontend.stablehlo.shaping import broadcast_along

Formula = Callable[..., Value]


def _or_on_booleans(on_numbers: Formula, on_booleans: Formula) -> Formula:
    return lambda x, y: (on_booleans if x.dtype == BOOL else on_numbers)(x, y)


def _dividing(divide: Formula, by_zero: Formula) -> Formula:
    """Return a division for which an integer divisor of zero has XLA's result, and is no fault."""

    def formula(x: Value, y: Value) -> Value:
        if is_float(x.dtype) or (y.is_constant and constant_array(y).all()):
            return divide(x, y)
        is_zero = top.equal(y, 0)
        return top.where(is_zero, by_zero(x), divide(x, top.where(is_zero, y.lift(1), y)))

    return formula


def _shift_right(kind: str) -> Formula:
    def formula(x: Value, count: Value) -> Value:
        dtype = integers_like(x.dtype, kind)
        return bits_as(top.ShiftRight(bits_as(x, dtype), bits_as(count, dtype)), x.dtype)

    return formula


def _shifted(bits: Value, count: int) -> Value:
    return top.ShiftRight(bits, bits.lift(count))


def _unsigned(x: Value) -> Value:
    return bits_as(x, integers_like(x.dtype, "u"))


def _set_bits(x: Value) -> Value:
    """Count the bits that are set, in fields that double in width."""
    bits, width = _unsigned(x), 8 * x.dtype.itemsize
    for field in (1 << n for n in range(width.bit_length() - 1)):
        mask = bits.lift(((1 << width) - 1) // ((1 << field) + 1))
        bits = (bits & mask) + (_shifted(bits, field) & mask)
    return bits_as(bits, x.dtype)


def _leading_zeros(x: Value) -> Value:
    bits = _unsigned(x)
    for n in range((8 * x.dtype.itemsize).bit_length() - 1):
        bits = bits | _shifted(bits, 1 << n)
    return bits_as(_set_bits(~bits), x.dtype)


_FORMULAS: dict[str, Formula] = {
    "abs": top.Abs,
    "add": _or_on_booleans(top.Add, top.Or),
    "and": top.And,
    "atan2": formulas.atan2,
    "cbrt": lambda x: formulas.sign(x) * top.Pow(top.Abs(x), x.lift(1 / 3)),
    "ceil": top.Ceil,
    "clamp": lambda low, x, high: _FORMULAS["minimum"](_FORMULAS["maximum"](x, low), high),
    "cosine": top.Cos,
    "count_leading_zeros": _leading_zeros,
    "divide": _dividing(top.Div, lambda x: ~x.lift(0)),
    "exponential": top.Exp,
    "exponential_minus_one": top.Expm1,
    "floor": top.Floor,
    "imag": lambda x: top.full(x.shape, 0, x.dtype),
    "is_finite": lambda x: top.Abs(x) < np.inf,
    "log": top.Log,
    "log_plus_one": top.Log1p,
    "logistic": top.Sigmoid,
    "maximum": _or_on_booleans(top.Max, top.Or),
    "minimum": _or_on_booleans(top.Min, top.And),
    "multiply": _or_on_booleans(top.Mul, top.And),
    "negate": top.Neg,
    "not": top.Not,
    "or": top.Or,
    "popcnt": _set_bits,
    "power": lambda x, y: top.Pow(x, y) if is_float(x.dtype) else formulas.integer_power(x, y),
    "real": lambda x: x,
    "remainder": _dividing(top.Rem, lambda x: x),
    "round_nearest_afz": formulas.round_away,
    "round_nearest_even": top.Round,
    "rsqrt": lambda x: 1 / top.Sqrt(x),
    "select": top.Select,
    "shift_left": top.ShiftLeft,
    "shift_right_arithmetic": _shift_right("i"),
    "shift_right_logical": _shift_right("u"),
    "sign": formulas.sign,
    "sine": top.Sin,
    "sqrt": top.Sqrt,
    "subtract": top.Sub,
    "tan": top.Tan,
    "tanh": top.Tanh,
    "xor": top.Xor,
    "chlo.acos": top.Acos,
    "chlo.acosh": top.Acosh,
    "chlo.asin": top.Asin,
    "chlo.asinh": top.Asinh,
    "chlo.atan": top.Atan,
    "chlo.atanh": top.Atanh,
    "chlo.conj": lambda x: x,
    "chlo.cosh": top.Cosh,
    "chlo.erf": top.Erf,
    "chlo.erfc": top.Erfc,
    "chlo.is_inf": lambda x: top.equal(top.Abs(x), np.inf),
    "chlo.is_neg_inf": lambda x: top.equal(x, -np.inf),
    "chlo.is_pos_inf": lambda x: top.equal(x, np.inf),
    "chlo.sinh": top.Sinh,
    "chlo.square": lambda x: x * x,
    "chlo.tan": top.Tan,
    # Older releases of JAX write these two as custom calls.
    "@mhlo.erf": top.Erf,
    "@mhlo.tan": top.Tan,
}
for _name, _formula in _FORMULAS.items():
    converts(_name)(lambda op, *operands, formula=_formula: formula(*alike(*operands)))

_COMPARISONS: dict[str, Formula] = {
    "EQ": top.Equal,
    "NE": lambda x, y: ~top.Equal(x, y),
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


@converts("compare")
def compare(op: Op, *operands: Value) -> Value:
    x, y = (top.cast(x, U8) if x.dtype == BOOL else x for x in alike(*operands))
    if op.get("compare_type") == "TOTALORDER" and is_float(x.dtype):
        x, y = formulas.ordered_bits(x), formulas.ordered_bits(y)
    return _COMPARISONS[op["comparison_direction"]](x, y)


@converts(*(f"chlo.{name}" for name in DEFINED_BY_STABLEHLO))
def defined(op: Op, *operands: Value) -> Value:
    return op.function()(*alike(*operands))[0]


def converted(x: Value, dtype: DType) -> Value:
    """Convert as XLA does: a float beyond an integer type's range saturates, and NaN gives 0."""
    if dtype in HALF_TYPES:
        return rounded(top.cast(x, F32), dtype)
    if not (is_float(x.dtype) and dtype.kind in "iu"):
        return top.cast(x, dtype)
    ends = np.iinfo(dtype)
    inside = top.cast(
        top.where(x > ends.min, x, top.where(x <= ends.min, x.lift(ends.min), 0)), dtype
    )
    return top.where(x >= float(ends.max + 1), inside.lift(ends.max), inside)


@converts("convert")
def convert(op: Op, x: Value) -> Value:
    return converted(x, op.declared)


@converts("bitcast_convert")
def bitcast_convert(op: Op, x: Value) -> Value:
    x, to = narrowed(x, op.operand_types[0].dtype), op.declared
    unless(x.dtype == to or BOOL not in (x.dtype, to), "taking bits as booleans")
    if x.dtype.itemsize == to.itemsize:
        return widened(bits_as(x, to))
    bits, pieces = _unsigned(x), integers_like(to, "u")
    narrow, wide = sorted((bits.dtype, pieces), key=lambda dtype: dtype.itemsize)
    shifts = top.constant(range(0, 8 * wide.itemsize, 8 * narrow.itemsize), wide)
    if pieces == narrow:
        result = top.cast(top.ShiftRight(top.reshape(bits, (*x.shape, 1)), shifts), pieces)
    else:
        summed = top.reduce(top.ShiftLeft(top.cast(bits, pieces), shifts), [x.rank - 1])
        result = top.reshape(summed, x.shape[:-1])
    return widened(bits_as(result, to))


@converts("reduce_precision")
def reduce_precision(op: Op, x: Value) -> Value:
    """Round to so many bits, with ties to even. Beyond the exponent's range is infinity or zero."""
    held, own, result = np.finfo(x.dtype), ml_dtypes.finfo(op.declared), x  # type: ignore[no-untyped-call]
    if (dropped := held.nmant - op["mantissa_bits"]) > 0:
        bits = _unsigned(x)
        raised = bits + ((_shifted(bits, dropped) & bits.lift(1)) + ((1 << dropped - 1) - 1))
        result = top.Bitcast(top.ShiftLeft(_shifted(raised, dropped), bits.lift(dropped)), x.dtype)
    if op["exponent_bits"] < own.nexp:
        bias, size = (1 << op["exponent_bits"] - 1) - 1, top.Abs(result)
        in_range = top.where(size < 2.0 ** (1 - bias), x * 0, result)
        result = top.where(size >= 2.0 ** (bias + 1), x * np.inf, in_range)
    return rounded(top.where(top.Equal(x, x), result, x), op.declared)


@converts("chlo.constant_like")
def constant_like(op: Op, x: Value) -> Value:
    return top.full(x.shape, op["value"], op.dtype)


def _broadcasting(convert: Callable[..., Value]) -> Callable[..., Value]:
    def broadcasting(op: Op, *operands: Value) -> Value:
        rank, axes = max(x.rank for x in operands), op.get("broadcast_dimensions")
        lined_up = [
            broadcast_along(x, axes, rank) if axes and x.rank < rank else x for x in operands
        ]
        shape = broadcast_shapes(*(x.shape for x in lined_up))
        return convert(op, *(top.broadcast(x, shape) for x in lined_up))

    return broadcasting


for _name in (
    *("add", "and", "atan2", "compare", "divide", "maximum", "minimum", "multiply", "or", "power"),
    *("remainder", "select", "shift_left", "shift_right_arithmetic", "shift_right_logical"),
    *("subtract", "xor", "chlo.next_after", "chlo.polygamma", "chlo.zeta"),
):
    converts(f"chlo.broadcast_{_name.removeprefix('chlo.')}")(_broadcasting(CONVERTERS[_name]))
