"""This module defines a tensor with one axis whose length is known only at run time.

It is a tensor of the greatest length, and a scalar that says how much of it counts. The rest is
padding, which may hold anything. Only a converter that is registered with `honours` ever sees one.
It exists only in the frontend, so shapes in `top` stay static, and the masks are ordinary ops that
fuse.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensormill.errors import UnsupportedError
from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.tensors import I64, DType, Ints


@dataclass(frozen=True)
class Bounded:
    padded: Value
    axis: int
    # An int64 scalar, from 0 to the bound.
    length: Value

    @property
    def dtype(self) -> DType:
        return self.padded.dtype

    @property
    def rank(self) -> int:
        return self.padded.rank

    @property
    def shape(self) -> Ints:
        return self.padded.shape

    @property
    def bound(self) -> int:
        return self.padded.shape[self.axis]

    def holding(self, padded: Value, axis: int | None = None) -> "Bounded":
        """Return another tensor of the same length."""
        return replace(self, padded=padded, axis=self.axis if axis is None else axis)

    def masked(self, fill: float) -> Value:
        """Return the tensor with its padding set to one value."""
        counts = top.iota(self.bound, self.axis, self.rank) < self.length
        return top.where(counts, self.padded, fill)

    def with_bound(self, bound: int) -> Value:
        return top.pad_axis(self.padded, self.axis, 0, bound - self.bound)


Tensor = Value | Bounded


def bounded(padded: Value, axis: int, length: Value) -> Tensor:
    """Bound an axis by a length. The clip changes nothing, but shows the length's interval."""
    if not padded.shape[axis]:
        return padded
    length = top.clip(top.reshape(top.cast(length, I64), ()), 0, padded.shape[axis])
    return Bounded(padded, axis, length)


def values_in(result: object) -> Iterator[Value]:
    """Yield the values that make up a tensor or a sequence."""
    if isinstance(result, Bounded):
        yield from (result.padded, result.length)
    elif isinstance(result, list):
        yield from (value for item in result for value in values_in(item))
    elif isinstance(result, Value):
        yield result


def with_values(result: Any, change: Callable[[Value], Value]) -> Any:
    if isinstance(result, Bounded):
        return Bounded(change(result.padded), result.axis, change(result.length))
    if isinstance(result, list):
        return [with_values(item, change) for item in result]
    return change(result) if isinstance(result, Value) else result


def padded(x: Tensor) -> Value:
    return x.padded if isinstance(x, Bounded) else x


def masked(x: Tensor, fill: float) -> Value:
    return x.masked(fill) if isinstance(x, Bounded) else x


def length_of(x: Tensor, axis: int) -> Value:
    if isinstance(x, Bounded) and axis == x.axis:
        return x.length
    return top.constant(x.shape[axis], I64)


def refusal(what: str = "this use of") -> UnsupportedError:
    return UnsupportedError(f"{what} a tensor whose length depends on the data is not supported")


def checked(x: Value, holds: Value) -> Value:
    """Return the value, which fails the run with an index out of range unless the scalar holds."""
    return top.Gather(top.reshape(x, (1, *x.shape)), top.cast(~top.reshape(holds, ()), I64), 0)


def aligned(tensors: Sequence[Tensor], axes: Sequence[int | None]) -> tuple[list[Value], Value]:
    """Give one bound to tensors that must be equally long on these axes, and return the length.

    An axis of None leaves that tensor out of it. Where the lengths differ, the run fails.
    """
    members = [(x, axis) for x, axis in zip(tensors, axes, strict=True) if axis is not None]
    for x, axis in zip(tensors, axes):
        if isinstance(x, Bounded) and x.axis != axis:
            raise refusal("a second such axis beside")
    length, *others = dict.fromkeys(length_of(x, axis) for x, axis in members)
    for other in others:
        length = checked(length, top.Equal(length, other))
    bound = min(x.shape[axis] for x, axis in members)
    return [
        padded(x) if axis is None else top.narrow(padded(x), axis, 0, bound)
        for x, axis in zip(tensors, axes)
    ], length


