"""The op that runs a user's tile kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensormill.ir.value import TensorType, Value, require
from tensormill.tensors import Array

if TYPE_CHECKING:
    from tensormill.tile.program import Program


class Kernel(Value):
    """One result of the tile kernel in `text`. Operands beyond its inputs repeat the first."""

    ARITY = 8
    x0: Value
    x1: Value
    x2: Value
    x3: Value
    x4: Value
    x5: Value
    x6: Value
    x7: Value
    text: str
    result: int

    @classmethod
    def of(cls, inputs: Sequence[Value], text: str, result: int) -> Kernel:
        operands = [*inputs, *[inputs[0]] * (cls.ARITY - len(inputs))]
        return cls(**dict(zip(cls.operand_fields, operands)), text=text, result=result)

    @property
    def candidates(self) -> list[Program]:
        """They all compute the same. The first is the meaning."""
        from tensormill.tile.parsing import parse

        return [program for _, program in parse(self.text)]

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.operands[: len(self.candidates[0].inputs)]

    def infer(self) -> TensorType:
        results = [x.type for x in self.candidates[0].outputs]
        for each in self.candidates:
            takes, gives = ([x.type for x in side] for side in (each.inputs, each.outputs))
            require(takes == [x.type for x in self.inputs], "the kernel takes other types")
            require(gives == results, "the kernel's candidates give different types")
        return results[self.result]

    def evaluate(self, *operands: Array) -> Array:
        from tensormill.tile.interpreter import interpret

        return interpret(self.candidates[0], operands)[self.result]
