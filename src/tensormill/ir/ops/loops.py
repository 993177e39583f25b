"""This module defines loops. A branch is a loop that runs at most once.

A body is not a graph of its own. Its ops stand among the others, and each knows its `region`: the
innermost body that one of its operands or symbols belongs to. So every pass works inside bodies as
it is, and none can match across the edge of one.
"""

from __future__ import annotations

from collections.abc import Hashable

from tensormill.ir import sizes
from tensormill.ir.value import TensorType, Value, Values, require
from tensormill.tensors import BOOL, I64, Array, DType, Ints


class InBody(Value, abstract=True):
    # The numbers of the loops around it, outermost first.
    body: Ints

    def __post_init__(self) -> None:
        super().__post_init__()
        self.region, self.is_constant = self.body, False


class Enter(InBody):
    """Brings a value into a loop's body, so that what reads it runs only when the body does."""

    x: Value

    def infer(self) -> TensorType:
        return self.x.type

    def evaluate(self, x: Array) -> Array:
        return x


class Carried(InBody):
    """Gives one of a loop's states, as it is at the start of an iteration."""

    state: int
    element: DType
    to: Ints

    def infer(self) -> TensorType:
        return TensorType(self.element, self.to)


class While(Value):
    """Runs a body while the last of its `states` is true, and at most `limit` times.

    The operands are the states' first values, their next ones, and rows that are collected from
    each iteration. The results are the last states, the stacked rows, and the number of iterations.
    The op stands once for each `result`, with its shape. The symbol `counter` counts from 0.
    """

    values: Values
    body: Ints
    states: int
    limit: int
    counter: int
    result: int
    to: Ints

    def __post_init__(self) -> None:
        super().__post_init__()
        self.region, self.is_constant = self.body[:-1], False

    @property
    def call(self) -> Hashable:
        return self.body

    @property
    def symbol(self) -> sizes.Symbol:
        (symbol,) = sizes.symbols_in([self.counter])
        return symbol

    @property
    def first(self) -> Values:
        return self.values[: self.states]

    @property
    def following(self) -> Values:
        return self.values[self.states : 2 * self.states]

    @property
    def rows(self) -> Values:
        return self.values[2 * self.states :]

    def infer(self) -> TensorType:
        require(self.first[-1].type == TensorType(BOOL, ()), "the condition is not a boolean")
        for first, following in zip(self.first, self.following, strict=True):
            is_alike = (first.dtype, first.rank) == (following.dtype, following.rank)
            require(is_alike, f"a state changes from {first.type} to {following.type}")
        dtypes = [*(x.dtype for x in (*self.first, *self.rows)), I64]
        return TensorType(dtypes[self.result], self.to)