def stretched(tensors: Sequence[Tensor], back: int) -> tuple[list[Value], Value]:
    """Return tensors as they broadcast on the axis that is `back` from the end, and its length."""
    if any(isinstance(x, Bounded) and x.axis != x.rank - back for x in tensors):
        raise refusal("a second such axis beside")
    long = [
        x for x in tensors if isinstance(x, Bounded) or (x.rank >= back and x.shape[-back] != 1)
    ]
    length, *others = dict.fromkeys(length_of(x, x.rank - back) for x in long)
    for other in others:
        fits = top.Equal(length, other) | top.equal(length, 1) | top.equal(other, 1)
        length = checked(top.where(top.equal(length, 1), other, length), fits)
    fixed = [x.shape[-back] for x in long if not isinstance(x, Bounded)]
    bound = fixed[0] if fixed else max(x.shape[-back] for x in long)

    def fitted(x: Tensor) -> Value:
        if not isinstance(x, Bounded):
            return x
        whole, first = x.with_bound(bound), top.narrow(x.padded, x.axis, 0, 1)
        return top.where(top.equal(x.length, 1), first, whole) if others else whole

    return [*map(fitted, tensors)], length


def positions_of(keep: Value) -> tuple[Value, Value]:
    """Return where a vector of booleans is set, followed by zeros, and how many are set."""
    counts, size = top.Scan(top.cast(keep, I64), "add"), keep.size
    # Those that are not set all go to a spare row at the end.
    rows, spare = top.where(keep, counts - 1, size), top.full((size + 1, 1), 0, I64)
    found = top.Scatter(spare, rows, top.iota(size, 0, 2), "replace")
    total = top.pick(counts, 0, size - 1) if size else top.constant(0, I64)
    return top.reshape(top.narrow(found, 0, 0, size), (size,)), total


def reshaped(x: Bounded, before: Ints, after: Ints) -> Tensor:
    """Reshape to these sizes around the bounded axis, which takes whatever is left."""
    outer, inner = math.prod(x.shape[: x.axis]), math.prod(x.shape[x.axis + 1 :])
    new_outer, new_inner = math.prod(before), math.prod(after)
    if not outer * inner * new_outer * new_inner:
        raise refusal("an empty reshape of")
    per_step, new_per_step = outer * inner, new_outer * new_inner
    length, bound = x.length, x.bound * per_step // new_per_step
    if per_step != new_per_step:
        length = x.length * per_step / new_per_step
        if per_step % new_per_step:
            length = checked(length, top.Equal(length * new_per_step, x.length * per_step))
    if outer == new_outer:
        rows = top.narrow(top.reshape(x.padded, (outer, x.bound * inner)), 1, 0, bound * new_inner)
    else:  # the elements that count move closer together, or farther apart
        order = top.iota(new_outer, 0, 2) * (length * new_inner) + top.iota(bound * new_inner, 1, 2)
        row = top.maximum(x.length * inner, 1)
        sources = top.minimum(
            order / row * (x.bound * inner) + top.Rem(order, row), x.padded.size - 1
        )
        rows = top.Gather(top.reshape(x.padded, (x.padded.size,)), sources, 0)
    result = top.reshape(rows, (*before, bound, *after))
    return (
        x.holding(result, len(before))
        if length is x.length
        else bounded(result, len(before), length)
    )


def either(condition: Value, yes: Tensor, no: Tensor) -> Tensor:
    """Select one of two tensors, by a scalar. They may differ in the length of one axis."""
    if yes is no:
        return yes
    axes = {x.axis for x in (yes, no) if isinstance(x, Bounded)}
    axes |= {axis for axis, (a, b) in enumerate(zip(yes.shape, no.shape)) if a != b}
    if yes.rank != no.rank or len(axes) > 1:
        raise UnsupportedError(
            f"a result is {padded(yes).type} or {padded(no).type}, as the input data decides."
            " Only the length of one axis may depend on that"
        )
    if not axes:
        return top.Select(condition, padded(yes), padded(no))
    (axis,) = axes
    bound = max(yes.shape[axis], no.shape[axis])
    first, second = (top.pad_axis(padded(x), axis, 0, bound - x.shape[axis]) for x in (yes, no))
    length = top.Select(condition, length_of(yes, axis), length_of(no, axis))
    return bounded(top.Select(condition, first, second), axis, length)
