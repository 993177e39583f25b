"""This module writes the operators that several formats have, and `top` lacks, in its ops."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.value import Value, require
from tensormill.tensors import BOOL, I32, I64, Array, DType, Ints


def sign(x: Value) -> Value:
    return top.where(x > 0, x.lift(1), top.where(x < 0, x.lift(-1), x))


def integer_power(x: Value, y: Value) -> Value:
    """Raise by squaring, since float64 cannot hold every int64. Past 63 only the parity matters."""
    exponent = top.where(y < 64, y, (y & y.lift(1)) + 62)
    result, square = x.lift(1), x
    for bit in range(6):
        clear = top.equal(exponent & y.lift(1 << bit), 0)
        result, square = top.where(clear, result, result * square), square * square
    return top.where((y < 0) & (top.Abs(x) > 1), x.lift(0), result)


def floored_remainder(x: Value, y: Value) -> Value:
    """Return the remainder that has the divisor's sign."""
    remainder, zero = top.Rem(x, y), top.where(y < 0, x.lift(-0.0), 0)
    floored = top.where(top.Xor(remainder < 0, y < 0), remainder + y, remainder)
    return top.where(top.equal(remainder, 0), zero, floored)


def round_away(x: Value) -> Value:
    """Round with ties away from zero."""
    nearest = top.Round(x)
    return top.where(top.equal(top.Abs(nearest - x), 0.5), x + (top.clip(x, -0.5, 0.5)), nearest)


def integers_like(dtype: DType, kind: str = "i") -> DType:
    return np.dtype(f"{kind}{dtype.itemsize}")


