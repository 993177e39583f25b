"""This module converts products, convolutions, batch normalization and triangular solves."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tensormill.ir import top
from tensormill.ir.sizes import typical
from tensormill.ir.value import Value
from tensormill.tensors import BOOL, I32
from tensormill_frontend.formulas import swap_last
from tensormill_frontend.refusing import unless
from tensormill_frontend.stablehlo.op import Op, converts
from tensormill_frontend.stablehlo.shaping import broadcast_along, dilated
from tensormill_frontend.windowing import Axis, transposed_convolution, window_fields

_LARGEST_SOLVE = 256


def _factors(op: Op, *operands: Value) -> list[Value]:
    """Return the operands in the type of the sums. Booleans are counted."""
    return [top.cast(x, I32 if op.dtype == BOOL else op.dtype) for x in operands]


@converts("dot_general")
def dot_general(op: Op, *operands: Value) -> Value:
    x, y = _factors(op, *operands)
    left, right = (
        (op[f"{side}_batching_dimensions"], op[f"{side}_contracting_dimensions"])
        for side in ("lhs", "rhs")
    )
    # `einsum` picks either order. Weights go on the right, and rows that are summed on the left.
    has_rows = [summed == [z.rank - 1] for z, (_, summed) in ((x, left), (y, right))]
    if (x.is_constant, has_rows[1]) <= (y.is_constant, has_rows[0]):
        return top.cast(_product(x, *left, y, *right), op.dtype)
    result, batch = _product(y, *right, x, *left), len(left[0])
    split = y.rank - len(right[1])
    order = (*range(batch), *range(split, result.rank), *range(batch, split))
    return top.cast(top.transpose(result, order), op.dtype)


def _product(
    x: Value,
    x_batch: list[int],
    x_summed: list[int],
    y: Value,
    y_batch: list[int],
    y_summed: list[int],
) -> Value:
    """Return the batch axes, then the other ones of `x`, and then those of `y`."""
    rows = [axis for axis in range(x.rank) if axis not in x_batch + x_summed]
    columns = [axis for axis in range(y.rank) if axis not in y_batch + y_summed]

    def grouped(z: Value, groups: Sequence[Sequence[int]]) -> Value:
        moved = top.transpose(z, (axis for group in groups for axis in group))
        return top.reshape(moved, (math.prod(z.shape[axis] for axis in group) for group in groups))

    if x_batch and rows:  # the longest axis makes the rows of each product
        rows.append(rows.pop(max(range(len(rows)), key=lambda n: (typical(x.shape[rows[n]]), n))))
    outer = [*zip(x_batch), *zip(rows[:-1])]
    a = grouped(x, [*outer, rows[-1:], x_summed])
    b = grouped(y, [*zip(y_batch), *[()] * len(rows[:-1]) * bool(y_batch), y_summed, columns])
    b = top.expect(b, (*a.shape[: len(x_batch)], *b.shape[len(x_batch) :]))
    shape = (*(x.shape[axis] for axis in x_batch + rows), *(y.shape[axis] for axis in columns))
    places = (len(x_batch) + rows.index(axis) for axis in sorted(rows))
    order = (*range(len(x_batch)), *places, *range(len(shape) - len(columns), len(shape)))
    return top.transpose(top.reshape(top.Matmul(a, b), shape), order)


@converts("convolution", "dynamic_conv")
def convolution(op: Op, x: Value, weight: Value, padding: Value | None = None) -> Value:
    x, weight = _factors(op, x, weight)
    inputs, outputs = (
        (
            op[f"{side}_batch_dimension"],
            op[f"{side}_feature_dimension"],
            *op[f"{side}_spatial_dimensions"],
        )
        for side in ("input", "output")
    )
    channels = (op[f"kernel_{side}_feature_dimension"] for side in ("output", "input"))
    x, count = top.transpose(x, inputs), x.rank - 2
    weight = top.transpose(weight, (*channels, *op["kernel_spatial_dimensions"]))
    reversed_axes = (axis for axis, flag in enumerate(op.ints("window_reversal"), 2) if flag)
    weight, groups = reduce(top.flip, reversed_axes, weight), op["feature_group_count"]
    if (parts := op["batch_group_count"]) > 1:  # each part of the batch is a group's channels
        batch, split = (
            x.shape[0] // parts,
            top.reshape(x, (parts, x.shape[0] // parts, *x.shape[1:])),
        )
        x = top.reshape(top.move_axis(split, 0, 1), (batch, parts * x.shape[1], *x.shape[2:]))
        groups = parts
    strides, spread, dilations = (
        op.ints(name, [1] * count) for name in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    pads = (
        (op.sizes(padding)[::2], op.sizes(padding)[1::2]) if padding else op.pairs("padding", count)
    )
    axes = [Axis(*x) for x in zip(x.shape[2:], weight.shape[2:], strides, dilations, *pads)]
    result: Value
    if not count:
        x, weight = (top.reshape(z, (*z.shape, 1)) for z in (x, weight))
        result = top.pick(top.Conv(x, (1,), (1,), (0,), (0,), weight, groups), 2, 0)
    elif max(spread) > 1 and max(strides) == 1:
        result = _upsampling(x, weight, groups, axes, spread)
    else:
        result = top.Conv(*window_fields(dilated(x, (1, 1, *spread)), axes), weight, groups)
    return top.cast(top.transpose(result, top.inverse(outputs)), op.dtype)


def _upsampling(
    x: Value, weight: Value, groups: int, axes: list[Axis], spread: Sequence[int]
) -> Value:
    """Convolve a dilated input without multiplying its zeros, as a transposed convolution."""
    outputs, inputs, *window = weight.shape
    flipped = reduce(top.flip, range(2, weight.rank), weight)
    turned = top.move_axis(top.reshape(flipped, (groups, outputs // groups, inputs, *window)), 1, 2)
    extents = [
        (a.span - 1 - a.before, (a.size - 1) * step + 2 + a.before + a.after - a.span)
        for a, step in zip(axes, spread)
    ]
    return transposed_convolution(
        x,
        top.reshape(turned, (groups * inputs, outputs // groups, *window)),
        groups,
        [replace(axis, stride=step) for axis, step in zip(axes, spread)],
        extents,
    )


@converts("batch_norm_inference")
def batch_norm(op: Op, x: Value, *parameters: Value) -> Value:
    scale, offset, mean, variance = (
        broadcast_along(p, [op["feature_index"]], x.rank) for p in parameters
    )
    return (x - mean) * (scale / top.Sqrt(variance + op["epsilon"])) + offset


@converts("batch_norm_training")
def batch_norm_training(op: Op, x: Value, scale: Value, offset: Value) -> list[Value]:
    others = [axis for axis in range(x.rank) if axis != op["feature_index"]]
    centred = x - (mean := top.mean(x, others))
    moments = [top.reshape(m, scale.shape) for m in (mean, top.mean(centred * centred, others))]
    return [batch_norm(op, x, scale, offset, *moments), *moments]


@converts("triangular_solve")
def triangular_solve(op: Op, a: Value, b: Value) -> Value:
    """Solve by substitution, after turning the system into a lower one on the left."""

    is_turned = (op["transpose_a"] != "NO_TRANSPOSE") == op["left_side"]
    a, b = swap_last(a) if is_turned else a, b if op["left_side"] else swap_last(b)
    is_upper, size = op["lower"] == is_turned, int(a.shape[-1])
    unless(size <= _LARGEST_SOLVE, f"a size over {_LARGEST_SOLVE}")
    if is_upper:
        a, b = top.flip(top.flip(a, -1), -2), top.flip(b, -2)
    rows = []
    for n in range(size):
        column, row, rest = top.narrow(a, -1, n, 1), top.narrow(b, -2, 0, 1), size - n - 1
        rows.append(row if op["unit_diagonal"] else row / top.narrow(column, -2, n, 1))
        b = top.narrow(b, -2, 1, rest) - top.narrow(column, -2, n + 1, rest) * rows[-1]
    solved = top.concat(rows[::-1] if is_upper else rows, b.rank - 2)
    return solved if op["left_side"] else swap_last(solved)
