"""This module converts the ops that make tensors, or rearrange them by sizes."""

import math
from collections.abc import Sequence
from functools import reduce

from tensormill.ir import sizes, top
from tensormill.ir.value import Value
from tensormill.tensors import I32, ceil_div
from tensormill_frontend.stablehlo.op import Op, converts, widened

_SLICE = "start_indices", "limit_indices", "strides"
_PAD = "edge_padding_low", "edge_padding_high", "interior_padding"


@converts("constant", "chlo.constant")
def constant(op: Op) -> Value:
    return top.broadcast(widened(top.Constant(op["value"])), op.shape)


@converts("iota", "dynamic_iota")
def iota(op: Op, shape: Value | None = None) -> Value:
    to, axis = op.sizes(shape) if shape else op.shape, op["iota_dimension"]
    return top.broadcast(top.cast(top.iota(to[axis], axis, len(to)), op.dtype), to)


@converts("get_dimension_size")
def dimension_size(op: Op, x: Value) -> Value:
    return top.of_sizes([x.shape[op["dimension"]]], (), I32)


@converts("reshape", "dynamic_reshape")
def reshape(op: Op, x: Value, shape: Value | None = None) -> Value:
    return top.reshape(x, op.sizes(shape) if shape else op.shape)


@converts("transpose")
def transpose(op: Op, x: Value) -> Value:
    return top.transpose(x, op.ints("permutation"))


def broadcast_along(x: Value, axes: Sequence[int], rank: int) -> Value:
    """Put each axis of `x` at one of these places, among axes of size 1."""
    at = dict(zip(axes, x.shape, strict=True))
    ordered = top.transpose(x, sorted(range(x.rank), key=axes.__getitem__))
    return top.reshape(ordered, (at.get(axis, 1) for axis in range(rank))) if x.rank else x


@converts("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast_in_dim(op: Op, x: Value, shape: Value | None = None) -> Value:
    to = op.sizes(shape) if shape else op.shape
    x = broadcast_along(x, op.ints("broadcast_dimensions"), len(to))
    return top.reshape(x, to) if x.size == 1 == math.prod(to) else top.broadcast(x, to)


@converts("concatenate")
def concatenate(op: Op, *parts: Value) -> Value:
    return top.concat(parts, op["dimension"])


@converts("reverse")
def reverse(op: Op, x: Value) -> Value:
    return reduce(top.flip, op.ints("dimensions"), x)


@converts("slice", "real_dynamic_slice")
def strided_slice(op: Op, x: Value, *given: Value) -> Value:
    bounds = map(op.sizes, given) if given else map(op.ints, _SLICE)
    for axis, (start, end, step) in enumerate(zip(*bounds, strict=True)):
        x = top.narrow(x, axis, start, ceil_div(end - start, step), int(step))
    return x


def dilated(x: Value, steps: Sequence[int], fill: Value | float = 0) -> Value:
    """Spread the elements so many steps apart along each axis."""
    for axis, (size, step) in enumerate(zip(x.shape, steps, strict=True)):
        if step != 1 and size not in (0, 1):
            column = top.reshape(x, top.replaced(x.shape, axis, size, 1))
            spread = top.pad_axis(column, axis + 1, 0, step - 1, fill)
            joined = top.reshape(spread, top.replaced(x.shape, axis, size * step))
            x = top.narrow(joined, axis, 0, sizes.larger((size - 1) * step + 1, 0))
    return x


@converts("pad", "dynamic_pad")
def pad(op: Op, x: Value, fill: Value, *given: Value) -> Value:
    before, after, between = map(op.sizes, given) if given else map(op.ints, _PAD)
    return top.pad(dilated(x, [n + 1 for n in between], fill), before, after, fill)
