"""These operators pick elements by their values, so that the data decides the result's length."""

import math

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import Value, require
from tensormill.tensors import BOOL, F32, I64
from tensormill_frontend.bounded import (
    Bounded,
    Tensor,
    aligned,
    bounded,
    masked,
    padded,
    positions_of,
    refusal,
)
from tensormill_frontend.node import Node, axis_of, converts, unless

_MOST_COLUMNS = 256


@converts("NonZero", takes_bounded=True)
def non_zero(node: Node, x: Tensor) -> Tensor:
    is_set = top.cast(masked(x, 0), BOOL)
    if is_set.is_constant:
        found = node.array(is_set, "result's size").reshape(x.shape or (1,)).nonzero()
        return top.narrow(top.constant(found, I64), 0, 0, x.rank)
    flat, count = positions_of(top.reshape(is_set, (is_set.size,)))
    sizes = [max(size, 1) for size in x.shape]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(x.rank)]
    strides_, sizes_ = (top.constant(np.reshape(n, (x.rank, 1)), I64) for n in (strides, sizes))
    return bounded(top.Rem(flat / strides_, sizes_), 1, count)


@converts("Compress", keeps_half_precision=True, takes_bounded=True)
def compress(node: Node, x: Tensor, condition: Tensor) -> Tensor:
    require(condition.rank == 1, "its condition is not a vector")
    axis = 0 if node["axis"] is None else axis_of(node["axis"], x.rank)
    if isinstance(x, Bounded) and x.axis != axis:
        raise refusal()
    data = padded(x) if node["axis"] is not None else top.reshape(padded(x), (padded(x).size,))
    keep = masked(condition, False)
    keep = top.narrow(keep, 0, 0, min(keep.size, data.shape[axis]))
    if isinstance(x, Bounded):
        per_step = data.shape[axis] // x.bound
        keep = keep & (top.iota(keep.size) < x.length * per_step)
    if keep.is_constant:
        return top.Gather(data, top.constant(node.array(keep, "length").nonzero()[0], I64), axis)
    found, count = positions_of(keep)
    return bounded(top.Gather(data, found, axis), axis, count)


@converts("NonMaxSuppression", takes_bounded=True)
def non_max_suppression(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    most: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
) -> Tensor:
    require((boxes.rank, scores.rank) == (3, 3), "its boxes and scores must have rank 3")
    if any(isinstance(x, Bounded) for x in (most, overlap, least)):
        raise refusal()
    corners, rated = padded(boxes), padded(scores)
    if isinstance(boxes, Bounded) or isinstance(scores, Bounded):
        (corners, rated), length = aligned([boxes, scores], [1, 2])
        rated = top.where(top.iota(rated.shape[2]) < length, rated, np.nan)
    if least is not None:
        rated = top.where(rated > top.reshape(least, ()), rated, np.nan)
    one, other = top.narrow(corners, 2, 0, 2), top.narrow(corners, 2, 2, 2)
    if node["center_point_box"]:
        corners = top.concat([one - other / 2, one + other / 2], 2)
    else:
        corners = top.concat([top.Min(one, other), top.Max(one, other)], 2)

    most = top.reshape(most, ()) if most else top.constant(0, I64)
    k = max(min(node.facts.most(most), rated.shape[2]), 0)
    chosen = top.Suppress(corners, rated, top.reshape(overlap or top.constant(0, F32), ()), k)
    if not chosen.size:
        return top.full((0, 3), 0, I64)
    keep = (chosen >= 0) & (top.iota(k) < most)
    found, count = positions_of(top.reshape(keep, (keep.size,)))
    row, classes = found / k, found.lift(rated.shape[1])
    box = top.Gather(top.reshape(chosen, (chosen.size,)), found, 0)
    return bounded(top.stack([row / classes, top.Rem(row, classes), box], 1), 0, count)


def _sorted_by(key: Value, order: Value) -> Value:
    """Return the order, stably sorted again by a key for each original position."""
    keys = top.Gather(top.cast(key, I64) if key.dtype == BOOL else key, order, 0)
    return top.Gather(order, top.TopK(keys, order.size, False), 0)


@converts("Unique")
def unique(node: Node, x: Value) -> tuple[Tensor, ...]:
    axis, is_sorted = node["axis"], node["sorted"]
    x, axis = (top.reshape(x, (x.size,)), 0) if axis is None else (x, axis_of(axis, x.rank))
    size, none = x.shape[axis], top.full((0,), 0, I64)
    if not size:
        return x, none, none, none
    unless(x.size <= size * _MOST_COLUMNS, f"comparing slices of over {_MOST_COLUMNS} elements")
    rows, order = top.reshape(top.move_axis(x, axis, 0), (size, x.size // size)), top.iota(size)
    for column in reversed(range(rows.shape[1])):
        order = _sorted_by(top.pick(rows, 1, column), order)

    ranked = top.Gather(rows, order, 0)
    later, earlier = top.narrow(ranked, 0, 1, size - 1), top.narrow(ranked, 0, 0, size - 1)
    same = top.Equal(later, earlier) | (~top.Equal(later, later) & ~top.Equal(earlier, earlier))
    differs = top.reshape(top.reduce(top.cast(~same, I64), [1]) > 0, (size - 1,))
    is_first = top.pad_axis(differs, 0, 1, 0, True)
    starts, count = positions_of(is_first)
    group = top.Scan(top.cast(is_first, I64), "add") - 1

    def placed(values: Value, at: Value, combine: str = "replace") -> Value:
        column = top.reshape(values, (size, 1))
        return top.reshape(top.Scatter(top.full((size, 1), 0, I64), at, column, combine), (size,))

    firsts, inverse = top.Gather(order, starts, 0), placed(group, order)
    counts = placed(top.full((size,), 1, I64), group, "add")
    if not is_sorted:
        by_arrival = _sorted_by(top.where(top.iota(size) < count, firsts, size), top.iota(size))
        firsts, counts = top.Gather(firsts, by_arrival, 0), top.Gather(counts, by_arrival, 0)
        inverse = top.Gather(placed(top.iota(size), by_arrival), inverse, 0)
    found = bounded(firsts, 0, count)
    assert isinstance(found, Bounded)
    return found.holding(top.Gather(x, firsts, axis), axis), found, inverse, found.holding(counts)
