"""This module converts the TFLite operators that make, move or pick elements."""

import functools
import math

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.contents import is_small
from tensormill.ir.value import Value, broadcast_shapes, require
from tensormill.tensors import F32, I64, Ints, ceil_div, is_float
from tensormill_frontend import formulas
from tensormill_frontend.formulas import split_into, tiled
from tensormill_frontend.refusing import axes_of, axis_of, unless
from tensormill_frontend.tflite import levels
from tensormill_frontend.tflite.model import listed
from tensormill_frontend.tflite.node import Node, converts

moves = functools.partial(converts, takes="moves")
_SEGMENTS = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}

converts("SHAPE", takes="levels")(lambda node, x: top.of_sizes(x.shape, (x.rank,), node.dtype))
converts("RANK", takes="levels")(lambda node, x: top.constant(x.rank, node.dtype))
moves("FILL")(lambda node, shape, x: top.broadcast(top.reshape(x, ()), node.sizes(shape)))
moves("BROADCAST_TO")(lambda node, x, shape: top.broadcast(x, node.sizes(shape)))
moves("GATHER_ND")(lambda node, x, indices: formulas.gather_nd(x, indices))


@converts("BROADCAST_ARGS")
def broadcast_arguments(node: Node, *shapes: Value) -> Value:
    shape = broadcast_shapes(*map(node.sizes, shapes))
    return top.of_sizes(shape, (len(shape),), node.dtype)


@converts("RANGE")
def count_up(node: Node, start: Value, end: Value, step: Value) -> Value:
    if is_float(start.dtype):
        count = node.sizes(top.cast(top.Ceil(top.Abs((end - start) / step)), I64))[0]
    else:
        (first,), (last,), (stride,) = node.sizes(start), node.sizes(end), node.ints(step, "step")
        count = ceil_div(last - first if stride > 0 else first - last, abs(stride))
    counted = top.cast(top.iota(sizes.larger(count, 0)), start.dtype)
    return counted * top.reshape(step, ()) + top.reshape(start, ())


