"""This module masks the operators that give, take or change a shape."""

import math
from collections.abc import Sequence
from typing import Any

from tensormill.common import limits
from tensormill.errors import UnsupportedError
from tensormill.ir import top
from tensormill.ir.value import Value, require
from tensormill.tensors import I64
from tensormill_frontend.bounded import (
    Bounded,
    Tensor,
    aligned,
    bounded,
    checked,
    length_of,
    padded,
    refusal,
    reshaped,
    stretched,
)
from tensormill_frontend.masked.along_axes import only_first
from tensormill_frontend.node import Node, Plain, axes_of, axis_of, honours

# A number, or an int64 scalar where the data decides.
Size = Any
_NOT_KNOWN = "its {} depends on the input data, and must be known when compiling"


def _sizes(node: Node, vector: Any) -> list[Size]:
    if isinstance(vector, Bounded):
        raise refusal("a shape that is")
    flat = top.reshape(top.cast(vector, I64), (vector.size,))
    require(flat.size <= 2 * limits.MAX_RANK, f"{flat.size} sizes are too many")
    scalars = [top.pick(flat, 0, index) for index in range(flat.size)]
    return [x if (known := node.facts.content(x)) is None else int(known) for x in scalars]


def _scalar(size: Size) -> Value:
    return top.constant(size, I64) if isinstance(size, int) else size


def _bound(node: Node, length: Value, role: str) -> int:
    if (most := node.facts.most(length)) >= 2**31 - 1:
        raise UnsupportedError(
            f"its {role} depends on the input data and has no bound. Make it a constant, or"
            " limit it with Min"
        )
    return max(most, 0)


def _one_open(sizes: Sequence[Size]) -> int | None:
    axes = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
    if len(axes) > 1:
        raise UnsupportedError("two sizes that depend on the input data are not supported")
    return axes[0] if axes else None


@honours("Shape")
def shape_of(node: Node, plain: Plain, x: Bounded) -> Value:
    sizes = [length_of(x, axis) for axis in range(x.rank)][node["start"] : node["end"]]
    return top.stack(sizes, 0) if sizes else top.full((0,), 0, I64)


