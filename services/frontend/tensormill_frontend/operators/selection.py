"""These operators pick elements by their values, so that the data decides the result's length."""

import math

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.value import Value, require
from tensormill.tensors import BOOL, F32, I64
from tensormill_frontend.node import Node, converts
from tensormill_frontend.refusing import axis_of, unless

_MOST_COLUMNS = 256


def _positions(node: Node, keep: Value) -> Value:
    """Return where the booleans are set, in row-major order."""
    keep = top.reshape(keep, (size := keep.size,))
    if keep.is_constant or not size:
        return top.constant(node.array(keep, "length").nonzero()[0] if size else [], I64)
    ones = top.cast(keep, I64)
    count = node.contents.measure(top.reshape(top.reduce(ones, [0]), ()), 0, size)
    # Those that are not set all go to a spare row at the end.
    rows, spare = top.where(keep, top.Scan(ones, "add") - 1, size), top.full((size + 1, 1), 0, I64)
    found = top.Scatter(spare, rows, top.iota(size, 0, 2), "replace")
    return top.reshape(top.narrow(found, 0, 0, count), (count,))


@converts("NonZero")
def non_zero(node: Node, x: Value) -> Value:
    extents = [sizes.larger(size, 1) for size in x.shape]
    strides = [math.prod(extents[axis + 1 :]) for axis in range(x.rank)]
    by_stride, by_extent = (top.of_sizes(n, (x.rank, 1)) for n in (strides, extents))
    return node.folded(top.Rem(_positions(node, top.cast(x, BOOL)) / by_stride, by_extent))


@converts("Compress", keeps_half_precision=True)
def compress(node: Node, x: Value, condition: Value) -> Value:
    require(condition.rank == 1, "its condition is not a vector")
    axis = 0 if node["axis"] is None else axis_of(node["axis"], x.rank)
    x = x if node["axis"] is not None else top.reshape(x, (x.size,))
    keep = top.narrow(condition, 0, 0, sizes.smaller(condition.size, x.shape[axis]))
    return top.Gather(x, _positions(node, keep), axis)


@converts("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
) -> Value:
    require((boxes.rank, scores.rank) == (3, 3), "its boxes and scores must have rank 3")
    boxes = top.expect(boxes, (*scores.shape[::2], 4))
    if least is not None:
        scores = top.where(scores > top.reshape(least, ()), scores, np.nan)
    one, other = top.narrow(boxes, 2, 0, 2), top.narrow(boxes, 2, 2, 2)
    if node["center_point_box"]:
        corners = top.concat([one - other / 2, one + other / 2], 2)
    else:
        corners = top.concat([top.Min(one, other), top.Max(one, other)], 2)

    k = sizes.clipped(node.integer(most, "limit") if most else 0, 0, scores.shape[2])
    chosen = top.Suppress(corners, scores, top.reshape(overlap or top.constant(0, F32), ()), k)
    if not chosen.size:
        return top.full((0, 3), 0, I64)
    found = _positions(node, chosen >= 0)
    row, classes = found / k, found.lift(scores.shape[1])
    box = top.Gather(top.reshape(chosen, (chosen.size,)), found, 0)
    return top.stack([row / classes, top.Rem(row, classes), box], 1)


def _sorted_by(key: Value, order: Value) -> Value:
    """Return the order, stably sorted again by a key for each original position."""
    keys = top.Gather(top.cast(key, I64) if key.dtype == BOOL else key, order, 0)
    return top.Gather(order, top.TopK(keys, order.size, False), 0)


@converts("Unique")
def unique(node: Node, x: Value) -> tuple[Value, ...]:
    axis, is_sorted = node["axis"], node["sorted"]
    x, axis = (top.reshape(x, (x.size,)), 0) if axis is None else (x, axis_of(axis, x.rank))
    size, none = x.shape[axis], top.full((0,), 0, I64)
    if not size:
        return x, none, none, none
    width = int(math.prod(top.replaced(x.shape, axis)))
    unless(width <= _MOST_COLUMNS, f"comparing slices of over {_MOST_COLUMNS} elements")
    rows, order = top.reshape(top.move_axis(x, axis, 0), (size, width)), top.iota(size)
    for column in reversed(range(width)):
        order = _sorted_by(top.pick(rows, 1, column), order)

    ranked = top.Gather(rows, order, 0)
    earlier = top.Gather(ranked, top.maximum(top.iota(size) - 1, 0), 0)
    same = top.Equal(ranked, earlier) | (~top.Equal(ranked, ranked) & ~top.Equal(earlier, earlier))
    differs = top.reshape(top.reduce(top.cast(~same, I64), [1]) > 0, (size,))
    is_first = differs | top.equal(top.iota(size), 0)
    starts, group = _positions(node, is_first), top.Scan(top.cast(is_first, I64), "add") - 1

    def placed(values: Value, at: Value, length: int, combine: str = "replace") -> Value:
        empty, column = top.full((length, 1), 0, I64), top.reshape(values, (values.size, 1))
        return top.reshape(top.Scatter(empty, at, column, combine), (length,))

    count, firsts, inverse = starts.size, top.Gather(order, starts, 0), placed(group, order, size)
    counts = placed(top.full((size,), 1, I64), group, count, "add")
    if not is_sorted:
        by_arrival = top.TopK(firsts, count, False)
        firsts, counts = top.Gather(firsts, by_arrival, 0), top.Gather(counts, by_arrival, 0)
        inverse = top.Gather(placed(top.iota(count), by_arrival, count), inverse, 0)
    return top.Gather(x, firsts, axis), firsts, inverse, counts
