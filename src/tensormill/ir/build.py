"""These shorthands build `top` ops, and leave out those that would do nothing."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensormill.ir import sizes
from tensormill.ir.ops.elementwise import Cast, Div, Equal, Max, Min, Rem, Select, WrapIndex
from tensormill.ir.ops.guards import Guard
from tensormill.ir.ops.leaves import Constant
from tensormill.ir.ops.movement import (
    Broadcast,
    Concat,
    Gather,
    Pad,
    Reshape,
    Scatter,
    Slice,
    Transpose,
)
from tensormill.ir.ops.reductions import Reduce
from tensormill.ir.ops.sizes import Arange
from tensormill.ir.value import TensorType, Value
from tensormill.tensors import I64, DType, Ints


def constant(values: ArrayLike, dtype: DTypeLike) -> Value:
    with np.errstate(over="ignore"):
        return Constant(np.array(values).astype(dtype, order="C"))


def full(shape: Iterable[int], value: float, dtype: DType) -> Value:
    return broadcast(constant(value, dtype), shape)


def iota(length: int, axis: int = 0, rank: int = 1) -> Value:
    """Return 0, 1, 2... along one axis, with size 1 on the others."""
    shape = tuple(length if i == axis else 1 for i in range(rank))
    if sizes.is_open(length):
        return reshape(Arange(0, length), shape)
    TensorType(I64, shape)  # refuses a huge length before it is allocated
    return Constant(np.arange(length, dtype=I64).reshape(shape))


def of_sizes(values: Sequence[int], shape: Ints, dtype: DType = I64) -> Value:
    """Return a tensor that holds these sizes, which may be open."""
    if not sizes.is_open(*values):
        return constant(np.reshape(np.array(values, I64), shape), dtype)
    parts = [Arange(n, 1) if sizes.is_open(n) else constant([n], I64) for n in values]
    return cast(reshape(concat(parts, 0), shape), dtype)


def checked(x: Value, holds: Value) -> Value:
    """Return the value, which fails the run with an index out of range unless the scalar holds."""
    return Gather(reshape(x, (1, *x.shape)), cast(~reshape(holds, ()), I64), 0)


def can_fail(op: Value) -> bool:
    """Tell whether the values of its operands can make an op fail the run."""
    divides = isinstance(op, Div | Rem) and op.dtype.kind != "f"
    return divides or isinstance(op, Gather | Scatter | WrapIndex | Guard)


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else Cast(x, dtype)


def reshape(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    if isinstance(x, Reshape) and not x.checks:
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
    return Slice(x, axis % x.rank, start if count else 0, count, step if count not in (0, 1) else 1)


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
    grow = [tuple(sizes.larger(n, 0) for n in side) for side in (before, after)]
    if any(grow[0] + grow[1]):
        x = Pad(x, x.lift(fill), grow[0], grow[1])
    for axis, (head, tail) in enumerate(zip(before, after, strict=True)):
        kept = x.shape[axis] - grow[0][axis] - grow[1][axis] + head + tail
        x = narrow(x, axis, sizes.larger(-head, 0), kept)
    return x


def pad_axis(x: Value, axis: int, before: int, after: int, fill: Value | float = 0) -> Value:
    here = [int(i == axis % x.rank) for i in range(x.rank)]
    return pad(x, [before * n for n in here], [after * n for n in here], fill)


def reduce(x: Value, axes: Iterable[int], combine: str = "add") -> Value:
    chosen = tuple(sorted({axis for axis in axes if x.shape[axis] != 1}))
    return Reduce(x, chosen, combine) if chosen else x


def mean(x: Value, axes: Sequence[int]) -> Value:
    count = math.prod(x.shape[axis] for axis in set(axes))
    # The mean of no elements is 0, as in ONNX Runtime.
    return reduce(x, axes) / (sizes.larger(count, 1) if sizes.is_open(count) else count)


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
