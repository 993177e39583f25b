"""This module defines the values of a kernel, with operators that emit MLIR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from mlir import ir

from tensormill.ir import sizes
from tensormill.ir.dialect import integer
from tensormill.tensors import BOOL, DType

# `arith`'s numbers for its predicates: on floats (false for NaN), signed and unsigned integers.
_PREDICATES = {"==": (1, 0, 0), "<": (4, 2, 6), "<=": (5, 3, 7)}


class Emitter(Protocol):
    """This is what values need of the `KernelBuilder` that they belong to."""

    has_fma: bool
    has_scalars: bool
    has_c_library: bool
    has_f16: bool
    may_reorder_sums: bool

    def emit(self, op: str, result: Any, operands: Sequence[Any], **attributes: Any) -> Any: ...
    def assembly(
        self, text: str, constraints: str, *operands: Any, is_fixed: bool = False
    ) -> Any: ...
    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Vector: ...
    def vector_type(self, dtype: DType, lanes: int) -> Any: ...
    def index_value(self, position: Position, /) -> Any: ...
    def on_indices(self, op: str, x: Any, y: Any) -> Any: ...
    def to_vector(self, position: Position, /) -> Vector: ...
    def held(self, dtype: DType) -> DType: ...
    def from_scalars(self, scalars: Sequence[Any], dtype: DType) -> Vector: ...
    def call(self, name: str, *operands: Vector) -> Vector: ...
    def intrinsic(self, name: str, like: Vector, *operands: Vector) -> Vector: ...
    def quick(self, name: str, *operands: Vector) -> Vector | None: ...
    def fail_if(self, condition: Vector, status: int) -> None: ...


@dataclass(slots=True, eq=False)
class Index:
    """An index is a position or a count that is known only at run time: `base + offset`.

    The constant part stays apart until it is used, so that it ends up in the address.
    """

    kb: Emitter
    base: Any
    offset: int = 0

    def _apply(self, op: str, other: Position) -> Index:
        kb = self.kb
        return Index(kb, kb.on_indices(op, kb.index_value(self), kb.index_value(other)))

    def __add__(self, other: Position) -> Index:
        if sizes.is_open(other):
            other = Index(self.kb, self.kb.index_value(other))
        if isinstance(other, int):
            return Index(self.kb, self.base, self.offset + other)
        total = self.kb.on_indices("arith.addi", self.base, other.base)
        return Index(self.kb, total, self.offset + other.offset)

    def __sub__(self, other: Position) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Position:
        return self * -1 + other

    def __mul__(self, factor: int) -> Position:
        if factor in (0, 1):
            return self if factor else 0
        return Index(self.kb, self.base)._apply("arith.muli", factor) + self.offset * factor

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, divisor: int) -> Index:
        """Divide a position that is not negative."""
        return self if divisor == 1 else self._apply("arith.divui", sizes.larger(divisor, 1))

    def __mod__(self, divisor: int) -> Position:
        return 0 if divisor == 1 else self._apply("arith.remui", sizes.larger(divisor, 1))

    def __lt__(self, other: Position) -> Vector:
        return self.kb.to_vector(self) < self.kb.to_vector(other)


Position = Index | int


def smaller(a: Position, b: Position) -> Position:
    if isinstance(a, Index):
        return a._apply("arith.minsi", b)
    return b._apply("arith.minsi", a) if isinstance(b, Index) else sizes.smaller(a, b)


@dataclass(slots=True, eq=False)
class Vector:
    """A vector holds `lanes` values of one type. A scalar is a vector of one lane."""

    kb: Emitter
    value: Any
    dtype: DType
    lanes: int
    # What every lane holds, if it is a constant.
    number: Any = None

    def like(self, other: Vector | float) -> Vector:
        """Return a number, or a scalar, with this vector's lanes."""
        if isinstance(other, Vector):
            return other.broadcast(self.lanes)
        return self.kb.constant(other, self.dtype, self.lanes)

    def apply(self, op: str, *others: Vector | float) -> Vector:
        """Emit any MLIR op whose operands and result all have this vector's type."""
        operands = [self.value, *(self.like(other).value for other in others)]
        return Vector(self.kb, self.kb.emit(op, self.value.type, operands), self.dtype, self.lanes)

    def _convert(
        self, op: str, dtype: DType, lanes: int, *others: Vector, **attributes: Any
    ) -> Vector:
        operands = [self.value, *(other.value for other in others)]
        result = self.kb.emit(op, self.kb.vector_type(dtype, lanes), operands, **attributes)
        return Vector(self.kb, result, dtype, lanes)

    def _by_kind(self, on_floats: str, on_signed: str, on_unsigned: str = "") -> str:
        kinds = {"f": on_floats, "i": on_signed}
        return "arith." + kinds.get(self.dtype.kind, on_unsigned or on_signed)

    def __add__(self, other: Vector | float) -> Vector:
        return self.apply(self._by_kind("addf", "addi"), other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self.apply(self._by_kind("subf", "subi"), other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self.apply(self._by_kind("mulf", "muli"), other)

    def __truediv__(self, other: Vector | float) -> Vector:
        """Divide. On integers, the caller must rule out a zero divisor and overflow."""
        return self.apply(self._by_kind("divf", "divsi", "divui"), other)

    def __mod__(self, other: Vector | float) -> Vector:
        return self.apply(self._by_kind("remf", "remsi", "remui"), other)

    def __neg__(self) -> Vector:
        return self.apply("arith.negf") if self.dtype.kind == "f" else self.like(0) - self

    def __abs__(self) -> Vector:
        if self.dtype.kind == "f":
            return self.apply("math.absf")
        return (self < 0).select(-self, self)

    def __and__(self, other: Vector | int) -> Vector:
        return self.apply("arith.andi", other)

    def __or__(self, other: Vector | int) -> Vector:
        return self.apply("arith.ori", other)

    def __xor__(self, other: Vector | int) -> Vector:
        return self.apply("arith.xori", other)

    def __invert__(self) -> Vector:
        return self ^ -1

    def __lshift__(self, count: Vector | int) -> Vector:
        return self.apply("arith.shli", count)

    def __rshift__(self, count: Vector | int) -> Vector:
        return self.apply(self._by_kind("", "shrsi", "shrui"), count)

    def _compare(self, relation: str, other: Vector | float) -> Vector:
        predicate = _PREDICATES[relation][{"f": 0, "i": 1}.get(self.dtype.kind, 2)]
        op = self._by_kind("cmpf", "cmpi")
        return self._convert(op, BOOL, self.lanes, self.like(other), predicate=integer(predicate))

    def equals(self, other: Vector | float) -> Vector:
        return self._compare("==", other)

    def __lt__(self, other: Vector | float) -> Vector:
        return self._compare("<", other)

    def __le__(self, other: Vector | float) -> Vector:
        return self._compare("<=", other)

    def __gt__(self, other: Vector | float) -> Vector:
        return self.like(other) < self

    def __ge__(self, other: Vector | float) -> Vector:
        return self.like(other) <= self

    def is_nan(self) -> Vector:
        return ~self.equals(self)

    def select(self, if_set: Vector, otherwise: Vector | float) -> Vector:
        return self._convert(
            "arith.select", if_set.dtype, self.lanes, if_set, if_set.like(otherwise)
        )

    def at_least(self, bound: Vector | float) -> Vector:
        """Return the larger of this and the bound.

        A NaN here stays, and a NaN bound does nothing. It is one instruction on x86.
        """
        return (self < bound).select(self.like(bound), self)

    def at_most(self, bound: Vector | float) -> Vector:
        return (self > bound).select(self.like(bound), self)

    def fma(self, factor: Vector | float, addend: Vector | float) -> Vector:
        """Return `self * factor + addend`, rounded once if the target can."""
        if self.dtype.kind == "f" and self.kb.has_fma:
            return self.apply("math.fma" if self.kb.has_scalars else "vector.fma", factor, addend)
        return self * factor + addend

    def to(self, dtype: DType) -> Vector:
        """Convert each value. A float must be within an integer type's range."""
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return ~self.equals(0)
        growth = dtype.itemsize - (0 if self.dtype == BOOL else self.dtype.itemsize)
        if dtype.kind == "f":
            op = self._by_kind("extf" if growth > 0 else "truncf", "sitofp", "uitofp")
        elif self.dtype.kind == "f":
            op = "arith.fptosi" if dtype.kind == "i" else "arith.fptoui"
        elif not growth:
            return self.bits_as(dtype)
        else:
            op = self._by_kind("", "extsi", "extui") if growth > 0 else "arith.trunci"
        return self._convert(op, dtype, self.lanes)

    def bits_as(self, dtype: DType) -> Vector:
        """Reinterpret the bits. A type of another size changes the number of lanes."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        if self.kb.vector_type(dtype, lanes) == self.value.type:
            return Vector(self.kb, self.value, dtype, lanes)
        return self._convert(
            "arith.bitcast" if lanes == self.lanes else "vector.bitcast", dtype, lanes
        )

    def broadcast(self, lanes: int) -> Vector:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, f"{self.lanes} lanes meet {lanes}"
        if self.number is not None:
            return self.kb.constant(self.number, self.dtype, lanes)
        splat = self.kb.emit(
            "vector.broadcast", self.kb.vector_type(self.dtype, lanes), [self.scalar()]
        )
        return Vector(self.kb, splat, self.dtype, lanes)

    def shuffle(self, other: Vector, picks: Sequence[int]) -> Vector:
        """Pick from this vector's lanes followed by the other's."""
        mask = ir.DenseI64ArrayAttr.get(list(picks))
        return self._convert("vector.shuffle", self.dtype, len(picks), other, mask=mask)

    def part(self, start: int, lanes: int) -> Vector:
        return self if lanes == self.lanes else self.shuffle(self, range(start, start + lanes))

    def widen(self, lanes: int, fill: float) -> Vector:
        if lanes == self.lanes:
            return self
        return self.shuffle(self.like(fill), [min(i, self.lanes) for i in range(lanes)])

    def fold(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """Combine all lanes into one."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        rest = combine(self.part(0, half), self.part(half, half)).fold(combine)
        return combine(rest, self.part(self.lanes - 1, 1)) if self.lanes % 2 else rest

    def scalar(self, lane: int = 0) -> Any:
        """Return one lane as an MLIR scalar."""
        if self.lanes == 1 and self.kb.has_scalars:
            return self.value
        position = ir.DenseI64ArrayAttr.get([lane])
        element = self.value.type.element_type
        return self.kb.emit("vector.extract", element, [self.value], static_position=position)

    def to_index(self, lane: int = 0) -> Index:
        cast = self.kb.emit("arith.index_cast", ir.IndexType.get(), [self.scalar(lane)])
        return Index(self.kb, cast)


def combination(terms: Iterable[tuple[float, Vector]]) -> Vector:
    """Return the sum of the vectors, each times its factor."""
    (factor, total), *rest = sorted((t for t in terms if t[0]), key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, x in rest:
        total = total + x if factor == 1 else total - x if factor == -1 else x.fma(factor, total)
    return total
