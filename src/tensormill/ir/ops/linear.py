"""This module defines matrix products and sliding windows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensormill.ir.ops.elementwise import FLOATS, NUMBERS, require_kind
from tensormill.ir.ops.reductions import COMBINERS, identity, softmax
from tensormill.ir.ops.sizes import agreed, expect, expect_axis
from tensormill.ir.value import (
    TensorType,
    Value,
    broadcast_shapes,
    common_dtype,
    require,
    stretched,
)
from tensormill.targets.threads import side_by_side
from tensormill.tensors import BOOL, Array, Ints, format_shape

# One product of the unfolded input is quicker than one for each cell, but takes this much memory.
_MOST_UNFOLDED = 1 << 23
# Multiply-adds that are worth waking other threads for.
_LEAST_SHARED = 1 << 25
# Their number may change the last bits, so it does not follow that of the processors.
_PIECES = 4


def product_shape(a: Ints, b: Ints) -> Ints:
    require(
        len(a) >= 2 and len(b) >= 2 and a[-1] == b[-2],
        f"cannot multiply {format_shape(a)} by {format_shape(b)}",
    )
    return (*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])


def product(x: Array, y: Array) -> Array:
    """Return `x @ y`. A large one is cut into pieces for threads, alike on every machine."""
    shape = product_shape(x.shape, y.shape)
    *_, rows, columns = shape
    if math.prod(shape) * x.shape[-1] < _LEAST_SHARED:
        return np.asarray(x @ y)
    result = np.empty(shape, np.result_type(x, y))

    def fill(number: int) -> None:
        part = slice(*(max(rows, columns) * n // _PIECES for n in (number, number + 1)))
        if rows > columns:
            np.matmul(x[..., part, :], y, out=result[..., part, :])
        else:
            np.matmul(x, y[..., part], out=result[..., part])

    list(side_by_side(fill, range(_PIECES)))
    return result


class Matmul(Value):
    """Multiplies over the last two axes. The others broadcast."""

    x: Value
    y: Value

    def fitted(self) -> Sequence[Value]:
        if min(self.x.rank, self.y.rank) < 2:
            return self.operands
        depth = agreed(self.x.shape[-1], self.y.shape[-2])
        x, y = expect_axis(self.x, -1, depth), expect_axis(self.y, -2, depth)
        batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
        return stretched(x, batch + x.shape[-2:]), stretched(y, batch + y.shape[-2:])

    def infer(self) -> TensorType:
        require_kind(self, self.x.dtype, NUMBERS)
        return TensorType(common_dtype(self.x, self.y), product_shape(self.x.shape, self.y.shape))

    def evaluate(self, x: Array, y: Array) -> Array:
        return product(x, y)


class Attention(Value):
    """`softmax(select(keep, scale * query @ key, fill) + bias) @ value`.

    With `guarded`, a row that the softmax turns to NaN weighs every value by zero.
    """

    query: Value
    key: Value
    value: Value
    keep: Value
    bias: Value
    scale: float
    fill: float
    guarded: bool

    def fitted(self) -> Sequence[Value]:
        query = expect_axis(self.query, -1, self.key.shape[-2])
        value = expect_axis(self.value, -2, self.key.shape[-1])
        batch = broadcast_shapes(*(x.shape[:-2] for x in self.operands))
        scores = (*batch, query.shape[-2], self.key.shape[-1])
        factors = (stretched(x, batch + x.shape[-2:]) for x in (query, self.key, value))
        return *factors, stretched(self.keep, scores), stretched(self.bias, scores)

    def infer(self) -> TensorType:
        dtype = common_dtype(self.query, self.key, self.value, self.bias)
        require_kind(self, dtype, FLOATS)
        require(self.keep.dtype == BOOL, "the mask is not boolean")
        scores = product_shape(self.query.shape, self.key.shape)
        masked = broadcast_shapes(scores, self.keep.shape, self.bias.shape)
        require(masked[-2:] == scores[-2:], "a mask is larger than the scores")
        return TensorType(dtype, product_shape(masked, self.value.shape))

    def evaluate(self, query: Array, key: Array, value: Array, keep: Array, bias: Array) -> Array:
        weights = softmax(np.where(keep, query @ key * self.scale, self.fill) + bias)
        if self.guarded:
            weights[np.isnan(weights)] = 0
        return np.asarray(weights @ value)


class WindowOp(Value, abstract=True):
    """Slides a window over the axes of `x` that follow batch and channel."""

    x: Value
    strides: Ints
    dilations: Ints
    before: Ints
    after: Ints

    @property
    def window(self) -> Ints:
        raise NotImplementedError

    @property
    def fill(self) -> Any:
        """Return what the padding holds."""
        return 0

    @property
    def spans(self) -> Ints:
        """Return how far the window reaches on each axis, with its gaps."""
        return tuple((n - 1) * dilation + 1 for n, dilation in zip(self.window, self.dilations))

    def positions(self) -> Ints:
        """Return the result's spatial shape."""
        settings = (self.window, self.strides, self.dilations, self.before, self.after)
        require(
            self.x.rank > 2 and all(len(s) == self.x.rank - 2 for s in settings),
            f"a window of {format_shape(self.window)} and its strides, dilations and pads"
            f" do not fit an input of {format_shape(self.x.shape)}",
        )
        require(
            min(map(int, self.window + self.strides + self.dilations)) > 0,
            "a window setting is below 1",
        )
        require(min(map(int, self.before + self.after)) >= 0, "a pad is negative")
        counts = tuple(
            (before + size + after - (window - 1) * dilation - 1) // stride + 1
            for size, window, stride, dilation, before, after in zip(self.x.shape[2:], *settings)
        )
        for count in counts:
            require(
                count > 0,
                f"a window of {format_shape(self.window)} is larger than"
                f" the padded input of {format_shape(self.x.shape)}",
            )
        return counts

    def taps(self, x: Array) -> Iterator[Array]:
        """Yield for each cell of the window what it sees at every position."""
        x = np.pad(x, [(0, 0), (0, 0), *zip(self.before, self.after)], constant_values=self.fill)
        for cell in itertools.product(*map(range, self.window)):
            axes = zip(cell, self.dilations, self.strides, self.shape[2:])
            yield x[:, :, *(slice(c * d, c * d + (n - 1) * s + 1, s) for c, d, s, n in axes)]


