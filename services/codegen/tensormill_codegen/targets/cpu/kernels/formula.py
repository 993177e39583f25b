"""Fused elementwise ops, which every kernel that computes a tensor applies before it stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensormill.kernel.values import Position, Vector
from tensormill.tensors import Array, DType, Ints
from tensormill_codegen.targets.cpu.kernels import arithmetic
from tensormill_codegen.targets.cpu.kernels.base import Code, address, storage
from tensormill_codegen.targets.cpu.kernels.casts import cast, quantize
from tensormill_codegen.views import View


class Term(NamedTuple):
    """An elementwise `top` op on earlier terms, or one of these:

    - `anchor`: what the kernel itself has computed;
    - `number`: a constant, with its bytes as the setting;
    - `load`: the setting is a view's number;
    - `gather`: an element of the view, moved by the operand times a stride.
    """

    op: str
    dtype: DType
    operands: Ints = ()
    setting: Ints = ()


def number(value: Array) -> Term:
    return Term("number", value.dtype, setting=tuple(value.tobytes()))


@dataclass(frozen=True)
class Formula:
    """The last term is the result. All views have the shape of the loop nest."""

    terms: tuple[Term, ...]
    views: tuple[View, ...]

    def compute(
        self, code: Code, where: Sequence[Position], lanes: int, anchor: Vector | None = None
    ) -> Vector:
        """The result for `lanes` elements along the last axis, from an address in each view."""
        values: list[Vector] = []
        for term in self.terms:
            operands = [values[index] for index in term.operands]
            if term.op == "anchor":
                assert anchor is not None
                value = anchor
            elif term.op == "number":
                exact = np.frombuffer(bytes(term.setting), storage(term.dtype))[0]
                value = code.constant(exact, exact.dtype, lanes)
            elif term.op == "load":
                view = self.views[term.setting[0]]
                value = code.memory(view).load(where[term.setting[0]], lanes, view.strides[-1])
            elif term.op == "gather":
                value = self._gather(code, term, where, operands[0])
            elif term.op == "cast":
                value = cast(operands[0], self.terms[term.operands[0]].dtype, term.dtype)
            elif term.op == "bitcast":
                value = operands[0].bits_as(storage(term.dtype))
            elif term.op == "quantize":
                zero, low, high = term.setting
                value = quantize(operands[0], zero, low, high, term.dtype)
            elif term.op == "wrap_index":
                value = arithmetic.wrap_index(operands[0], term.setting[0])
            else:
                value = arithmetic.OPS[term.op](*operands)
            values.append(value)
        return values[-1]

    def _gather(self, code: Code, term: Term, where: Sequence[Position], indices: Vector) -> Vector:
        slot, extent, stride = term.setting
        memory, step, lanes = (
            code.memory(self.views[slot]),
            self.views[slot].strides[-1],
            indices.lanes,
        )
        source = self.terms[term.operands[0]]
        if source.op == "load" and not self.views[source.setting[0]].strides[-1]:
            index = arithmetic.wrap_index(indices.part(0, 1), extent)
            return memory.load(where[slot] + index.to_index() * stride, lanes, step)
        safe = arithmetic.wrap_index(indices, extent)
        return memory.collect(
            [where[slot] + safe.to_index(i) * stride + i * step for i in range(lanes)]
        )


@dataclass(frozen=True)
class Sink:
    """Where a kernel's results go: through a formula, into a view of the same shape."""

    formula: Formula
    out: View

    @classmethod
    def plain(cls, out: View) -> "Sink":
        return cls(Formula((Term("anchor", out.dtype),), ()), out)

    @property
    def views(self) -> tuple[View, ...]:
        return (*self.formula.views, self.out)

    def with_views(self, views: Sequence[View]) -> "Sink":
        return Sink(Formula(self.formula.terms, tuple(views[:-1])), views[-1])

    def map(self, change: Callable[[View], View]) -> "Sink":
        return self.with_views([change(view) for view in self.views])

    def row(self, code: Code, flat: Position) -> "Row":
        """The row at a row-major position over all axes but the last."""
        return Row(code, self, [address(view, flat, range(view.rank - 1)) for view in self.views])


@dataclass(frozen=True)
class Row:
    code: Code
    sink: Sink
    # An address in each of the sink's views.
    starts: Sequence[Position]

    def moved(self, axis: int, steps: Position) -> "Row":
        starts = [at + steps * view.strides[axis] for at, view in zip(self.starts, self.sink.views)]
        return Row(self.code, self.sink, starts)

    def write(self, column: Position, lanes: int, anchor: Vector | None = None) -> None:
        """A wider `anchor` is cut to `lanes`."""
        where, out = self.moved(-1, column).starts, self.sink.out
        result = self.sink.formula.compute(
            self.code, where, lanes, anchor and anchor.part(0, lanes)
        )
        self.code.memory(out).store(where[-1], result, out.strides[-1])
