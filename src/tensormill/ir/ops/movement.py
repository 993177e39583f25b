"""This module defines ops that move elements without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensormill.ir import sizes
from tensormill.ir.ops.elementwise import wrap_indices
from tensormill.ir.ops.reductions import COMBINERS
from tensormill.ir.ops.sizes import agreed, expect
from tensormill.ir.value import (
    TensorType,
    Value,
    ViewOp,
    common_dtype,
    require,
)
from tensormill.tensors import I64, Array, Ints, format_shape


def replaced(shape: Ints, axis: int, *new: int) -> Ints:
    """Return the shape with one axis replaced by any number of others."""
    require(0 <= axis < len(shape), f"there is no axis {axis} in rank {len(shape)}")
    return (*shape[:axis], *new, *shape[axis + 1 :])


class Reshape(ViewOp):
    to: Ints

    def infer(self) -> TensorType:
        require(
            sizes.same(math.prod(self.to), self.x.size),
            f"cannot reshape {format_shape(self.x.shape)} to {format_shape(self.to)}",
        )
        return TensorType(self.x.dtype, self.to)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.to)


class Transpose(ViewOp):
    """Axis `i` of the result is axis `perm[i]` of the operand."""

    perm: Ints

    def infer(self) -> TensorType:
        require(
            sorted(self.perm) == list(range(self.x.rank)),
            f"{list(self.perm)} is not a permutation of {self.x.rank} axes",
        )
        return TensorType(self.x.dtype, tuple(self.x.shape[axis] for axis in self.perm))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)


class Broadcast(ViewOp):
    to: Ints

    def infer(self) -> TensorType:
        problem = f"cannot broadcast {format_shape(self.x.shape)} to {format_shape(self.to)}"
        require(self.x.rank <= len(self.to), problem)
        for size, wanted in zip(self.x.shape[::-1], self.to[::-1]):
            can_stretch = not sizes.cannot_stretch(size, wanted)
            require(sizes.same(size, wanted) | (can_stretch and sizes.same(size, 1)), problem)
        return TensorType(self.x.dtype, self.to)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, self.to)


class Slice(ViewOp):
    """`count` elements along one axis, from `start` in steps of `step`, which may be negative."""

    axis: int
    start: int
    count: int
    step: int = 1

    def infer(self) -> TensorType:
        shape = replaced(self.x.shape, self.axis, self.count)
        ends = (self.start, self.start + (self.count - 1) * self.step)
        low, high = ends if self.step > 0 else ends[::-1]
        inside = (low >= 0) & (high < self.x.shape[self.axis])
        problem = f"the slice is outside {format_shape(self.x.shape)}"
        require(self.step and inside | (self.count <= 0), problem)
        return TensorType(self.x.dtype, shape)

    def evaluate(self, x: Array) -> Array:
        before = (slice(None),) * self.axis
        return x[*before, self.start :: self.step][*before, : self.count]


class Concat(Value):
    """Joins two tensors."""

    x: Value
    y: Value
    axis: int

    def fitted(self) -> Sequence[Value]:
        shape = tuple(map(agreed, self.x.shape, self.y.shape))
        if self.x.rank != self.y.rank:
            return self.operands
        return [expect(x, replaced(shape, self.axis, x.shape[self.axis])) for x in self.operands]

    def infer(self) -> TensorType:
        x, y, axis = self.x.shape, self.y.shape, self.axis
        require(
            replaced(x, axis, 0) == replaced(y, axis, 0),
            f"cannot join {format_shape(x)} and {format_shape(y)} along axis {axis}",
        )
        return TensorType(common_dtype(self.x, self.y), replaced(x, axis, x[axis] + y[axis]))

    def evaluate(self, x: Array, y: Array) -> Array:
        return np.concatenate((x, y), self.axis)


class Pad(Value):
    """Surrounds `x` with the scalar `fill`."""

    x: Value
    fill: Value
    before: Ints
    after: Ints

    def infer(self) -> TensorType:
        require(len(self.before) == len(self.after) == self.x.rank, "each axis needs two pads")
        for amount in self.before + self.after:
            require(amount >= 0, "a pad is negative")
        require(self.fill.rank == 0, "the fill is not a scalar")
        shape = tuple(map(sum, zip(self.before, self.x.shape, self.after)))
        return TensorType(common_dtype(self.x, self.fill), shape)

    def evaluate(self, x: Array, fill: Array) -> Array:
        result = np.full(self.shape, fill, x.dtype)
        result[tuple(slice(b, b + n) for b, n in zip(self.before, x.shape))] = x
        return result


class Gather(Value):
    """`numpy.take`. Indices are treated as by `wrap_index`."""

    x: Value
    indices: Value
    axis: int

    def infer(self) -> TensorType:
        require(self.indices.dtype == I64, "indices must be int64")
        shape = replaced(self.x.shape, self.axis, *self.indices.shape)
        require(
            (self.x.shape[self.axis] > 0) | (self.indices.size <= 0), "cannot index an empty axis"
        )
        return TensorType(self.x.dtype, shape)

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.take(x, wrap_indices(indices, x.shape[self.axis]), self.axis)


class Scatter(Value):
    """A matrix in which, for each `i` in order, row `indices[i]` is combined with `updates[i]`.

    Indices are treated as by `wrap_index`.
    """

    x: Value
    indices: Value
    updates: Value
    combine: str

    def fitted(self) -> Sequence[Value]:
        return self.x, self.indices, expect(self.updates, (self.indices.size, *self.x.shape[1:]))

    def infer(self) -> TensorType:
        require(self.combine in ("replace", *COMBINERS), f"cannot combine by {self.combine}")
        require(self.x.rank == 2 and self.indices.rank == 1, "scatter takes a matrix and a vector")
        require(self.indices.dtype == I64, "indices must be int64")
        require(self.updates.shape == (self.indices.size, self.x.shape[1]), "updates do not fit")
        require((self.x.shape[0] > 0) | (self.indices.size <= 0), "cannot index an empty axis")
        return TensorType(common_dtype(self.x, self.updates), self.x.shape)

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        result, rows = x.copy(), wrap_indices(indices, len(x))
        if self.combine == "replace":
            result[rows] = updates
        else:
            COMBINERS[self.combine].at(result, rows, updates)
        return result