class Convolution(WindowOp, abstract=True):
    weight: Value
    groups: int

    @property
    def window(self) -> Ints:
        return self.weight.shape[2:]

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.shape[1] == self.x.shape[1]

    def fitted(self) -> Sequence[Value]:
        channels = self.weight.shape[1] * self.groups
        return expect(self.x, (self.x.shape[0], channels, *self.x.shape[2:])), self.weight

    def result_shape(self) -> Ints:
        positions = self.positions()
        outputs, inputs = self.weight.shape[:2]
        require(
            self.groups > 0
            and inputs * self.groups == self.x.shape[1]
            and outputs % self.groups == 0,
            f"weights of {format_shape(self.weight.shape)} in {self.groups} group(s)"
            f" do not fit an input of {format_shape(self.x.shape)}",
        )
        return (self.x.shape[0], outputs, *positions)

    def convolve(self, x: Array, weight: Array, multiply: Callable[[Array, Array], Array]) -> Array:
        result = np.zeros(self.shape, self.dtype)
        if not x.size:
            return result
        inputs = weight.shape[1]
        by_group = weight.reshape(self.groups, len(weight) // self.groups, inputs, -1)
        if inputs > 1 and x.size * by_group.shape[-1] < _MOST_UNFOLDED:
            cells = np.stack(list(self.taps(x)), 2).reshape(
                len(x), self.groups, -1, math.prod(self.shape[2:])
            )
            return multiply(by_group.reshape(*by_group.shape[:2], -1), cells).reshape(self.shape)
        for kernel, tap in zip(np.moveaxis(by_group, -1, 0).copy(), self.taps(x)):
            columns = tap.reshape(len(x), self.groups, inputs, -1)
            result += multiply(kernel, columns).reshape(self.shape)
        return result


class Conv(Convolution):
    """Zero-padded convolution. `weight` is outputs by inputs of a group by the window."""

    def infer(self) -> TensorType:
        require_kind(self, self.x.dtype, NUMBERS)
        shape = self.result_shape()
        return TensorType(common_dtype(self.x, self.weight), shape)

    def evaluate(self, x: Array, weight: Array) -> Array:
        return self.convolve(x, weight, np.multiply if weight.shape[1] == 1 else product)


class Pool(WindowOp):
    """Combines each window by `add` or `max`. Padding takes no part."""

    extent: Ints
    combine: str

    @property
    def window(self) -> Ints:
        return self.extent

    @property
    def fill(self) -> Any:
        return identity(self.combine, self.x.dtype)

    @property
    def always_sees_input(self) -> bool:
        """Return whether no window can be padding alone, whose maximum is minus infinity."""
        pads = zip(self.extent, self.before, self.after)
        return max(self.dilations) == 1 and all(max(before, after) < n for n, before, after in pads)

    def infer(self) -> TensorType:
        require(self.combine in ("add", "max"), f"cannot combine by {self.combine}")
        require_kind(self, self.x.dtype, NUMBERS)
        return TensorType(self.x.dtype, (*self.x.shape[:2], *self.positions()))

    def evaluate(self, x: Array) -> Array:
        result = np.full(self.shape, self.fill, x.dtype)
        for tap in self.taps(x):
            COMBINERS[self.combine](result, tap, out=result)
        return result
