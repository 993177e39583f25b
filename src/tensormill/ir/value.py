"""Every `top` op is an immutable node that stands for its own result.

So a rewrite cannot corrupt another reader, dead code needs no pass, and a mistake raises where
MLIR's bindings would abort. Graphs become MLIR to be verified and to travel between stages. Nothing
is lost by that, since MLIR's own passes leave IRDL ops alone.
"""

from __future__ import annotations

import copy
import dataclasses
import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from tensormill.common import limits
from tensormill.errors import InputError, UnsupportedError
from tensormill.ir.dtypes import DTYPES
from tensormill.tensors import Array, DType, Ints, format_shape

_SUPPORTED = frozenset(DTYPES.values())
OPS: dict[str, type[Value]] = {}
T = TypeVar("T")


class InvalidOp(ValueError):
    """The operands or attributes do not fit the op."""


class EvaluationError(InputError):
    """The data makes an op fail: an index is out of range, or an integer divisor is zero."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidOp(message)


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Ints

    def __post_init__(self) -> None:
        if self.dtype not in _SUPPORTED:
            raise UnsupportedError(f"tensors of type {self.dtype} are not supported")
        if len(self.shape) > limits.MAX_RANK:
            raise UnsupportedError(f"rank {len(self.shape)} is over the limit of {limits.MAX_RANK}")
        if min(self.shape, default=0) < 0:
            raise InvalidOp(f"shape {self.shape} has a negative size")
        # Empty axes count as 1, since strides and loops still span the others.
        if math.prod(n or 1 for n in self.shape) * self.dtype.itemsize > limits.MAX_TENSOR_BYTES:
            raise UnsupportedError(
                f"a tensor of {self} is over the limit of {limits.MAX_TENSOR_BYTES >> 30} GiB"
            )

    def __str__(self) -> str:
        return f"{self.dtype} {format_shape(self.shape)}"


@dataclass(frozen=True, slots=True)
class Source:
    """A source names the tensor of the source model that a value is (`exact`) or works towards."""

    name: str
    op: str = ""
    exact: bool = True


@dataclass_transform(eq_default=False)
class Value:
    """A subclass declares an op: its fields, `infer` for the type and `evaluate` for the meaning.

    Fields of type `Value` are operands, and so is a last one of type `Values`, which holds any
    number. The rest are attributes. The IRDL definition and the MLIR form are derived from that.
    Nothing changes after construction but `source`.
    """

    op: ClassVar[str]
    operand_fields: ClassVar[list[str]]
    is_variadic: ClassVar[bool]
    attribute_fields: ClassVar[dict[str, str]]

    type: TensorType
    operands: tuple[Value, ...]
    is_constant: bool
    source: Source | None

    def __init_subclass__(cls, abstract: bool = False) -> None:
        fields = dataclasses.fields(dataclass(cls, eq=False, repr=False))  # type: ignore[arg-type]
        kinds = {field.name: str(field.type) for field in fields}
        cls.operand_fields = [name for name, kind in kinds.items() if kind in ("Value", "Values")]
        cls.is_variadic = "Values" in kinds.values()
        cls.attribute_fields = {n: kind for n, kind in kinds.items() if n not in cls.operand_fields}
        if not abstract:
            cls.op = re.sub("(?<=.)([A-Z])", r"_\1", cls.__name__).lower()
            OPS[cls.op] = cls

    def __post_init__(self) -> None:
        self.operands = tuple(getattr(self, name) for name in self.operand_fields)
        if self.is_variadic:
            self.operands = (*self.operands[:-1], *getattr(self, self.operand_fields[-1]))
        self.is_constant = self.op != "input" and all(x.is_constant for x in self.operands)
        self.source = None
        self.type = self.infer()

    def infer(self) -> TensorType:
        """Return the result's type, or raise `InvalidOp` if there is none."""
        raise NotImplementedError

    def evaluate(self, *operands: Any, **unused: Any) -> Array:
        raise NotImplementedError

    @classmethod
    def by_field(cls, operands: Sequence[T]) -> Sequence[T | tuple[T, ...]]:
        """Return an item for each operand field: a variadic one's is a tuple."""
        last = len(cls.operand_fields) - 1
        return [*operands[:last], tuple(operands[last:])] if cls.is_variadic else operands

    def with_operands(self, operands: Sequence[Value]) -> Self:
        """Return the same op and source on other operands."""
        clone = copy.copy(self)
        vars(clone).update(zip(self.operand_fields, self.by_field(operands), strict=True))
        clone.__post_init__()
        clone.source = self.source
        return clone

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.attribute_fields}

    @property
    def shape(self) -> Ints:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return math.prod(self.type.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.type.dtype.itemsize

    @property
    def layer(self) -> str:
        return self.source.name if self.source else self.op

    def __repr__(self) -> str:
        return f"<top.{self.op} {self.type}>"

    def lift(self, other: Value | float) -> Value:
        """Return a number as a constant of this value's type."""
        if isinstance(other, Value):
            return other
        with np.errstate(over="ignore"):
            return _make("constant", np.array(other).astype(self.dtype))

    def __add__(self, other: Value | float) -> Value:
        return _make("add", self, self.lift(other))

    def __sub__(self, other: Value | float) -> Value:
        return _make("sub", self, self.lift(other))

    def __mul__(self, other: Value | float) -> Value:
        return _make("mul", self, self.lift(other))

    def __truediv__(self, other: Value | float) -> Value:
        return _make("div", self, self.lift(other))

    def __radd__(self, other: float) -> Value:
        return self + other

    def __rsub__(self, other: float) -> Value:
        return self.lift(other) - self

    def __rmul__(self, other: float) -> Value:
        return self * other

    def __rtruediv__(self, other: float) -> Value:
        return self.lift(other) / self

    def __neg__(self) -> Value:
        return _make("neg", self)

    def __invert__(self) -> Value:
        return _make("not", self)

    def __and__(self, other: Value) -> Value:
        return _make("and", self, other)

    def __or__(self, other: Value) -> Value:
        return _make("or", self, other)

    def __lt__(self, other: Value | float) -> Value:
        return _make("less", self, self.lift(other))

    def __le__(self, other: Value | float) -> Value:
        return _make("less_equal", self, self.lift(other))

    def __gt__(self, other: Value | float) -> Value:
        return self.lift(other) < self

    def __ge__(self, other: Value | float) -> Value:
        return self.lift(other) <= self


Values = tuple[Value, ...]


class OneOfSeveral(Value, abstract=True):
    """This is one result of an op that has several. Those with the same `call` are computed once.

    A subclass gives all their types in `infer_all`, and all their values in `evaluate_all`.
    """

    result: int

    @property
    def call(self) -> Hashable:
        others = (x for name, x in self.attributes.items() if name != "result")
        return self.op, self.operands, *others

    def infer_all(self) -> Sequence[TensorType]:
        raise NotImplementedError

    def evaluate_all(self, *operands: Array) -> Sequence[Array]:
        raise NotImplementedError

    def infer(self) -> TensorType:
        require(0 <= self.result < len(types := self.infer_all()), "there is no such result")
        return types[self.result]

    def evaluate(self, *operands: Array) -> Array:
        return self.evaluate_all(*operands)[self.result]


def _make(op: str, *fields: object) -> Value:
    return OPS[op](*fields)


def broadcast_shapes(*shapes: Ints) -> Ints:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            raise InvalidOp(f"shapes {' and '.join(map(format_shape, shapes))} do not broadcast")
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)


def common_dtype(*values: Value) -> DType:
    if any(value.dtype != values[0].dtype for value in values):
        raise InvalidOp(f"operand types differ: {', '.join(str(v.dtype) for v in values)}")
    return values[0].dtype
