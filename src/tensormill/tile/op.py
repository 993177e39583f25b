"""This module defines the `top` op that runs a user's tile kernel."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.ir.value import OneOfSeveral, TensorType, Values, require
from tensormill.tensors import Array
from tensormill.tile.interpreter import interpret
from tensormill.tile.parsing import parse
from tensormill.tile.program import Program


class Kernel(OneOfSeveral):
    """This is one result of the tile kernel in `text`."""

    inputs: Values
    text: str

    @property
    def candidates(self) -> list[Program]:
        """Return the candidates, which all compute the same. The first defines the meaning."""
        return [program for _, program in parse(self.text)]

    def infer_all(self) -> Sequence[TensorType]:
        results = [x.type for x in self.candidates[0].outputs]
        for candidate in self.candidates:
            takes, gives = (
                [x.type for x in side] for side in (candidate.inputs, candidate.outputs)
            )
            require(takes == [x.type for x in self.inputs], "the kernel takes other types")
            require(gives == results, "the kernel's candidates give different types")
        return results

    def evaluate_all(self, *operands: Array) -> Sequence[Array]:
        return interpret(self.candidates[0], operands)
