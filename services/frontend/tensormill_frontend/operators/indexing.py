"""This module converts gathers and scatters. Each comes down to indexing the rows of a matrix."""

import math

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.value import Value, require
from tensormill.tensors import BOOL, F64, I64
from tensormill_frontend import formulas
from tensormill_frontend.formulas import flat_positions, indexed_rows, positions, take_along
from tensormill_frontend.node import Node, converts
from tensormill_frontend.refusing import axis_of, unless


@converts("Gather")
def gather(node: Node, x: Value, indices: Value) -> Value:
    axis = axis_of(node["axis"], x.rank)
    if indices.is_constant and indices.size == 1 and sizes.is_open(extent := x.shape[axis]):
        at = node.integer(indices, "index")
        picked = top.narrow(x, axis, at + extent * (at < 0), 1)
        return top.reshape(picked, top.replaced(x.shape, axis, *indices.shape))
    if indices.is_constant and not sizes.is_open(x.shape[axis]):
        known = top.wrap_indices(node.array(positions(indices), "index"), x.shape[axis])
        if known.size == 1:
            shape = top.replaced(x.shape, axis, *indices.shape)
            return top.reshape(top.narrow(x, axis, known.item(), 1), shape)
    return top.Gather(x, positions(indices), axis)


@converts("GatherElements")
def gather_elements(node: Node, x: Value, indices: Value) -> Value:
    return take_along(x, indices, axis_of(node["axis"], x.rank))


@converts("GatherND")
def gather_nd(node: Node, x: Value, indices: Value) -> Value:
    return formulas.gather_nd(x, indices, node.get("batch_dims", 0))


def _scatter(node: Node, matrix: Value, rows: Value, updates: Value) -> Value:
    reduction = node.choice("reduction", "none", "add", "mul", "max", "min", "mean")
    unless(reduction == "none" or matrix.dtype != BOOL, "reducing booleans")
    rows = top.reshape(rows, (rows.size,))
    updates = top.reshape(updates, (rows.size, matrix.shape[1]))
    if reduction != "mean":
        return top.Scatter(matrix, rows, updates, "replace" if reduction == "none" else reduction)
    # In a wider type, since the sum may not fit where the mean does.
    unless(matrix.dtype != np.uint64, "the mean of uint64")
    wide = F64 if matrix.dtype.kind == "f" else I64
    total = top.Scatter(top.cast(matrix, wide), rows, top.cast(updates, wide), "add")
    ones = (top.full((count, 1), 1, wide) for count in (matrix.shape[0], rows.size))
    counts = top.Scatter(next(ones), rows, next(ones), "add")
    mean = total / counts
    if wide == I64:
        mean = top.where(top.Rem(total, counts) < 0, mean - 1, mean)
    return top.cast(mean, matrix.dtype)


@converts("ScatterND")
def scatter_nd(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    return top.reshape(_scatter(node, *indexed_rows(x, indices, 0), updates), x.shape)


@converts("Scatter", "ScatterElements")
def scatter_elements(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    rows = flat_positions(x.shape, indices, axis_of(node["axis"], x.rank))
    return top.reshape(_scatter(node, top.reshape(x, (x.size, 1)), rows, updates), x.shape)


@converts("TensorScatter", keeps_half_precision=True)
def tensor_scatter(node: Node, cache: Value, update: Value, starts: Value | None = None) -> Value:
    axis = axis_of(node["axis"], cache.rank)
    cache = top.expect(cache, top.replaced(update.shape, axis, cache.shape[axis]))
    fits = top.replaced(update.shape, axis) == top.replaced(cache.shape, axis)
    require(axis and fits, "its update does not fit its cache")
    capacity, outer = cache.shape[axis], cache.shape[:axis]
    at = top.iota(update.shape[axis], axis, axis + 1)
    if starts is not None:
        at = at + top.reshape(starts, (outer[0], *[1] * axis))
    if node.choice("mode", "linear", "circular") == "circular":
        at = top.Rem(at, at.lift(capacity))
    else:
        at = top.where(at < 0, at.lift(capacity), at)  # so that it fails, and does not wrap round
    rows = top.reshape(top.iota(math.prod(outer)), (*outer, 1)) * capacity + top.WrapIndex(
        at, capacity
    )
    matrix = top.reshape(cache, (math.prod(outer) * capacity, math.prod(cache.shape[axis + 1 :])))
    return top.reshape(_scatter(node, matrix, rows, update), cache.shape)


def reverse_sequences(x: Value, lengths: Value, time_axis: int, batch_axis: int) -> Value:
    """Reverse the first `lengths[b]` steps of each sequence."""
    steps = x.shape[time_axis]
    shape = [lengths.size if axis == batch_axis else 1 for axis in range(x.rank)]
    length, time = top.reshape(positions(lengths), shape), top.iota(steps, time_axis, x.rank)
    sources = top.where(time < length, length - 1 - time, time)
    return take_along(x, top.broadcast(sources, x.shape), time_axis)


@converts("ReverseSequence")
def reverse_sequence(node: Node, x: Value, lengths: Value) -> Value:
    return reverse_sequences(x, lengths, node["time_axis"], node["batch_axis"])