@converts("ONE_HOT")
def one_hot(node: Node, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    column = top.reshape(top.cast(indices, I64), (*indices.shape, 1))
    is_on = top.Equal(column, top.iota(node.sizes(depth)[0]))
    result = top.where(is_on, top.reshape(on, ()), top.reshape(off, ()))
    return top.move_axis(result, -1, axis_of(node["axis"], result.rank))


def _with_rest(given: Ints, total: int) -> Ints:
    """Return the sizes, with what is left over in place of a -1."""
    known = math.prod(n for n in given if n != -1)
    return tuple(total // sizes.larger(known, 1) if n == -1 else n for n in given)


@moves("RESHAPE")
def reshape(node: Node, x: Value, shape: Value | None = None) -> Value:
    if shape and shape.rank == 1:
        given = node.sizes(shape)
    else:  # older converters wrote [0] for a scalar
        given = tuple(listed(node["newShape"])) if listed(node["newShape"]) != [0] else ()
    return top.reshape(x, _with_rest(given, x.size))


@moves("SQUEEZE")
def squeeze(node: Node, x: Value) -> Value:
    if not (
        axes := axes_of(listed(node["squeezeDims"] if node.operator.options else None), x.rank)
    ):
        axes = tuple(axis for axis, size in enumerate(x.shape) if int(size) == 1)
    return formulas.without_axes(x, axes)


@moves("EXPAND_DIMS")
def expand_dims(node: Node, x: Value, axis: Value) -> Value:
    return top.stack([x], axis_of(node.ints(axis, "axis")[0], x.rank + 1))


@moves("TRANSPOSE")
def transpose(node: Node, x: Value, order: Value) -> Value:
    return top.transpose(x, axes_of(node.ints(order, "order"), x.rank))


@moves("REVERSE_V2")
def reverse(node: Node, x: Value, axes: Value) -> Value:
    return functools.reduce(top.flip, axes_of(node.ints(axes, "axes"), x.rank), x)


@moves("CONCATENATION")
def concatenation(node: Node, *parts: Value) -> Value:
    unless(not node["fusedActivationFunction"], "a fused activation")
    return top.concat(parts, axis_of(node["axis"], parts[0].rank))


@moves("PACK")
def pack(node: Node, *parts: Value) -> Value:
    return top.stack(parts, axis_of(node["axis"], parts[0].rank + 1))


@moves("UNPACK")
def unpack(node: Node, x: Value) -> list[Value]:
    axis, count = axis_of(node["axis"], x.rank), len(node.operator.outputs)
    require(sizes.same(x.shape[axis], count), f"its axis does not have {count} elements")
    return [top.pick(x, axis, n) for n in range(count)]


@moves("SPLIT")
def split(node: Node, axis: Value, x: Value) -> list[Value]:
    chosen, count = axis_of(node.ints(axis, "axis")[0], x.rank), len(node.operator.outputs)
    return split_into(x, chosen, (x.shape[chosen] // count,) * count)


@moves("SPLIT_V")
def split_unevenly(node: Node, x: Value, lengths: Value, axis: Value) -> list[Value]:
    chosen, given = axis_of(node.ints(axis, "axis")[0], x.rank), node.sizes(lengths)
    rest = x.shape[chosen] - sum(given) - 1
    return split_into(x, chosen, tuple(rest if n == -1 else n for n in given))


@moves("SLICE")
def block(node: Node, x: Value, starts: Value, counts: Value) -> Value:
    for axis, (start, count) in enumerate(zip(node.sizes(starts), node.sizes(counts), strict=True)):
        rest = x.shape[axis] - start
        x = top.narrow(x, axis, start, count + sizes.indicator(count < 0) * (rest - count))
    return x


@moves("STRIDED_SLICE")
def strided_slice(node: Node, x: Value, starts: Value, ends: Value, steps: Value) -> Value:
    entries, axis = [*zip(node.sizes(starts), node.sizes(ends), node.ints(steps, "strides"))], 0
    for number, (start, end, step) in enumerate(entries):
        to_start, to_end, is_ellipsis, is_new, is_dropped = (
            node[f"{name}Mask"] >> number & 1
            for name in ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
        )
        if is_ellipsis:
            later = range(number + 1, len(entries))
            axis = x.rank - sum(not node["newAxisMask"] >> n & 1 for n in later)
        elif is_new:
            x, axis = top.stack([x], axis), axis + 1
        else:
            size, (low, high) = x.shape[axis], (0, 0) if step > 0 else (-1, -1)
            first, last = (n + size * sizes.indicator(n < 0) for n in (start, end))
            first = (0 if step > 0 else size - 1) if to_start else first
            if is_dropped:
                x = top.pick(x, axis, first)
                continue
            last = (size if step > 0 else -1) if to_end else first + end if node["offset"] else last
            first, last = (sizes.clipped(n, low, size + high) for n in (first, last))
            span = sizes.larger(last - first if step > 0 else first - last, 0)
            x, axis = top.narrow(x, axis, first, ceil_div(span, abs(step)), step), axis + 1
    return x


@moves("DYNAMIC_UPDATE_SLICE")
def update_slice(node: Node, x: Value, update: Value, starts: Value) -> Value:
    rooms = (whole - part for whole, part in zip(x.shape, update.shape))
    given = (top.pick(starts, 0, axis) for axis in range(x.rank))
    return formulas.updated(x, update, map(node.builder.position, given, rooms))


def _nothing(node: Node, x: Value) -> int:
    """Return what stands for 0 in the first input."""
    return levels.single(scales)[1] if not is_float(x.dtype) and (scales := node.scales(0)) else 0


@moves("PAD", "PADV2")
def pad(node: Node, x: Value, pads: Value, fill: Value | None = None) -> Value:
    both = node.sizes(pads)
    return top.pad(x, both[::2], both[1::2], top.reshape(fill, ()) if fill else _nothing(node, x))


@moves("MIRROR_PAD")
def mirror_pad(node: Node, x: Value, pads: Value) -> Value:
    both, skipped = node.sizes(pads), int(not node["mode"])
    for axis, (before, after) in enumerate(zip(both[::2], both[1::2])):
        head = top.narrow(x, axis, before - 1 + skipped, before, -1)
        tail = top.narrow(x, axis, x.shape[axis] - 1 - skipped, after, -1)
        x = top.concat([part for part in (head, x, tail) if part is x or part.size], axis)
    return x


@moves("TILE")
def tile(node: Node, x: Value, repeats: Value) -> Value:
    return tiled(x, node.sizes(repeats))


@moves("GATHER")
def gather(node: Node, x: Value, indices: Value) -> Value:
    axis, batch = axis_of(node["axis"], x.rank), node["batchDims"] % (indices.rank + 1)
    batch -= node["batchDims"] < 0
    if not batch:
        return top.Gather(x, formulas.positions(indices), axis)
    column = top.reshape(indices, (*indices.shape, 1))
    taken = formulas.gather_nd(top.move_axis(x, axis, batch), column, batch)
    between = range(indices.rank, indices.rank + axis - batch)
    order = (*range(batch), *between, *range(batch, indices.rank), *range(between.stop, taken.rank))
    return top.transpose(taken, order)


@converts("EMBEDDING_LOOKUP", takes="levels")
def embedding_lookup(node: Node, indices: Value, table: Value) -> Value:
    at, scales = formulas.positions(indices), node.scales(1)
    rows = top.Gather(table, at, 0)
    if not scales or not is_float(node.dtype):
        return rows
    unless(not scales.axis and not scales.zero.any(), "a table that is not scaled by row")
    steps = top.broadcast(top.constant(scales.scale, F32), table.shape[:1])
    lined_up = top.reshape(top.Gather(steps, at, 0), (*at.shape, *[1] * (table.rank - 1)))
    return top.cast(rows, F32) * lined_up


@converts("SCATTER_ND")
def scatter_nd(node: Node, indices: Value, updates: Value, shape: Value) -> Value:
    empty = top.full(node.sizes(shape), 0, updates.dtype)
    matrix, rows = formulas.indexed_rows(empty, indices, 0)
    rows, given = (
        top.reshape(rows, (rows.size,)),
        top.reshape(updates, (rows.size, matrix.shape[1])),
    )
    return top.reshape(top.Scatter(matrix, rows, given, "add"), empty.shape)


@converts(*(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENTS))
def segments(node: Node, x: Value, ids: Value, count: Value) -> Value:
    """Combine the rows that have each id. A negative one drops its row."""
    combine, length = _SEGMENTS[node.kind.rpartition("_")[2]], node.sizes(count)[0]
    ends = np.finfo(x.dtype) if is_float(x.dtype) else np.iinfo(x.dtype)
    start = np.clip(top.identity(combine, x.dtype), ends.min, ends.max)
    rest, at = x.shape[ids.rank :], top.reshape(top.cast(ids, I64), (ids.size,))
    rows = top.reshape(x, (ids.size, math.prod(rest)))
    if is_small(x) and ids.is_constant:  # so that arithmetic on shapes stays known
        is_its = top.Equal(top.reshape(at, (ids.size, 1, 1)), top.iota(length, 0, 2))
        chosen = top.where(is_its, top.reshape(rows, (ids.size, 1, rows.shape[1])), start)
        return top.reshape(top.reduce(chosen, [0], combine), (length, *rest))
    empty = top.full((length + 1, rows.shape[1]), start, x.dtype)
    # The spare row comes first, so that an id past the end fails the run.
    total = top.Scatter(empty, top.maximum(at + 1, 0), rows, combine)
    return top.reshape(top.narrow(total, 0, 1, length), (length, *rest))


@moves("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def shuffle_pixels(node: Node, x: Value) -> Value:
    (batch, height, width, depth), side = x.shape, node["blockSize"]
    if node.kind == "DEPTH_TO_SPACE":
        split = (batch, height, width, side, side, depth // side**2)
        shape = (batch, height * side, width * side, depth // side**2)
    else:
        split = (batch, height // side, side, width // side, side, depth)
        shape = (batch, height // side, width // side, depth * side**2)
    return top.reshape(top.transpose(top.reshape(x, split), (0, 1, 3, 2, 4, 5)), shape)


def _by_block(count: int) -> Ints:
    """Return the order that brings the place in each block before the batch."""
    return (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))


@moves("SPACE_TO_BATCH_ND")
def space_to_batch(node: Node, x: Value, block: Value, pads: Value) -> Value:
    sides, both = node.ints(block, "block"), node.sizes(pads)
    x = top.pad(x, (0, *both[::2], 0), (0, *both[1::2], 0), _nothing(node, x))
    counts = [size // side for size, side in zip(x.shape[1:-1], sides)]
    split = top.reshape(
        x, (x.shape[0], *(n for pair in zip(counts, sides) for n in pair), x.shape[-1])
    )
    moved = top.transpose(split, _by_block(len(sides)))
    return top.reshape(moved, (math.prod(sides) * x.shape[0], *counts, x.shape[-1]))


@moves("BATCH_TO_SPACE_ND")
def batch_to_space(node: Node, x: Value, block: Value, crops: Value) -> Value:
    sides, both = node.ints(block, "block"), [-n for n in node.sizes(crops)]
    split = top.reshape(x, (*sides, batch := x.shape[0] // math.prod(sides), *x.shape[1:]))
    moved = top.transpose(split, top.inverse(_by_block(len(sides))))
    whole = top.reshape(moved, (batch, *map(math.prod, zip(x.shape[1:-1], sides)), x.shape[-1]))
    return top.pad(whole, (0, *both[::2], 0), (0, *both[1::2], 0))


@converts("RESIZE_BILINEAR")
@moves("RESIZE_NEAREST_NEIGHBOR")
def resize(node: Node, x: Value, shape: Value) -> Value:
    is_aligned, half = node["alignCorners"], 0.5 * node["halfPixelCenters"]
    for axis, size in reversed([*zip((1, 2), node.sizes(shape), strict=True)]):
        length, one = x.shape[axis], top.constant(1, F32)
        less = is_aligned * sizes.indicator(size > 1)
        at = (top.cast(top.iota(size), F32) + half) * (one.lift(length - less) / (size - less))

        def taken(cells: Value, x: Value = x, axis: int = axis) -> Value:
            inside = top.clip(top.cast(cells, I64), 0, x.shape[axis] - 1)
            return top.Gather(x, levels.folded(inside), axis)

        if node.kind == "RESIZE_NEAREST_NEIGHBOR":
            x = taken(formulas.round_away(at) if is_aligned else top.Floor(at))
        else:
            below = top.Floor(at - half)
            share = top.reshape(at - half - below, (size, *[1] * (3 - axis)))
            near, far = map(levels.folded, (1 - share, share))
            x = taken(below) * near + taken(top.Ceil(at - half)) * far
    return x