def bits_as(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else top.Bitcast(x, dtype)


def ordered_bits(x: Value) -> Value:
    """Return integers in the total order of these floats, in which -0 is below 0."""
    bits = top.Bitcast(x, integers_like(x.dtype))
    return top.where(bits < 0, top.Xor(bits, bits.lift(np.iinfo(bits.dtype).max)), bits)


def atan2(y: Value, x: Value) -> Value:
    def is_negative(z: Value) -> Value:
        return top.Bitcast(z, integers_like(z.dtype)) < 0

    rise, run = top.Abs(y), top.Abs(x)
    slope = top.where(top.equal(rise, run), top.minimum(rise * np.inf, 1), rise / run)
    angle: Value = top.Atan(top.where(top.equal(rise + run, 0), rise, slope))
    angle = top.where(is_negative(x), math.pi - angle, angle)
    return top.where(is_negative(y), -angle, angle)


def without_axes(x: Value, axes: Iterable[int]) -> Value:
    """Drop these axes, which have size 1."""
    dropped = set(axes)
    return top.reshape(x, (n for axis, n in enumerate(x.shape) if axis not in dropped))


def reduce_any_type(x: Value, axes: Iterable[int], combine: str) -> Value:
    """Reduce as `top.reduce` does. On booleans, `max` is any and `min` is all."""
    if x.dtype == BOOL:
        return top.reduce(top.cast(x, I32), axes, combine) > 0
    return top.reduce(x, axes, combine)


def log_softmax(x: Value) -> Value:
    shifted = x - top.reduce(x, [x.rank - 1], "max")
    return shifted - top.Log(top.reduce(top.Exp(shifted), [x.rank - 1]))


def along(x: Value, axis: int, row_op: Callable[[Value], Value]) -> Value:
    """Apply an op of the last axis to another axis."""
    return top.move_axis(row_op(top.move_axis(x, axis, -1)), -1, axis)


def running(x: Value, axis: int, combine: str, is_exclusive: bool, is_reversed: bool) -> Value:
    """Return the running sums or products along an axis."""

    def scan(rows: Value) -> Value:
        rows = top.flip(rows, -1) if is_reversed else rows
        if is_exclusive:
            rows = top.pad_axis(rows, -1, 1, -1, top.identity(combine, x.dtype))
        totals = top.Scan(rows, combine)
        return top.flip(totals, -1) if is_reversed else totals

    return along(x, axis, scan)


def positions(indices: Value) -> Value:
    require(indices.dtype.kind == "i", f"its indices are {indices.dtype}")
    return top.cast(indices, I64)


def flat_positions(shape: Ints, indices: Value, axis: int) -> Value:
    """Return where each index along `axis` points, in a row-major tensor of that shape."""
    fits = (n <= m for i, (n, m) in enumerate(zip(indices.shape, shape)) if i != axis)
    for condition in indices.rank == len(shape), *fits:
        require(condition, "its indices do not fit its data")
    flat = top.WrapIndex(positions(indices), shape[axis]) * math.prod(shape[axis + 1 :])
    for other, size in enumerate(indices.shape):
        if other != axis and size not in (0, 1):
            flat = flat + top.iota(size, other, len(shape)) * math.prod(shape[other + 1 :])
    return flat


def take_along(x: Value, indices: Value, axis: int) -> Value:
    return top.Gather(top.reshape(x, (x.size,)), flat_positions(x.shape, indices, axis), 0)


def indexed_rows(x: Value, indices: Value, batch: int) -> tuple[Value, Value]:
    """Return `x` as a matrix, and the row that each tuple on the last axis of `indices` names."""
    depth, x = (
        batch + int(indices.shape[-1]),
        top.expect(x, indices.shape[:batch] + x.shape[batch:]),
    )
    fits = 0 <= batch < indices.rank and indices.shape[:batch] == x.shape[:batch]
    require(fits and depth <= x.rank, "its indices do not fit its data")
    leading = (*x.shape[:batch], *[1] * (indices.rank - 1 - batch))
    rows = top.broadcast(top.reshape(top.iota(math.prod(leading)), leading), indices.shape[:-1])
    for column, size in enumerate(x.shape[batch:depth]):
        rows = rows * size + top.WrapIndex(top.pick(positions(indices), -1, column), size)
    return top.reshape(x, (math.prod(x.shape[:depth]), math.prod(x.shape[depth:]))), rows


def gather_nd(x: Value, indices: Value, batch: int = 0) -> Value:
    matrix, rows = indexed_rows(x, indices, batch)
    shape = (*rows.shape, *x.shape[batch + indices.shape[-1] :])
    return top.reshape(top.Gather(matrix, rows, 0), shape)


def updated(x: Value, update: Value, starts: Iterable[Value | int]) -> Value:
    """Return `x` with a block replaced. The starts are numbers or int64 scalars, and it fits."""
    inside = None
    for axis, (start, whole, part) in enumerate(zip(starts, x.shape, update.shape, strict=True)):
        if whole == part:
            continue
        at = top.iota(whole) - start
        if part != 1:
            update = top.Gather(update, top.clip(at, 0, part - 1), axis)
        here = top.reshape((at >= 0) & (at < part), top.replaced((1,) * x.rank, axis, whole))
        inside = inside & here if inside else here
    return top.where(inside, update, x) if inside else update


def softplus(x: Value) -> Value:
    return top.maximum(x, 0) + top.Log1p(top.Exp(-top.Abs(x)))


def leaky_relu(x: Value, slope: Value | float) -> Value:
    return top.where(x < 0, x * slope, x)


def elu(x: Value, alpha: float) -> Value:
    return top.where(x < 0, alpha * top.Expm1(x), x)


def hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return top.clip(alpha * x + beta, 0, 1)


def softsign(x: Value) -> Value:
    return x / (1 + top.Abs(x))


def split_into(x: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
    problem = f"cannot split an axis of {x.shape[axis]} into {list(lengths)}"
    for condition in sizes.same(sum(lengths), x.shape[axis]), *(n >= 0 for n in lengths):
        require(condition, problem)
    starts = itertools.accumulate(lengths, initial=0)
    return [top.narrow(x, axis, start, length) for start, length in zip(starts, lengths)]


def swap_last(x: Value) -> Value:
    return top.move_axis(x, -1, -2) if x.rank > 1 else x


def tiled(x: Value, counts: Sequence[int]) -> Value:
    require(len(counts) == x.rank, "each axis needs a count")
    for axis, count in enumerate(counts):
        shape, size = x.shape, x.shape[axis]
        if count != 1:
            x = top.reshape(x, top.replaced(shape, axis, 1, size))
            x = top.broadcast(x, top.replaced(shape, axis, count, size))
            x = top.reshape(x, top.replaced(shape, axis, count * size))
    return x


def cubic_near(distance: Value, a: float) -> Value:
    """Return the weight of cubic interpolation for a distance of up to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Value, a: float) -> Value:
    """Return the weight of cubic interpolation for a distance from 1 to 2."""
    return a * (((distance - 5) * distance + 8) * distance - 4)


def nibbles(packed: Array, shape: Ints, is_signed: bool) -> Array:
    """Unpack 4-bit integers, of which the first of a byte is in its low half."""
    values = np.stack([packed & 15, packed >> 4], 1).view(np.int8).ravel()[: math.prod(shape)]
    return ((values ^ 8) - 8 if is_signed else values).reshape(shape)
