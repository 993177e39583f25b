"""This module emits an epilogue: the fused elementwise ops, applied in registers before a store."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensormill.ir.value import Value
from tensormill_codegen.expressions import emit_op
from tensormill_codegen.formula import Anchor, Element, Epilogue, Formula, Gathered
from tensormill_codegen.kernel.values import Position, Vector
from tensormill_codegen.numerics import arithmetic
from tensormill_codegen.targets.cpu.kernels.base import Code, address


def compute(
    formula: Formula,
    code: Code,
    where: Sequence[Position],
    lanes: int,
    anchor: Vector | None = None,
    count: Position | None = None,
) -> Vector:
    """Compute the result for `lanes` elements along the last axis, from an address in each view.

    With `count`, only so many of them exist.
    """
    emitted: dict[Value, Vector] = {}
    for x in formula.expression.steps:
        match x:
            case Gathered():
                result = _gather(formula, code, x, where, emitted[x.index])
            case Element():
                view = formula.views[x.view]
                memory, place = code.memory(view), (where[x.view], lanes, view.strides[-1])
                result = memory.load(*place) if count is None else memory.load_first(*place, count)
            case Anchor():
                assert anchor is not None
                result = anchor
            case _:
                result = emit_op(code, x, [emitted[operand] for operand in x.operands])
        emitted[x] = result
    return result.broadcast(lanes)


def _gather(
    formula: Formula, code: Code, x: Gathered, where: Sequence[Position], indices: Vector
) -> Vector:
    view, start, lanes = formula.views[x.view], where[x.view], indices.lanes
    memory, step = code.memory(view), view.strides[-1]
    if isinstance(x.index, Element) and not formula.views[x.index.view].strides[-1]:
        index = arithmetic.wrap_index(indices.part(0, 1), x.extent)
        return memory.load(start + index.to_index() * x.stride, lanes, step)
    safe = arithmetic.wrap_index(indices, x.extent)
    return memory.collect([start + safe.to_index(i) * x.stride + i * step for i in range(lanes)])


@dataclass(frozen=True)
class Row:
    code: Code
    epilogue: Epilogue
    # An address in each of the epilogue's views.
    starts: Sequence[Position]

    @classmethod
    def at(cls, code: Code, epilogue: Epilogue, flat: Position) -> "Row":
        """Return the row at a row-major position over all axes but the last."""
        return cls(
            code, epilogue, [address(view, flat, range(view.rank - 1)) for view in epilogue.views]
        )

    def moved(self, axis: int, steps: Position) -> "Row":
        starts = [
            at + steps * view.strides[axis] for at, view in zip(self.starts, self.epilogue.views)
        ]
        return Row(self.code, self.epilogue, starts)

    def write(self, column: Position, lanes: int, anchor: Vector | None = None) -> None:
        """Apply the epilogue and store the result. A wider `anchor` is cut to `lanes`."""
        where, out = self.moved(-1, column).starts, self.epilogue.out
        result = compute(
            self.epilogue.formula, self.code, where, lanes, anchor and anchor.part(0, lanes)
        )
        self.code.memory(out).store(where[-1], result, out.strides[-1])
