"""This module defines ops that combine the elements along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensormill.ir.ops.elementwise import FLOATS, NUMBERS, require_kind
from tensormill.ir.value import TensorType, Value, require
from tensormill.tensors import F64, I64, Array, DType, Ints, is_float

COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def identity(combine: str, dtype: DType) -> Any:
    """Return the value that leaves others unchanged when combined with them."""
    if combine in ("add", "mul"):
        return int(combine == "mul")
    low, high = (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if combine == "max" else high


def accumulator(combine: str, dtype: DType) -> DType:
    """Return the type to accumulate in. Long float sums would drift in their own type."""
    return F64 if combine == "add" and is_float(dtype) else dtype


def softmax(x: Array) -> Array:
    exponentials: Array = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    exponentials /= exponentials.sum(-1, keepdims=True)
    return exponentials


class Reduce(Value):
    """Combines by `add`, `mul`, `max` or `min`. Reduced axes stay, with size 1."""

    x: Value
    axes: Ints
    combine: str

    def infer(self) -> TensorType:
        require(self.combine in COMBINERS, f"cannot combine by {self.combine}")
        require_kind(self, self.x.dtype, NUMBERS)
        valid = [axis for axis in range(self.x.rank) if axis in self.axes]
        require(list(self.axes) == valid, f"axes {list(self.axes)} do not fit rank {self.x.rank}")
        shape = tuple(1 if axis in self.axes else n for axis, n in enumerate(self.x.shape))
        return TensorType(self.x.dtype, shape)

    def evaluate(self, x: Array) -> Array:
        wide, start = accumulator(self.combine, x.dtype), identity(self.combine, x.dtype)
        result = COMBINERS[self.combine].reduce(x, self.axes, wide, keepdims=True, initial=start)
        return np.asarray(result).astype(x.dtype)


class RowOp(Value, abstract=True):
    """An op along the last axis."""

    x: Value

    def row_type(self, kinds: str) -> TensorType:
        require(self.x.rank > 0, f"{self.op} needs an axis")
        require_kind(self, self.x.dtype, kinds)
        return self.x.type


class Scan(RowOp):
    """The running result of `add` or `mul` along the last axis."""

    combine: str

    def infer(self) -> TensorType:
        require(self.combine in ("add", "mul"), f"cannot combine by {self.combine}")
        return self.row_type(NUMBERS)

    def evaluate(self, x: Array) -> Array:
        return COMBINERS[self.combine].accumulate(x, -1, x.dtype)


class TopK(RowOp):
    """The positions of the `k` largest or smallest along the last axis, best first.

    Equals keep their order, and NaN is above every number.
    """

    k: int
    largest: bool

    def infer(self) -> TensorType:
        *rows, length = self.row_type(NUMBERS).shape
        require(self.k <= length, f"cannot pick {self.k} of {length}")
        return TensorType(I64, (*rows, self.k))

    def evaluate(self, x: Array) -> Array:
        if not self.largest:
            return np.argsort(x, -1, stable=True)[..., : self.k]
        ascending = np.argsort(x[..., ::-1], -1, stable=True)
        return np.asarray(x.shape[-1] - 1 - ascending[..., ::-1][..., : self.k])


class Softmax(RowOp):
    """Computes a softmax along the last axis."""

    def infer(self) -> TensorType:
        return self.row_type(FLOATS)

    def evaluate(self, x: Array) -> Array:
        return softmax(x)


class LayerNorm(RowOp):
    """Gives the last axis mean 0 and variance 1. Scale and shift are separate ops."""

    epsilon: float

    def infer(self) -> TensorType:
        return self.row_type(FLOATS)

    def evaluate(self, x: Array) -> Array:
        centred = x - x.mean(-1, F64, keepdims=True).astype(x.dtype)
        variance = np.square(centred).mean(-1, F64, keepdims=True)
        return np.asarray(centred / np.sqrt(variance + self.epsilon).astype(x.dtype))
