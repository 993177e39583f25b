"""This module defines ops that work element by element. Operands broadcast as in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

import numpy as np

from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.erf import erf
from tensormill.ir.value import (
    EvaluationError,
    InvalidOp,
    TensorType,
    Value,
    broadcast_shapes,
    common_dtype,
    require,
    stretched,
)
from tensormill.tensors import BOOL, F32, I32, I64, Array, DType, is_float

# Kinds of element type, in NumPy's letters.
FLOATS, NUMBERS, BITS, INTEGERS, ANY = "f", "fiu", "iub", "iu", "fiub"
# The op's function and the kinds that it accepts.
Meaning = tuple[Callable[..., Array], str]
T = TypeVar("T")


def require_kind(op: Value, dtype: DType, kinds: str) -> None:
    """Refuse a type of another kind.

    Half-precision values can be moved and cast, but not computed with.
    """
    if dtype.kind not in kinds or dtype in HALF_TYPES:
        raise InvalidOp(f"{op.op} does not take {dtype}")


class Elementwise(Value, abstract=True):
    meaning: ClassVar[Meaning]

    def result_dtype(self) -> DType:
        dtype = common_dtype(*self.operands)
        require_kind(self, dtype, self.meaning[1])
        return dtype

    def fitted(self) -> Sequence[Value]:
        shape = broadcast_shapes(*(x.shape for x in self.operands))
        return [stretched(x, shape) for x in self.operands]

    def infer(self) -> TensorType:
        return TensorType(self.result_dtype(), broadcast_shapes(*(x.shape for x in self.operands)))

    def evaluate(self, *operands: Array) -> Array:
        return self.meaning[0](*operands)


class Unary(Elementwise, abstract=True):
    x: Value


class Binary(Elementwise, abstract=True):
    x: Value
    y: Value


class Comparison(Binary, abstract=True):
    def result_dtype(self) -> DType:
        super().result_dtype()
        return BOOL


class Composite(Elementwise, abstract=True):
    """This is an op on floats that simpler ones define, so no target needs code for it."""

    def definition(self) -> Value:
        raise NotImplementedError

    def result_dtype(self) -> DType:
        require_kind(self, dtype := common_dtype(*self.operands), FLOATS)
        return dtype

    def expand(self, operands: Sequence[T], apply: Callable[[Value, list[T]], T]) -> T:
        """Compute the definition from the operands' results, with `apply` for each of its ops."""
        known = dict(zip(self.operands, operands))

        def result(op: Value) -> T:
            if op not in known:
                known[op] = apply(op, [*map(result, op.operands)])
            return known[op]

        return result(self.definition())

    def evaluate(self, *operands: Array) -> Array:
        return self.expand(operands, lambda op, arrays: np.asarray(op.evaluate(*arrays)))


def _divisor(y: Array) -> Array:
    if not is_float(y.dtype) and not y.all():
        raise EvaluationError("integer division by zero")
    return y


def _divide(x: Array, y: Array) -> Array:
    return np.divide(x, y) if is_float(x.dtype) else (x - np.fmod(x, _divisor(y))) // y


def wrap_indices(indices: Array, extent: int) -> Array:
    outside = (indices < -extent) | (indices >= extent)
    if outside.any():
        bad = indices[outside].flat[0]
        raise EvaluationError(f"index {bad} is out of range for an axis of size {extent}")
    return np.where(indices < 0, indices + extent, indices)


class Neg(Unary):
    meaning = np.negative, NUMBERS


class Abs(Unary):
    meaning = np.abs, NUMBERS


class Not(Unary):
    meaning = np.invert, BITS


class Floor(Unary):
    meaning = np.floor, FLOATS


class Ceil(Unary):
    meaning = np.ceil, FLOATS


class Round(Unary):
    """Ties go to the even neighbour."""

    meaning = np.rint, FLOATS


class Sqrt(Unary):
    meaning = np.sqrt, FLOATS


class Exp(Unary):
    meaning = np.exp, FLOATS


class Expm1(Unary):
    meaning = np.expm1, FLOATS


class Log(Unary):
    meaning = np.log, FLOATS


class Log1p(Unary):
    meaning = np.log1p, FLOATS


class Erf(Unary):
    meaning = erf, FLOATS


class Erfc(Unary, Composite):
    """This is `1 - erf(x)`, by Laplace's continued fraction where that difference would cancel."""

    def definition(self) -> Value:
        x = self.x
        start, terms = (1.0, 24) if self.dtype == F32 else (2.5, 24)
        far = Min(Max(x, x.lift(start)), x.lift(30))
        doubled = far * far * 2
        fraction = doubled + (4 * terms + 1)
        for n in range(terms, 0, -1):
            fraction = doubled + (4 * n - 3) - (2 * n - 1) * 2 * n / fraction
        tail = Exp(doubled * -0.5) * (far * (2 / math.sqrt(math.pi))) / fraction
        return Select(x > start, tail, 1 - Erf(x))


