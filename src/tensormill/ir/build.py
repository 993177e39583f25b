"""These shorthands build `top` ops, and leave out those that would do nothing."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensormill.ir.ops.elementwise import Cast, Equal, Max, Min, Select
from tensormill.ir.ops.leaves import Constant
from tensormill.ir.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from tensormill.ir.ops.reductions import Reduce
from tensormill.ir.value import TensorType, Value
from tensormill.tensors import I64, DType


def constant(values: ArrayLike, dtype: DTypeLike) -> Value:
    with np.errstate(over="ignore"):
        return Constant(np.array(values).astype(dtype, order="C"))


def full(shape: Iterable[int], value: float, dtype: DType) -> Value:
    return broadcast(constant(value, dtype), shape)


def iota(length: int, axis: int = 0, rank: int = 1) -> Value:
    """Return 0, 1, 2... along one axis, with size 1 on the others."""
    shape = tuple(length if i == axis else 1 for i in range(rank))
    TensorType(I64, shape)  # refuses a huge length before it is allocated
    return Constant(np.arange(length, dtype=I64).reshape(shape))


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else Cast(x, dtype)


def reshape(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    if isinstance(x, Reshape):
        x = x.x
    return x if x.shape == shape else Reshape(x, shape)


def with_rank(x: Value, rank: int) -> Value:
    """Add leading axes of size 1, as broadcasting would."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def transpose(x: Value, perm: Iterable[int]) -> Value:
    perm = tuple(perm)
    return x if perm == tuple(range(x.rank)) else Transpose(x, perm)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def move_axis(x: Value, source: int, destination: int) -> Value:
    perm = list(range(x.rank))
    moved = perm.pop(source)
    perm.insert(destination % x.rank, moved)
    return transpose(x, perm)


def broadcast(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    return x if x.shape == shape else Broadcast(x, shape)


def narrow(x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
    if (start, count, step) == (0, x.shape[axis], 1):
        return x
    return Slice(x, axis % x.rank, start if count else 0, count, step if count > 1 else 1)


def pick(x: Value, axis: int, position: int) -> Value:
    """Return one position of an axis, without that axis."""
    shape = list(x.shape)
    del shape[axis]
    return reshape(narrow(x, axis, position, 1), shape)


def flip(x: Value, axis: int) -> Value:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def concat(parts: Sequence[Value], axis: int) -> Value:
    half = len(parts) // 2
    if not half:
        return parts[0]
    return Concat(concat(parts[:half], axis), concat(parts[half:], axis), axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def pad(x: Value, before: Sequence[int], after: Sequence[int], fill: Value | float = 0) -> Value:
    """Pad a tensor. A negative pad removes elements."""
    if any(n > 0 for n in (*before, *after)):
        grow = [tuple(max(n, 0) for n in side) for side in (before, after)]
        x = Pad(x, x.lift(fill), grow[0], grow[1])
    for axis, (head, tail) in enumerate(zip(before, after, strict=True)):
        x = narrow(x, axis, max(-head, 0), x.shape[axis] + min(head, 0) + min(tail, 0))
    return x


def pad_axis(x: Value, axis: int, before: int, after: int, fill: Value | float = 0) -> Value:
    here = [int(i == axis % x.rank) for i in range(x.rank)]
    return pad(x, [before * n for n in here], [after * n for n in here], fill)


def reduce(x: Value, axes: Iterable[int], combine: str = "add") -> Value:
    chosen = tuple(sorted({axis for axis in axes if x.shape[axis] != 1}))
    return Reduce(x, chosen, combine) if chosen else x


def mean(x: Value, axes: Sequence[int]) -> Value:
    return reduce(x, axes) / math.prod(x.shape[axis] for axis in set(axes))


def where(condition: Value, x: Value, y: Value | float) -> Value:
    return Select(condition, x, x.lift(y))


def equal(x: Value, y: Value | float) -> Value:
    return Equal(x, x.lift(y))


def maximum(x: Value, y: Value | float) -> Value:
    return Max(x, x.lift(y))


def minimum(x: Value, y: Value | float) -> Value:
    return Min(x, x.lift(y))


def clip(x: Value, low: Value | float, high: Value | float) -> Value:
    return minimum(maximum(x, low), high)
