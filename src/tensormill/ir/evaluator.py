"""This module runs `top` with NumPy.

This defines what a graph means, for folding and for every comparison.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from tensormill.ir import top
from tensormill.ir.graph import Graph, post_order
from tensormill.ir.value import EvaluationError, OneOfSeveral, Value
from tensormill.tensors import Array, Tensors

# Sees each op with its operands and its result, and returns what its readers get.
Observer = Callable[[Value, list[Array], Array], Array]


def evaluate(graph: Graph, inputs: Mapping[str, Array], observe: Observer | None = None) -> Tensors:
    known: dict[Value, Array] = {x: inputs[x.name] for x in graph.inputs}
    results = _compute(list(graph.outputs.values()), known, observe)
    return dict(zip(graph.outputs, results))


def constant_array(value: Value, known: Mapping[Value, Array] | None = None) -> Array:
    """Return the content of a value that depends on no input."""
    return value.array if isinstance(value, top.Constant) else _compute([value], known or {})[0]


def _compute(
    roots: Sequence[Value], known: Mapping[Value, Array], observe: Observer | None = None
) -> list[Array]:
    order = post_order(roots, skip=known.__contains__)
    pending = Counter([*roots, *(operand for value in order for operand in value.operands)])
    arrays = {value: known[value] for value in pending if value in known}
    calls: dict[Hashable, Sequence[Array]] = {}
    with np.errstate(all="ignore"):
        for value in order:
            operands = [arrays[operand] for operand in value.operands]
            result = _apply(value, operands, calls)
            arrays[value] = observe(value, operands, result) if observe else result
            for operand in value.operands:
                pending[operand] -= 1
                if not pending[operand]:
                    del arrays[operand]
    return [arrays[root] for root in roots]


def _apply(value: Value, operands: list[Array], calls: dict[Hashable, Sequence[Array]]) -> Array:
    if not value.size and not isinstance(value, top.Trim):
        return np.empty(value.shape, value.dtype)
    try:
        if not isinstance(value, OneOfSeveral):
            result = np.asarray(value.evaluate(*operands))
        else:
            calls[value.call] = calls.get(value.call) or value.evaluate_all(*operands)
            result = calls[value.call][value.result]
    except EvaluationError as error:
        raise type(error)(f"layer {value.layer!r}: {error}") from None
    if (result.dtype, result.shape) != (value.dtype, value.shape) and not isinstance(
        value, top.Trim
    ):
        raise AssertionError(f"{value!r} evaluated to {result.dtype} {result.shape}")
    return result
