"""This module drops the guards against NaN and infinity that no input could set off."""

import numpy as np

from tensormill.ir import top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.graph import Graph, rebuilt
from tensormill.ir.value import Value
from tensormill.tensors import is_float

# These keep values finite that start from integers and weights, and so are far from overflowing.
_CLOSED = (
    *(top.Add, top.Sub, top.Mul, top.Neg, top.Abs, top.Max, top.Min, top.Select, top.Round),
    *(top.Sigmoid, top.Tanh, top.Erf, top.Gelu, top.GeluTanh, top.Softmax),
    *(top.ViewOp, top.Concat, top.Pad, top.Gather, top.Matmul, top.Conv, top.Enter),
)
# A mask's constants are so large that two of them add up to infinity.
_MODERATE = 1e18


def drop_needless_guards(graph: Graph) -> Graph:
    finite: set[Value] = set()

    def change(old: Value, operands: list[Value]) -> Value:
        if isinstance(old, top.RequireNumber | top.RequireFinite) and operands[0] in finite:
            return operands[0]
        op = rebuilt(old, operands)
        if not is_float(op.dtype) or (finite.issuperset(operands) and _stays_finite(op)):
            finite.add(op)
        return op

    return graph.map(change) if any(isinstance(x, top.Guard) for x in graph.values) else graph


def _stays_finite(op: Value) -> bool:
    match op:
        case top.Constant(array):
            return not array.size or max(float(array.max()), -float(array.min())) < _MODERATE
        case top.Div(_, top.Constant(divisor)):
            return bool((np.abs(divisor) > 1 / _MODERATE).all())
        case top.Cast(x, to):
            return to not in HALF_TYPES and (
                not is_float(x.dtype) or x.dtype.itemsize <= to.itemsize
            )
        case top.LayerNorm():
            return op.epsilon > 0
        case top.Reduce():
            return op.combine != "mul"
        case top.Pool():
            return op.always_sees_input
    return isinstance(op, _CLOSED)
