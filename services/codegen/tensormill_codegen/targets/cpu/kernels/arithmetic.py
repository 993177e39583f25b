"""Each elementwise op of `top`, on vectors."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from tensormill.kernel.values import Vector
from tensormill.runtime.library import BAD_INDEX, ZERO_DIVISOR
from tensormill_codegen.targets.cpu.kernels import functions
from tensormill_codegen.targets.cpu.kernels.base import Code


def _code(x: Vector) -> Code:
    assert isinstance(x.kb, Code)
    return x.kb


def maximum(x: Vector, y: Vector) -> Vector:
    return y.is_nan().select(y, x.at_least(y))


def minimum(x: Vector, y: Vector) -> Vector:
    return y.is_nan().select(y, x.at_most(y))


def _safe_divisor(y: Vector) -> tuple[Vector, Vector]:
    """A divisor that cannot trap, and where it stands in for -1, which overflows the minimum."""
    _code(y).fail_if(y.equals(0), ZERO_DIVISOR)
    negates = y.equals(-1) & (y < 0)
    return (y.equals(0) | negates).select(y.like(1), y), negates


def _divide(x: Vector, y: Vector) -> Vector:
    if x.dtype.kind == "f":
        return x / y
    divisor, negates = _safe_divisor(y)
    return negates.select(-x, x / divisor)


def _remainder(x: Vector, y: Vector) -> Vector:
    return x % (y if x.dtype.kind == "f" else _safe_divisor(y)[0])


def _shift(x: Vector, count: Vector, left: bool) -> Vector:
    width = x.dtype.itemsize * 8
    valid = (count >= 0) & (count < width)
    safe = valid.select(count, width - 1)
    shifted = x << safe if left else x >> safe
    return shifted if x.dtype.kind == "i" and not left else valid.select(shifted, 0)


def wrap_index(index: Vector, extent: int) -> Vector:
    """An index that is safe to use. One that is out of range becomes 0 and fails the run."""
    wrapped = (index < 0).select(index + extent, index)
    valid = wrapped.bits_as(np.dtype(np.uint64)) < extent
    _code(index).fail_if(~valid, BAD_INDEX)
    return valid.select(wrapped, 0)


def _math(op: str) -> Callable[[Vector], Vector]:
    return lambda x: x.apply(f"math.{op}")


_C_LIBRARY = (
    "exp expm1 log log1p erf pow sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)

# `cast`, `bitcast`, `quantize` and `wrap_index` take attributes, and are not here.
OPS: dict[str, Callable[..., Vector]] = {
    **{name: partial(functions.call, name) for name in _C_LIBRARY.split()},
    "neg": operator.neg,
    "abs": abs,
    "not": operator.invert,
    "floor": _math("floor"),
    "ceil": _math("ceil"),
    "round": _math("roundeven"),
    "sqrt": _math("sqrt"),
    "sigmoid": functions.sigmoid,
    "gelu": functions.gelu,
    "gelu_tanh": functions.gelu_tanh,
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
