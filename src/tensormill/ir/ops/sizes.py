"""This module defines the ops that turn open sizes into tensors and back, and that check them."""

from __future__ import annotations

import numpy as np

from tensormill.ir import sizes
from tensormill.ir.value import TensorType, Value, ViewOp, require
from tensormill.tensors import I64, Array, Ints, format_shape


class Arange(Value):
    """Counts `count` int64 values up from `start`. One of the two is an open size."""

    start: int
    count: int
    # The loop body that it must stay in, since it may fail or be large where that does not run.
    body: Ints = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.region = max(self.region, self.body, key=len)

    def infer(self) -> TensorType:
        return TensorType(I64, (self.count,))

    def evaluate(self) -> Array:
        return np.arange(self.count, dtype=I64) + self.start


class Measure(ViewOp):
    """Gives a symbol the value of an int64 scalar, clipped to the symbol's range.

    Any op that mentions the symbol depends on this one. The value is known not to pass `most`.
    """

    defined: int
    most: int

    @property
    def symbol(self) -> sizes.Symbol:
        (symbol,) = sizes.symbols_in([self.defined])
        return symbol

    def infer(self) -> TensorType:
        require(self.x.type == TensorType(I64, ()), "a size is not an int64 scalar")
        return self.x.type

    def evaluate(self, x: Array) -> Array:
        return x


class Require(ViewOp):
    """Gives its operand, and fails the run with the message if the size `slack` is negative."""

    slack: int
    message: str

    def infer(self) -> TensorType:
        require(self.slack >= 0, self.message)
        return self.x.type

    def evaluate(self, x: Array) -> Array:
        return x


class Expect(ViewOp):
    """Gives its operand another expression for its shape. The run fails if the two differ."""

    to: Ints

    def infer(self) -> TensorType:
        problem = f"a tensor of {format_shape(self.x.shape)} must be {format_shape(self.to)}"
        require(self.x.rank == len(self.to), problem)
        for size, wanted in zip(self.x.shape, self.to):
            require(sizes.same(size, wanted), problem)
        return TensorType(self.x.dtype, self.to)

    def evaluate(self, x: Array) -> Array:
        return x


def expect(x: Value, shape: Ints) -> Value:
    """Return `x` with that shape, if open sizes may make it so. Otherwise return it as it is."""
    may_fit = x.rank == len(shape) and all(
        sizes.same(*pair) is not False for pair in zip(x.shape, shape)
    )
    return Expect(x, shape) if may_fit and x.shape != shape else x


def expect_axis(x: Value, axis: int, size: int) -> Value:
    shape = list(x.shape)
    shape[axis] = size
    return expect(x, tuple(shape))


def agreed(x: int, y: int) -> int:
    """Return the simpler of two sizes that must be equal."""
    return min(x, y, key=lambda size: (sizes.is_open(size), len(str(size))))
