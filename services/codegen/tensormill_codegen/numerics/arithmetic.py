"""This module emits each elementwise op of `top`, on vectors."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.runtime.statuses import BAD_INDEX, ZERO_DIVISOR
from tensormill.tensors import F32, I32
from tensormill_codegen.kernel.values import Vector
from tensormill_codegen.numerics import casts, functions
from tensormill_codegen.numerics.stand_ins import STAND_INS


def _keeping_nan(y: Vector, result: Vector) -> Vector:
    is_a_number = y.dtype.kind != "f" or (y.number is not None and not np.isnan(y.number))
    return result if is_a_number else y.equals(y).select(result, y)


def maximum(x: Vector, y: Vector) -> Vector:
    return x.kb.quick("max", x, y) or _keeping_nan(y, x.at_least(y))


def minimum(x: Vector, y: Vector) -> Vector:
    return x.kb.quick("min", x, y) or _keeping_nan(y, x.at_most(y))


def _safe_divisor(y: Vector) -> tuple[Vector, Vector]:
    """Return a divisor that cannot trap, and where it replaces -1, which overflows the minimum."""
    y.kb.fail_if(y.equals(0), ZERO_DIVISOR)
    negates = y.equals(-1) & (y < 0)
    return (y.equals(0) | negates).select(y.like(1), y), negates


def _divide(x: Vector, y: Vector) -> Vector:
    if x.dtype.kind == "f":
        return x / y
    divisor, negates = _safe_divisor(y)
    return negates.select(-x, x / divisor)


def _remainder(x: Vector, y: Vector) -> Vector:
    if x.dtype.kind != "f":
        return x % _safe_divisor(y)[0]
    return x % y if x.kb.has_c_library else call("fmod", x, y)


def _shift(x: Vector, count: Vector, left: bool) -> Vector:
    width = x.dtype.itemsize * 8
    valid = (count >= 0) & (count < width)
    safe = valid.select(count, width - 1)
    shifted = x << safe if left else x >> safe
    return shifted if x.dtype.kind == "i" and not left else valid.select(shifted, 0)


def wrap_index(index: Vector, extent: int) -> Vector:
    """Return an index that is safe to use. One that is out of range becomes 0 and fails the run."""
    wrapped = (index < 0).select(index + extent, index)
    valid = wrapped.bits_as(np.dtype(np.uint64)) < extent
    index.kb.fail_if(~valid, BAD_INDEX)
    return valid.select(wrapped, 0)


def _guard(op: type[top.Guard], x: Vector) -> Vector:
    """Fail the run on a refused value.

    Test the bits, since a GPU's driver may assume that no float is NaN.
    """
    magnitude = x.bits_as(I32) & top.MAGNITUDE_BITS
    x.kb.fail_if((magnitude >= op.refused[0]) & (magnitude <= op.refused[1]), op.status)
    return x


def _math(op: str) -> Callable[[Vector], Vector]:
    return lambda x: x.apply(f"math.{op}")


_FLOAT32: dict[str, Callable[[Vector], Vector]] = {
    name: getattr(functions, name) for name in ("exp", "expm1", "erf", "tanh", "log", "log1p")
}


def call(name: str, *operands: Vector) -> Vector:
    """Call a function of the C library, by its name for doubles."""
    x = operands[0]
    if x.dtype == F32 and name in _FLOAT32:
        return _FLOAT32[name](x)
    if not x.kb.has_c_library:
        return STAND_INS[name](*operands)
    return x.kb.call(name + "f" * (x.dtype == F32), *operands)


def sigmoid(x: Vector) -> Vector:
    return x.like(1) / (call("exp", -x) + 1)


def gelu(x: Vector) -> Vector:
    return call("erf", x * math.sqrt(0.5)).fma(0.5, 0.5) * x


def gelu_tanh(x: Vector) -> Vector:
    scale, cubic = top.GeluTanh.scale, top.GeluTanh.cubic
    return call("tanh", (x * x).fma(scale * cubic, scale) * x).fma(0.5, 0.5) * x


_C_LIBRARY = (
    "exp expm1 log log1p erf pow sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)

# `cast`, `bitcast`, `quantize`, `requantize` and `wrap_index` take attributes, and are not here.
# A composite op is here only if this is quicker than its definition.
OPS: dict[str, Callable[..., Vector]] = {
    **{name: partial(call, name) for name in _C_LIBRARY.split()},
    **{op.op: partial(_guard, op) for op in top.Guard.__subclasses__()},
    "neg": operator.neg,
    "abs": abs,
    "not": operator.invert,
    "floor": _math("floor"),
    "ceil": _math("ceil"),
    "round": _math("roundeven"),
    "sqrt": _math("sqrt"),
    "exp_of_negative": functions.exp_of_negative,
    "sigmoid": sigmoid,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "rem": _remainder,
    "max": maximum,
    "min": minimum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": partial(_shift, left=True),
    "shift_right": partial(_shift, left=False),
    "equal": Vector.equals,
    "less": operator.lt,
    "less_equal": operator.le,
    "select": Vector.select,
}


def apply(op: Value, operands: Sequence[Vector]) -> Vector:
    """Emit an op. Its operands' vectors may hold their values in other types than the op's own."""
    x, held = operands[0], operands[0].kb.held(op.dtype)
    match op:
        case top.Cast():
            return casts.cast(x, op.x.dtype, op.to)
        case top.Bitcast():
            return x.bits_as(held)
        case top.Quantize():
            return casts.quantize(x, op.zero, op.low, op.high, held)
        case top.Requantize():
            steps = casts.rescale(x, operands[1], operands[2], operands[3], op.rounds_twice)
            return casts.clip_levels(steps, op.zero, op.low, op.high, held)
        case top.WrapIndex():
            return wrap_index(x, op.extent)
    return OPS[op.op](*operands)
