"""This module defines ops with no operands."""

from __future__ import annotations

from tensormill.ir.value import TensorType, Value
from tensormill.tensors import Array


class Input(Value):
    """An argument of the graph."""

    name: str
    declared: TensorType

    def infer(self) -> TensorType:
        return self.declared


class Constant(Value):
    """Known data. In MLIR, a large one is a `top.weight`, which names it by digest and key."""

    array: Array
    stored: tuple[str, str] | None = None

    def infer(self) -> TensorType:
        return TensorType(self.array.dtype, self.array.shape)

    def evaluate(self) -> Array:
        return self.array
