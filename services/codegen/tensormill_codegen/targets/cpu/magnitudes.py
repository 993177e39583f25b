"""This module estimates elements' sizes, where a layer norm makes them independent of inputs."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array, for_arrays
from tensormill.ir.graph import Graph
from tensormill.ir.sizes import typical
from tensormill.ir.value import EvaluationError, Value
from tensormill.tensors import F32, Array


def mean_squares(graph: Graph) -> dict[Value, Array]:
    """Estimate each element's mean square, as if all were independent.

    An array broadcasts to its value's shape.
    """
    found: dict[Value, Array] = {}
    with np.errstate(all="ignore"):
        for x in graph.values:
            is_computed = x.dtype == F32 and x.size and x.operands and not x.is_constant
            with suppress(EvaluationError, ValueError):  # typical sizes need not fit each other
                if is_computed and (squares := _estimate(x, found)) is not None and squares.size:
                    found[x] = _collapsed(squares, x.rank)
    return found


def _estimate(x: Value, found: dict[Value, Array]) -> Array | None:
    def squares() -> Iterator[Array]:
        return (np.square(constant_array(n)) if n.is_constant else found[n] for n in x.operands)

    if isinstance(x, top.LayerNorm):
        return np.ones((), F32)
    if isinstance(x, top.Attention) and x.value in found:
        return np.asarray(found[x.value].max(-2, keepdims=True))
    if all(n.is_constant for n in x.operands) or not all(
        n.is_constant or n in found for n in x.operands
    ):
        return None
    match x:
        case top.Sigmoid():
            return np.ones((), F32)
        case top.Gelu() | top.GeluTanh():
            return found[x.x]
        case top.Add() | top.Max():
            return np.asarray(np.add(*squares()))
        case top.Mul():
            return np.asarray(np.multiply(*squares()))
        case top.ViewOp():
            whole = np.broadcast_to(found[x.x], [*map(typical, x.x.shape)])
            return for_arrays(x, [whole], {}).evaluate(whole)
        case top.Matmul() if x.y.is_constant:
            left, right = squares()
            return np.asarray(np.broadcast_to(left, (*left.shape[:-1], x.x.shape[-1])) @ right)
    return None


def _collapsed(array: Array, rank: int) -> Array:
    """Return the array with a length of 1 on each axis along which nothing changes."""
    array = array.reshape((1,) * (rank - array.ndim) + array.shape)
    for axis in range(rank):
        first = array[(slice(None),) * axis + (slice(1),)]
        if not array.strides[axis] or (array == first).all():
            array = first
    return array.copy()
