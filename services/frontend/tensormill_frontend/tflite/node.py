"""This module defines what a TFLite operator's converter sees, and how it is registered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.tensors import DType, Ints
from tensormill_frontend.building import Builder
from tensormill_frontend.refusing import unless
from tensormill_frontend.tflite.model import Model, Operator, Scales

# Takes the node and its inputs, with None for those left out. Gives a result, or a list of them.
Convert = TypeVar("Convert", bound=Callable[..., Any])
# How a converter takes quantized tensors. "floats" gets them dequantized, and its results are
# quantized again. So does "moves", unless all have the same scales. "levels" gets them as they are.
Takes = Literal["floats", "moves", "levels"]
CONVERTERS: dict[str, tuple[Callable[..., Any], Takes]] = {}
# These are tried first on quantized operands. Each gives the reference kernel's integers, or None.
EXACT: dict[str, Callable[..., Value | None]] = {}
# By the schema's number for a fused activation.
_CLIPS = {0: (-np.inf, np.inf), 1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}
_TANH = 4


def converts(*kinds: str, takes: Takes = "floats") -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        CONVERTERS.update(dict.fromkeys(kinds, (convert, takes)))
        return convert

    return register


def exactly(*kinds: str) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        EXACT.update(dict.fromkeys(kinds, convert))
        return convert

    return register


def clipped(x: Value, low: float, high: float) -> Value:
    x = top.maximum(x, low) if low > -np.inf else x
    return top.minimum(x, high) if high < np.inf else x


@dataclass(frozen=True)
class Node:
    operator: Operator
    name: str
    model: Model
    builder: Builder
    region: Ints
    # Converts a subgraph on these inputs, under a name and in a region.
    enter: Callable[[int, Sequence[Value], str, Ints], list[Value]]

    def __getitem__(self, option: str) -> Any:
        """Return an option. An operator that has no table of them has zeros."""
        return getattr(self.operator.options, option) if self.operator.options else 0

    @property
    def kind(self) -> str:
        return self.operator.kind

    @property
    def dtype(self) -> DType:
        return self.operator.outputs[0].dtype

    def scales(self, position: int) -> Scales | None:
        tensor = self.operator.inputs[position]
        return tensor.scales if tensor else None

    def sizes(self, x: Value) -> Ints:
        return self.builder.sizes(x)

    def ints(self, x: Value, role: str) -> Ints:
        return tuple(int(n) for n in self.builder.array(x, role).flat)

    @property
    def limits(self) -> tuple[float, float]:
        """Return what its fused activation clips to."""
        number = getattr(self.operator.options, "fusedActivationFunction", 0)
        unless(number in _CLIPS, f"the fused activation number {number}")
        return _CLIPS[number]

    def activated(self, x: Value) -> Value:
        is_tanh = self["fusedActivationFunction"] == _TANH
        return top.Tanh(x) if is_tanh else clipped(x, *self.limits)
