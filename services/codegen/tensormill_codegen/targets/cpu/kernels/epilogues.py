"""Emits a kernel's epilogue: the fused elementwise ops, applied in registers before the store."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensormill_codegen.formula import Epilogue, Formula, Term
from tensormill_codegen.kernel.values import Position, Vector
from tensormill_codegen.numerics import arithmetic
from tensormill_codegen.targets.cpu.kernels.base import Code, address


def compute(
    formula: Formula,
    code: Code,
    where: Sequence[Position],
    lanes: int,
    anchor: Vector | None = None,
) -> Vector:
    """The result for `lanes` elements along the last axis, from an address in each view."""
    values: list[Vector] = []
    for term in formula.terms:
        operands = [values[index] for index in term.operands]
        if term.op == "anchor":
            assert anchor is not None
            value = anchor
        elif term.op == "number":
            exact = np.frombuffer(bytes(term.setting), code.held(term.dtype))[0]
            value = code.constant(exact, exact.dtype, lanes)
        elif term.op == "load":
            view = formula.views[term.setting[0]]
            value = code.memory(view).load(where[term.setting[0]], lanes, view.strides[-1])
        elif term.op == "gather":
            value = _gather(formula, code, term, where, operands[0])
        else:
            source = formula.terms[term.operands[0]].dtype
            value = arithmetic.apply(term.op, operands, source, term.dtype, term.setting)
        values.append(value)
    return values[-1]


def _gather(
    formula: Formula, code: Code, term: Term, where: Sequence[Position], indices: Vector
) -> Vector:
    slot, extent, stride = term.setting
    memory, step, lanes = (
        code.memory(formula.views[slot]),
        formula.views[slot].strides[-1],
        indices.lanes,
    )
    source = formula.terms[term.operands[0]]
    if source.op == "load" and not formula.views[source.setting[0]].strides[-1]:
        index = arithmetic.wrap_index(indices.part(0, 1), extent)
        return memory.load(where[slot] + index.to_index() * stride, lanes, step)
    safe = arithmetic.wrap_index(indices, extent)
    return memory.collect(
        [where[slot] + safe.to_index(i) * stride + i * step for i in range(lanes)]
    )


@dataclass(frozen=True)
class Row:
    code: Code
    epilogue: Epilogue
    # An address in each of the epilogue's views.
    starts: Sequence[Position]

    @classmethod
    def at(cls, code: Code, epilogue: Epilogue, flat: Position) -> "Row":
        """The row at a row-major position over all axes but the last."""
        return cls(
            code, epilogue, [address(view, flat, range(view.rank - 1)) for view in epilogue.views]
        )

    def moved(self, axis: int, steps: Position) -> "Row":
        starts = [
            at + steps * view.strides[axis] for at, view in zip(self.starts, self.epilogue.views)
        ]
        return Row(self.code, self.epilogue, starts)

    def write(self, column: Position, lanes: int, anchor: Vector | None = None) -> None:
        """A wider `anchor` is cut to `lanes`."""
        where, out = self.moved(-1, column).starts, self.epilogue.out
        result = compute(
            self.epilogue.formula, self.code, where, lanes, anchor and anchor.part(0, lanes)
        )
        self.code.memory(out).store(where[-1], result, out.strides[-1])
