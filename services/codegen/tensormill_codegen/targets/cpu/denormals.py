"""Keeps tiny weights from slowing a run down.

An Intel processor takes over a hundred cycles for a multiplication that meets a denormal number.
So a layer with such weights runs with denormals flushed to zero, and no other layer does. An output
whose weights are all tiny is computed at a larger scale and then scaled back, so that the flush
takes only terms that rounding would have lost, and results that are below 1.2e-38.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tensormill.ir import top
from tensormill.ir.dtypes import BF16
from tensormill.ir.evaluator import constant_array
from tensormill.ir.graph import Graph, label, post_order, rebuilt
from tensormill.ir.value import Source, Value
from tensormill.tensors import F32, Ints
from tensormill_codegen.targets.cpu.exactness import feeding, is_step

# Beside a weight that is not below this, a denormal one is less than a rounding.
_TINY, _SCALE = 2.0**-100, 2.0**64


def without_slow_weights(graphs: Sequence[Graph]) -> tuple[list[Graph], set[Value]]:
    """Return the graphs, and the ops in them whose layers must flush denormals."""
    flushing: set[Value] = set()
    has_tiny, enlarged = cache(_has_tiny), cache(_enlarged)

    def rewrite(graph: Graph) -> Graph:
        delicate = feeding(graph, lambda graph, op: is_step(graph, op) or isinstance(op, top.Log))

        def change(old: Value, operands: list[Value]) -> Value:
            op = rebuilt(old, operands)
            found = None if old in delicate else _weights_of(op)
            if found is None or not has_tiny(operands[found[0]]):
                return op
            operands[found[0]], back = enlarged(operands[found[0]], found[1])
            if back is None:
                flushing.add(op)
                return op
            op = op.with_operands(operands)
            op.source = Source(old.layer, old.source.op if old.source else "", exact=False)
            if isinstance(op, top.Conv):
                back = top.reshape(back, back.shape[:-1])
            label(result := op * back, old.source or op.source)
            flushing.update((op, result))
            return result

        return graph.map(change)

    return [*map(rewrite, graphs)], flushing


def _weights_of(op: Value) -> tuple[int, Ints] | None:
    """Return which operand holds weights, and the axes of it that are summed over."""
    if op.dtype != F32 or op.is_constant or not isinstance(op, top.Conv | top.Matmul | top.Mul):
        return None
    for position, weight in enumerate(op.operands):
        if weight.is_constant and isinstance(op, top.Matmul):
            return position, (weight.rank - 1 - position,)
        if weight.is_constant and isinstance(op, top.Mul) and weight.size > 1:
            return position, ()
        if weight.is_constant and isinstance(op, top.Conv) and position:
            return position, tuple(range(1, weight.rank))
    return None


def _has_tiny(weight: Value) -> bool:
    stored = (x for x in post_order([weight]) if isinstance(x, top.Constant))
    sizes = (np.abs(x.array.astype(F32, copy=False)) for x in stored if x.dtype in (F32, BF16))
    return any(((each < _TINY) & (each > 0)).any() for each in sizes)


def _enlarged(weight: Value, summed: Ints) -> tuple[Value, Value | None]:
    """Return the weights with the tiny outputs' scaled up, and what scales the result back."""
    peaks = np.abs(constant_array(weight)).max(summed, keepdims=True)
    factors = np.where((peaks < _TINY) & (peaks > 0), _SCALE, 1)
    if (factors == 1).all():
        return weight, None
    return weight * top.constant(factors, F32), top.constant(1 / factors, F32)