class Sigmoid(Unary, Composite):
    def definition(self) -> Value:
        return 1 / (Exp(self.x * -1) + 1)


class Gelu(Unary, Composite):
    def definition(self) -> Value:
        return self.x * (Erf(self.x * math.sqrt(0.5)) * 0.5 + 0.5)


class GeluTanh(Unary, Composite):
    """This is the tanh approximation of GELU."""

    scale: ClassVar[float] = math.sqrt(2 / math.pi)
    cubic: ClassVar[float] = 0.044715

    def definition(self) -> Value:
        x = self.x
        return x * Sigmoid((x * x * self.cubic + 1) * x * (2 * self.scale))


class Sin(Unary):
    meaning = np.sin, FLOATS


class Cos(Unary):
    meaning = np.cos, FLOATS


class Tan(Unary):
    meaning = np.tan, FLOATS


class Asin(Unary):
    meaning = np.arcsin, FLOATS


class Acos(Unary):
    meaning = np.arccos, FLOATS


class Atan(Unary):
    meaning = np.arctan, FLOATS


class Sinh(Unary):
    meaning = np.sinh, FLOATS


class Cosh(Unary):
    meaning = np.cosh, FLOATS


class Tanh(Unary):
    meaning = np.tanh, FLOATS


class Asinh(Unary):
    meaning = np.arcsinh, FLOATS


class Acosh(Unary):
    meaning = np.arccosh, FLOATS


class Atanh(Unary):
    meaning = np.arctanh, FLOATS


class Add(Binary):
    meaning = np.add, NUMBERS


class Sub(Binary):
    meaning = np.subtract, NUMBERS


class Mul(Binary):
    meaning = np.multiply, NUMBERS


class Div(Binary):
    """Integers divide towards zero, and fail on a zero divisor."""

    meaning = _divide, NUMBERS


class Rem(Binary):
    """The remainder has the dividend's sign."""

    meaning = (lambda x, y: np.fmod(x, _divisor(y))), NUMBERS


class Pow(Binary):
    meaning = np.power, FLOATS


class Max(Binary):
    """NaN if either operand is."""

    meaning = np.maximum, NUMBERS


class Min(Binary):
    """NaN if either operand is."""

    meaning = np.minimum, NUMBERS


class And(Binary):
    meaning = np.bitwise_and, BITS


class Or(Binary):
    meaning = np.bitwise_or, BITS


class Xor(Binary):
    meaning = np.bitwise_xor, BITS


class ShiftLeft(Binary):
    """A count that is negative, or the type's width or more, shifts every bit out."""

    meaning = np.left_shift, INTEGERS


class ShiftRight(Binary):
    """Signed values keep their sign. Counts are as for `shift_left`."""

    meaning = np.right_shift, INTEGERS


class Equal(Comparison):
    meaning = np.equal, ANY


class Less(Comparison):
    meaning = np.less, NUMBERS


class LessEqual(Comparison):
    meaning = np.less_equal, NUMBERS


class Select(Elementwise):
    condition: Value
    x: Value
    y: Value
    meaning = np.where, ANY

    def result_dtype(self) -> DType:
        require(self.condition.dtype == BOOL, "the condition is not boolean")
        return common_dtype(self.x, self.y)


class Cast(Unary):
    """A float that is out of an integer type's range converts as x86 does it.

    That is, through `carrier(to)`, where NaN and overflow give the lowest value.
    """

    to: DType

    def result_dtype(self) -> DType:
        return self.to

    @staticmethod
    def carrier(to: DType) -> DType:
        return I32 if to.itemsize < 4 or to == I32 else I64

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        if x.dtype in HALF_TYPES or self.to in HALF_TYPES:
            x = x.astype(F32)
        if not is_float(x.dtype) or self.to.kind not in "iu":
            return x.astype(self.to)
        carrier = self.carrier(self.to)
        bound = -float(np.iinfo(carrier).min)
        if self.to == np.uint64:
            x = np.where(x >= bound, x - 2 * bound, x)
        return np.where(np.abs(x) < bound, x, -bound).astype(carrier).astype(self.to)


class Bitcast(Unary):
    """The same bits as another type of the same size. Neither is boolean."""

    to: DType

    def result_dtype(self) -> DType:
        fits = self.to.itemsize == self.x.dtype.itemsize and BOOL not in (self.to, self.x.dtype)
        require(fits, f"cannot take {self.x.dtype} as {self.to}")
        return self.to

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].view(self.to)


class WrapIndex(Unary):
    """An index into an axis of size `extent`, with negative ones counted from its end.

    It fails on one that is out of range.
    """

    extent: int

    def result_dtype(self) -> DType:
        require(self.x.dtype == I64, "indices must be int64")
        return I64

    def evaluate(self, *operands: Array) -> Array:
        return wrap_indices(operands[0], self.extent)
