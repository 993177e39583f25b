"""This module moves each quantizing step up to the op that computes its values.

It joins the step's scale with that op's own. Then pooling and joining run on bytes, and
requantizing is one multiplication.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from tensormill.ir import top
from tensormill.ir.graph import Graph, label, rebuilt
from tensormill.ir.value import Source, Value
from tensormill.tensors import F32, F64, Array

# Keeps the recursion short on a long chain of sums.
_DEPTH = 8


def propagate_scales(graph: Graph) -> Graph:
    uses: Counter[Value] = Counter()

    def change(old: Value, operands: list[Value]) -> Value:
        new = rebuilt(old, operands)
        match new:
            case top.Quantize(top.Mul(x, top.Constant(factor))) if (
                old.source and old.source.op == "Quantize"
            ):
                new = _Mover(new, old.source, uses).quantized(x, factor.astype(F64), _DEPTH)
            case top.Add(x, top.Constant(bias)) | top.Add(top.Constant(bias), x) if uses[x] == 1:
                match x:
                    case top.Add(product, top.Constant(shift)) if _ends_a_product(product):
                        new = product + top.Constant(np.asarray(shift + bias))
        uses[new] += graph.uses[old]
        return new

    return graph.map(change)


def _ends_a_product(x: Value) -> bool:
    return isinstance(x, top.Mul) and isinstance(x.x, top.Cast) and x.x.x.dtype.kind == "i"


class _Mover:
    def __init__(self, op: top.Quantize, source: Source, uses: Counter[Value]) -> None:
        self._op, self._source, self._uses, self._made = op, source, uses, 0

    def quantized(self, x: Value, factor: Array, depth: int) -> Value:
        factor = factor.reshape((1,) * (x.rank - factor.ndim) + factor.shape)
        if depth and self._uses[x] == 1:
            match x:
                case top.Pool(combine="max") if factor.size == factor.shape[1]:
                    return self._moved(x, [self.quantized(x.x, factor, depth - 1)])
                case top.Reshape() | top.Transpose() if factor.size == 1:
                    return self._moved(x, [self.quantized(x.x, factor.reshape(()), depth - 1)])
                case top.Concat(a, b, axis) if not (a.is_constant or b.is_constant):
                    parts = (
                        np.split(factor, [a.shape[axis]], axis)
                        if factor.shape[axis] > 1
                        else [factor] * 2
                    )
                    return self._moved(
                        x, [self.quantized(*pair, depth - 1) for pair in zip((a, b), parts)]
                    )
                case top.Max(inner, top.Constant(floor)) if (
                    self._op.zero == self._op.low and not floor.any() and inner.shape == x.shape
                ):
                    x = inner  # clipping does the ReLU's work
        result = replace(self._op, x=self._scaled(x, factor, _DEPTH))
        self._made += 1
        label(
            result,
            replace(self._source, name=self._source.name + f".{self._made}" * (self._made > 1)),
        )
        return result

    def _moved(self, x: Value, operands: list[Value]) -> Value:
        result = x.with_operands(operands)
        result.source = x.source and replace(x.source, exact=False)
        return result

    def _scaled(self, x: Value, factor: Array, depth: int) -> Value:
        return self._joined(x, factor, depth) or x * top.constant(factor, F32)

    def _joined(self, x: Value, factor: Array, depth: int) -> Value | None:
        """Return `x * factor`, if that takes no further op."""
        if isinstance(x, top.Constant):
            if np.broadcast(x.array, factor).size > max(x.size, factor.size):
                return None
            product = (x.array * factor).astype(F32)
            return top.Constant(np.asarray(product)) if np.isfinite(product).all() else None
        if not depth or self._uses[x] != 1:
            return None
        if isinstance(x, top.Mul) and isinstance(x.y, top.Constant):
            joined = self._joined(x.y, factor, 0)
            return joined and x.x * joined
        if isinstance(x, top.Add | top.Max | top.Min):
            a, b = (self._joined(operand, factor, depth - 1) for operand in x.operands)
            return type(x)(a, b) if a and b else None
        return None