@honours("Size")
def size_of(node: Node, plain: Plain, x: Bounded) -> Value:
    return x.length * (x.padded.size // x.bound)


@honours("Transpose")
def transpose(node: Node, plain: Plain, x: Bounded) -> Tensor:
    return x.holding(plain(x.padded), list(node["perm"] or reversed(range(x.rank))).index(x.axis))


@honours("Unsqueeze")
def unsqueeze(node: Node, plain: Plain, x: Tensor, axes: Value | None = None) -> Tensor:
    rows = only_first(x, axes)
    result = plain(rows.padded, axes)
    added = axes_of(node.setting("axes", axes) or (), result.rank)
    return rows.holding(
        result, [axis for axis in range(result.rank) if axis not in added][rows.axis]
    )


@honours("Squeeze")
def squeeze(node: Node, plain: Plain, x: Tensor, axes: Value | None = None) -> Tensor:
    rows = only_first(x, axes)
    if not (dropped := axes_of(node.setting("axes", axes) or (), x.rank)):
        raise refusal("squeezing every axis of")  # the rank would depend on the data
    if rows.axis in dropped:
        return checked(plain(rows.with_bound(1), axes), top.equal(rows.length, 1))
    return rows.holding(plain(rows.padded, axes), rows.axis - sum(a < rows.axis for a in dropped))


@honours("Split")
def split(node: Node, plain: Plain, x: Tensor, sizes: Value | None = None) -> tuple[Tensor, ...]:
    rows = only_first(x, sizes)
    if axis_of(node["axis"], x.rank) == rows.axis:
        raise refusal()
    return tuple(map(rows.holding, plain(rows.padded, sizes)))


@honours("Flatten")
def flatten(node: Node, plain: Plain, x: Bounded) -> Tensor:
    rows, columns = plain(x.padded).shape
    is_in_rows = x.axis < node["axis"] + x.rank * (node["axis"] < 0)
    return reshaped(x, (), (columns,)) if is_in_rows else reshaped(x, (rows,), ())


@honours("Reshape", sizes=(1,))
def reshape(node: Node, plain: Plain, x: Tensor, shape: Value) -> Tensor:
    sizes, keeps_zero = _sizes(node, shape), node["allowzero"]
    if not isinstance(x, Bounded):
        raise UnsupportedError(_NOT_KNOWN.format("shape"))
    for at, size in enumerate(sizes):
        if isinstance(size, int) and size == 0 and not keeps_zero:
            require(at < x.rank, f"there is no axis {at} to copy")
            sizes[at] = x.length if at == x.axis else x.shape[at]
    axis, per_step = _one_open(sizes), x.padded.size // x.bound
    fixed = [size if isinstance(size, int) else 1 for size in sizes]
    if axis is None and -1 not in fixed:  # the length can then be only one number
        count = top.full(fixed, 0, x.dtype).size // max(per_step, 1)
        return checked(
            plain(x.with_bound(count), top.constant(fixed, I64)), top.equal(x.length, count)
        )
    if axis is None:
        axis = fixed.index(-1)
        return reshaped(x, tuple(fixed[:axis]), tuple(fixed[axis + 1 :]))
    if -1 in fixed:  # it is fixed only if the given length grows in step with the tensor's own
        fixed[axis] = _bound(node, sizes[axis], "shape")
        if not math.prod(fixed) or x.padded.size % math.prod(fixed):
            raise UnsupportedError("two sizes that depend on the input data are not supported")
        fixed[fixed.index(-1)] = x.padded.size // -math.prod(fixed)
    result = reshaped(x, tuple(fixed[:axis]), tuple(fixed[axis + 1 :]))
    length = length_of(result, axis)
    return bounded(padded(result), axis, checked(length, top.Equal(length, _scalar(sizes[axis]))))


@honours("Expand", sizes=(1,))
def expand(node: Node, plain: Plain, x: Tensor, shape: Value) -> Tensor:
    sizes = _sizes(node, shape)
    rank = max(x.rank, len(sizes))
    sizes = [1] * (rank - len(sizes)) + sizes
    axis = _one_open(sizes)
    if isinstance(x, Bounded):
        own = x.axis + rank - x.rank
        if axis not in (None, own):
            raise refusal("a second such axis beside")
        size, sizes[own] = sizes[own], 1
        capacity = size if isinstance(size, int) else _bound(node, size, "shape")
        like: Tensor = top.full((capacity, *[1] * (rank - own - 1)), 0, I64)
        like = like if isinstance(size, int) else bounded(padded(like), 0, size)
        (values, _), length = stretched([x, like], rank - own)
        return bounded(plain(values, top.constant(sizes, I64)), own, length)
    assert axis is not None
    wanted, have = _scalar(sizes[axis]), top.with_rank(x, rank).shape[axis]
    sizes[axis] = _bound(node, wanted, "shape") if have == 1 else 1
    result = plain(x, top.constant(sizes, I64))
    if have != 1:
        return checked(result, top.equal(wanted, have) | top.equal(wanted, 1))
    return bounded(result, axis, checked(wanted, wanted >= 0))


@honours("ConstantOfShape", sizes=(0,))
def constant_of_shape(node: Node, plain: Plain, shape: Value) -> Tensor:
    sizes = _sizes(node, shape)
    axis = _one_open(sizes)
    assert axis is not None
    length = _scalar(sizes[axis])
    sizes[axis] = _bound(node, length, "shape")
    return bounded(plain(top.constant(sizes, I64)), axis, checked(length, length >= 0))


@honours("Range", sizes=(0, 1))
def arange(node: Node, plain: Plain, start: Value, limit: Value, delta: Value) -> Tensor:
    if start.dtype.kind != "i" or any(isinstance(x, Bounded) for x in (start, limit, delta)):
        raise UnsupportedError(_NOT_KNOWN.format("length"))
    step, (first, end) = (
        node.integer(delta, "step"),
        (_scalar(*_sizes(node, x)) for x in (start, limit)),
    )
    require(step, "its step is zero")
    count = (top.maximum(end - first if step > 0 else first - end, 0) + (abs(step) - 1)) / abs(step)
    steps = top.iota(_bound(node, count, "length")) * step + first
    return bounded(top.cast(steps, start.dtype), 0, count)


@honours("Concat")
def concat(node: Node, plain: Plain, *parts: Tensor) -> Tensor:
    first = next(part for part in parts if isinstance(part, Bounded))
    axis, filled = axis_of(node["axis"], first.rank), [x for x in parts if x.rank == first.rank]
    require(all(x.rank == first.rank or not padded(x).size for x in parts), "its ranks differ")
    if axis != first.axis:
        values, length = aligned(filled, [first.axis] * len(filled))
        return Bounded(top.concat(values, axis), first.axis, length)
    if any(isinstance(part, Bounded) and part.axis != axis for part in parts):
        raise refusal("a second such axis beside")
    whole = top.concat([padded(part) for part in filled], axis)
    # Each position skips the padding of every part that ends before it.
    places = sources = top.iota(whole.shape[axis])
    length = top.constant(0, I64)
    for part in filled:
        length = length + length_of(part, axis)
        if isinstance(part, Bounded):
            sources = sources + top.where(places >= length, part.bound - part.length, 0)
    return bounded(top.Gather(whole, top.minimum(sources, places.size - 1), axis), axis, length)


@honours("Slice", sizes=(1, 2))
def slice_(node: Node, plain: Plain, x: Tensor, *settings: Any) -> Tensor:
    starts, ends, axes, steps = (*settings, None, None, None, None)[:4]
    firsts, limits_ = (
        node[name] if given is None else _sizes(node, given)
        for name, given in (("starts", starts), ("ends", ends))
    )
    chosen = axes_of(node.setting("axes", axes) or range(len(firsts)), x.rank)
    strides = node.setting("steps", steps) or (1,) * len(firsts)
    for axis, start, end, step in zip(chosen, firsts, limits_, strides, strict=True):
        require(step, "a step is zero")
        is_fixed = isinstance(start, int) and isinstance(end, int)
        if isinstance(x, Bounded) and x.axis != axis and not is_fixed:
            raise refusal("a second such axis beside")
        if is_fixed and not (isinstance(x, Bounded) and x.axis == axis):
            taken = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
            cut = top.narrow(padded(x), axis, taken.start, len(taken), step)
            x = x.holding(cut) if isinstance(x, Bounded) else cut
        else:
            x = _slice_at_run_time(node, x, axis, _scalar(start), _scalar(end), step)
    return x


def _slice_at_run_time(
    node: Node, x: Tensor, axis: int, start: Value, end: Value, step: int
) -> Tensor:
    length, capacity = length_of(x, axis), x.shape[axis]
    start, end = (
        top.where(at < 0, top.maximum(at, -capacity - 1) + length, at) for at in (start, end)
    )
    step = max(min(step, capacity + 1), -capacity - 1)
    if step > 0:
        start, end = top.clip(start, 0, length), top.clip(end, 0, length)
    else:
        start, end = top.clip(start, 0, length - 1), top.clip(end, -1, length - 1)
    count = (top.maximum(end - start if step > 0 else start - end, 0) + (abs(step) - 1)) / abs(step)
    most = min(node.facts.most(count), capacity)
    sources = top.clip(start + top.iota(most) * step, 0, capacity - 1)
    return bounded(top.Gather(padded(x), sources, axis), axis, count)


@honours("Pad", sizes=(1,))
def pad(node: Node, plain: Plain, x: Tensor, *settings: Any) -> Tensor:
    pads, fill, axes = (*settings, None, None, None)[:3]
    amounts: list[Size] = list(node["pads"]) if pads is None else _sizes(node, pads)
    chosen = axes_of(node.setting("axes", axes) or range(x.rank), x.rank)
    require(len(amounts) == 2 * len(chosen), "each axis needs two pads")
    open_axes = {chosen[at % len(chosen)] for at, n in enumerate(amounts) if not isinstance(n, int)}
    (axis, *others) = open_axes | ({x.axis} if isinstance(x, Bounded) else set())
    if others or pads is None or isinstance(fill, Bounded):
        raise refusal()
    ends = [at for at in range(len(amounts)) if chosen[at % len(chosen)] == axis]
    before, after = [amounts[at] for at in ends] or (0, 0)
    fixed = [0 if at in ends else n for at, n in enumerate(amounts)]
    result: Value = plain(padded(x), top.constant(fixed, I64), fill, axes)
    if isinstance(x, Bounded) and (before, after) == (0, 0):
        return x.holding(result)
    if node["mode"] != "constant":
        raise refusal("this mode of padding")
    length = length_of(x, axis) + _scalar(before) + _scalar(after)
    sources = top.iota(_bound(node, length, "padding")) - _scalar(before)
    inside = top.reshape(
        (sources >= 0) & (sources < length_of(x, axis)), (sources.size, *[1] * (x.rank - axis - 1))
    )
    spare = top.pad_axis(result, axis, 0, 1)
    moved = top.Gather(spare, top.clip(sources, 0, x.shape[axis]), axis)
    value = top.reshape(fill, ()) if fill and fill.size else 0
    return bounded(top.where(inside, moved, value), axis, checked(length, length >= 0))
