"""This module converts reductions over axes and over windows.

The usual regions become one op. Any other is applied to whole tensors, in a logarithmic number of
steps, which StableHLO allows since a region must be associative.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.tensors import BOOL, U8, Ints, is_float
from tensormill_frontend import formulas
from tensormill_frontend.refusing import unless
from tensormill_frontend.stablehlo.combining import combiner
from tensormill_frontend.stablehlo.op import Function, Op, alike, converts
from tensormill_frontend.stablehlo.shaping import dilated
from tensormill_frontend.windowing import Axis, window_fields

_ONLY_ORDER = top.Comparison | top.Select | top.And | top.Or | top.Not | top.Constant


def _simple(function: Function, inputs: Sequence[Value]) -> str:
    combine = combiner(function, inputs[0].dtype) if len(inputs) == 1 else ""
    return combine if combine in top.COMBINERS else ""


def _is_identity(op: Op, start: Value, combine: str) -> bool:
    known = op.builder.contents.constant(start)
    nothing = combine == "min" if start.dtype == BOOL else top.identity(combine, start.dtype)
    return known is not None and bool(known == nothing)


def _applied(function: Function, left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
    return [top.broadcast(x, right[0].shape) for x in function(*left, *right)]


@converts("reduce")
def reduce(op: Op, *operands: Value) -> list[Value]:
    inputs, starts = alike(*operands[: len(op.types)]), operands[len(op.types) :]
    inputs = [top.cast(x, start.dtype) for x, start in zip(inputs, starts)]
    function, axes = op.function(), sorted(op.ints("dimensions"))
    if combine := _simple(function, inputs):
        total = formulas.without_axes(formulas.reduce_any_type(inputs[0], axes, combine), axes)
        return [total] if _is_identity(op, starts[0], combine) else function(starts[0], total)
    kept = [axis for axis in range(inputs[0].rank) if axis not in axes]
    shape, count = [inputs[0].shape[n] for n in kept], math.prod(inputs[0].shape[n] for n in axes)
    rows = [top.reshape(top.transpose(x, kept + axes), (*shape, count)) for x in inputs]
    if not count:
        return [top.broadcast(start, shape) for start in starts]
    is_indexed = len(inputs) == 2 and len(axes) == 1 and _counts_along(inputs[1], axes[0])
    if is_indexed and (best := _arg_extreme(function, *rows)):
        rows = [formulas.take_along(rows[0], best, len(shape)), top.cast(best, rows[1].dtype)]
    while (count := int(rows[0].shape[-1])) > 1:
        left, right = ([top.narrow(x, -1, n, count // 2, 2) for x in rows] for n in (0, 1))
        rests = ([top.narrow(x, -1, count - 1, 1)] * (count % 2) for x in rows)
        pairs = zip(_applied(function, left, right), rests)
        rows = [top.concat([x, *rest], len(shape)) for x, rest in pairs]
    return _applied(function, starts, [top.reshape(x, shape) for x in rows])


def _counts_along(x: Value, axis: int) -> bool:
    """Tell whether each element is its own position on that axis."""
    lined_up = top.replaced((1,) * x.rank, axis, x.shape[axis])
    if x.dtype.kind not in "iu" or x.dtype.itemsize < 4:
        return False
    while isinstance(x, top.Broadcast | top.Enter | top.Expect | top.Require):
        x = x.x
    if top.with_rank(x, len(lined_up)).shape != lined_up:
        return False
    if x.is_constant:
        return np.array_equal(constant_array(x).ravel(), np.arange(x.size))
    while isinstance(x, top.Reshape | top.Cast | top.Enter | top.Require) and x.dtype.itemsize >= 4:
        x = x.x
    return isinstance(x, top.Arange) and x.start == 0


def _arg_extreme(function: Function, values: Value, indices: Value) -> Value | None:
    """Return the position that the region picks, if it is JAX's `argmax` or `argmin`.

    A region that only compares and selects is settled by trying each order of two pairs.
    """
    numbers = [0, 1, np.nan] if is_float(values.dtype) else [0, 1]
    trials = np.array(
        [x for x in itertools.product(numbers, (0, 1), numbers, (0, 1)) if x[1] != x[3]]
    )
    a, i, b, j = trials.T
    probes = [top.constant(x, y.dtype) for x, y in zip(trials.T, (values, indices) * 2)]
    value, index = function(*probes)
    steps = post_order([value, index], probes.__contains__)
    if not all(isinstance(x, _ONLY_ORDER) for x in steps):
        return None
    for is_largest in True, False:
        # NaN wins, and of equal values the first.
        first = np.isnan(a) | ((a > b) if is_largest else (a < b)) | ((a == b) & (i < j))
        is_value = np.array_equal(constant_array(value), np.where(first | (a == b), a, b), True)
        if is_value and np.array_equal(constant_array(index), np.where(first, i, j)):
            if is_float(values.dtype):
                return top.TopK(values if is_largest else -values, 1, True)
            return top.TopK(top.cast(values, U8) if values.dtype == BOOL else values, 1, is_largest)
    return None


@converts("reduce_window")
def reduce_window(op: Op, *operands: Value) -> list[Value]:
    ones = [1] * operands[0].rank
    names = "window_dimensions", "window_strides", "base_dilations", "window_dilations"
    settings = (op.ints(name, ones) for name in names)
    return _windows(op, op.function(), operands, *settings, *op.pairs("padding", len(ones)))


@converts("@stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(op: Op, *operands: Value) -> list[Value]:
    function = op.function(op.functions[op["called_computations"][0]])
    window, strides, spread, dilations, pads = map(op.sizes, operands[-5:])
    settings = window, strides, spread, dilations, pads[::2], pads[1::2]
    return _windows(op, function, operands[:-5], *settings)


def _windows(op: Op, function: Function, operands: Sequence[Value], *settings: Ints) -> list[Value]:
    window, strides, spread, dilations, before, after = settings
    inputs, starts = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    inputs = [top.cast(x, start.dtype) for x, start in zip(inputs, starts)]
    combine = _simple(function, inputs) if inputs[0].dtype != BOOL else ""
    fills = [inputs[0].lift(top.identity(combine, inputs[0].dtype))] if combine else starts
    inputs = [dilated(x, spread, fill) for x, fill in zip(inputs, fills)]
    axes = [Axis(*x) for x in zip(inputs[0].shape, window, strides, dilations, before, after)]
    if combine and (result := _as_one_op(inputs[0], axes, combine)):
        return [result] if _is_identity(op, starts[0], combine) else function(starts[0], result)
    padded = [top.pad(x, before, after, fill) for x, fill in zip(inputs, fills)]
    return _applied(function, starts, _slid(function, padded, axes))


def _as_one_op(x: Value, axes: Sequence[Axis], combine: str) -> Value | None:
    """Return a pooling, or a running sum or product, if the windows are one."""
    moving = [
        n for n, a in enumerate(axes) if (a.window, a.stride, a.before, a.after) != (1, 1, 0, 0)
    ]
    if not moving:
        return x
    first = axes[moving[0]]
    is_running = (first.window, first.stride, first.dilation) == (first.size, 1, 1)
    is_running &= {first.before, first.after} == {0, first.size - 1}
    if is_running and len(moving) == 1 and combine in ("add", "mul"):
        return formulas.running(x, moving[0], combine, False, first.before == 0)
    if combine == "mul" or sizes.is_open(*(axis.window for axis in axes)):
        return None
    # The smallest is the largest, in the opposite order.
    opposite = top.Neg if is_float(x.dtype) else top.Not
    x, still = opposite(x) if combine == "min" else x, [n for n in range(x.rank) if n not in moving]
    moved = top.transpose(x, still + moving)
    outer = (math.prod(moved.shape[: len(still)][:-1]), x.shape[still[-1]] if still else 1)
    planes = top.reshape(moved, outer + moved.shape[len(still) :])
    combine, chosen = (was := combine).replace("min", "max"), [axes[n] for n in moving]
    fields = window_fields(planes, chosen, top.identity(combine, x.dtype))
    pooled = top.Pool(*fields, tuple(axis.window for axis in chosen), combine)
    result = top.reshape(pooled, moved.shape[: len(still)] + pooled.shape[2:])
    result = top.transpose(result, top.inverse(still + moving))
    return opposite(result) if was == "min" else result


def _slid(function: Function, padded: list[Value], axes: Sequence[Axis]) -> list[Value]:
    """Combine each window in row-major order, from windows whose lengths are powers of two."""
    for number, axis in reversed(list(enumerate(axes))):
        length, rest, done, total = 1, int(axis.window), 0, None
        while rest:
            if rest & 1:
                start = done * axis.dilation
                part = [top.narrow(x, number, start, axis.count, axis.stride) for x in padded]
                total, done = _applied(function, total, part) if total else part, done + length
            if rest := rest >> 1:
                gap = length * axis.dilation
                count, length = padded[0].shape[number] - gap, 2 * length
                left, right = ([top.narrow(x, number, n, count) for x in padded] for n in (0, gap))
                padded = _applied(function, left, right)
        assert total
        padded = total
    return padded


@converts("select_and_scatter")
def select_and_scatter(op: Op, x: Value, source: Value, start: Value) -> Value:
    keeps, combine, ones = op.function(0), combiner(op.function(1), start.dtype), [1] * x.rank
    unless(combine in top.COMBINERS, "scattering by such a region")
    before, after = op.pairs("padding", x.rank)
    window, strides = op.ints("window_dimensions", ones), op.ints("window_strides", ones)
    axes = [Axis(*fields) for fields in zip(x.shape, window, strides, ones, before, after)]

    def better(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
        stays = (j >= x.size) | ((i < x.size) & keeps(a, b)[0])
        return [top.where(stays, a, b), top.where(stays, i, j)]

    # The padding has the position of a spare row.
    places = top.pad(top.reshape(top.iota(x.size), x.shape), before, after, x.size)
    _, chosen = _slid(better, [top.pad(x, before, after), places], axes)
    held = U8 if start.dtype == BOOL else start.dtype
    rows, updates = top.reshape(chosen, (source.size,)), top.reshape(source, (source.size, 1))
    empty = top.broadcast(top.cast(start, held), (x.size + 1, 1))
    total = top.Scatter(empty, rows, top.cast(updates, held), combine)
    return top.cast(top.reshape(top.narrow(total, 0, 0, x.size), x.shape), start.dtype)
