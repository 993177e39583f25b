"""This module chooses the integers that stand for an activation, and for the weights that read it.

Dividing a channel of an activation by any factor, and multiplying its weights by the same,
changes nothing in float. In int8 it moves error between the two. The division costs nothing,
since it joins the scale of the layer before. That one move is both cross-layer equalization
and SmoothQuant, and its strength is chosen for each tensor by an estimate of the error.

Unlike equalization, it needs no pair of layers with a ReLU between them. A channel's range has
headroom for an unseen tail, or equalizing would clip the channels that fire for one class.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensormill.tensors import F32, F64, I8, Array, ceil_div
from tensormill.v1.quantization_pb2 import QuantizeOptions
from tensormill_quantizer.layers import Product
from tensormill_quantizer.ranges import LEVELS, METHODS
from tensormill_quantizer.statistics import Summary

WEIGHT_LEVELS = 127
_STRENGTHS = (0, 0.25, 0.5, 0.75, 1)
# In lengths of a channel's tail.
_HEADROOMS = (0, 1, 2, 4, 8)
# A value that is clipped has neighbours that are too, and it is the kind that decides a class.
_UNSEEN_WEIGHT = 32.0
_GUESSED_GAP, _QUIET_SHARE = 0.2, 0.5
_SAMPLED_OUTPUTS = 256
# So that a step's inverse, and a product of two steps, are ordinary float32 numbers.
_SMALLEST_STEP = 1e-18


@dataclass(frozen=True)
class Grid:
    """A grid maps levels to values.

    A value is `(level - zero) * step`, with a step for each channel.
    """

    steps: Array
    zero: int

    @classmethod
    def over(cls, low: float, high: float, factors: Array, symmetric: bool) -> "Grid":
        if symmetric and low < 0:
            step, zero = max(-low, high) / (LEVELS // 2), LEVELS // 2 + 1
        elif low < 0 < high:
            # Zero is a level, and neither end is lost to rounding it.
            zero = int(np.clip(round(LEVELS * low / (low - high)), 1, LEVELS - 1))
            step = max(-low / zero, high / (LEVELS - zero))
        else:
            step, zero = (high - low) / LEVELS or 1 / LEVELS, LEVELS * (low < 0)
        return cls(np.maximum(step * factors, _SMALLEST_STEP).astype(F32).astype(F64), int(zero))

    @property
    def ends(self) -> tuple[float, float]:
        """Return the range of the widest channel."""
        step = float(self.steps.max())
        return -self.zero * step, (LEVELS - self.zero) * step


def choose_grid(seen: Summary, readers: Sequence[Product], options: QuantizeOptions) -> Grid:
    """Choose an activation's steps and zero point.

    Only the default method may go beyond its own range, where later samples are likely to.
    """
    low, high = METHODS[options.method](seen)
    tails = _Tail.of(-seen.lowest), _Tail.of(seen.highest)
    is_free = options.method == "auto"
    grids = []
    for headroom in _HEADROOMS:
        lows, highs = (
            np.minimum(tail.reach, end) + headroom * tail.decay
            if is_free
            else np.minimum(tail.reach + headroom * tail.decay, end)
            for tail, end in zip(tails, (-low, high))
        )
        spans = np.maximum(lows + highs, (lows + highs).max() * 1e-6 or 1)
        for strength in _STRENGTHS if options.equalize else (0,):
            factors = (spans / spans.max()) ** strength
            ends = -(lows / factors).max(), (highs / factors).max()
            grids.append(Grid.over(*ends, factors, options.symmetric))
    # By grid and channel: the variance of the activation's error.
    elements = seen.counts.sum() / len(seen.means)
    clipping = (
        tails[0].energy_beyond(grid.steps * grid.zero, -low * (not is_free))
        + tails[1].energy_beyond(grid.steps * (LEVELS - grid.zero), high * (not is_free))
        for grid in grids
    )
    noises = [
        grid.steps**2 / 12 + _UNSEEN_WEIGHT * lost / elements for grid, lost in zip(grids, clipping)
    ]
    errors = sum(_errors(grids, noises, seen, reader, options.per_channel) for reader in readers)
    return grids[int(np.argmin(errors))]


@dataclass(frozen=True)
class _Tail:
    """This models a channel's reach to one side, as an exponential tail past its farthest value.

    The gap between the two farthest samples measures such a tail's length. That is how a channel
    that fires for one class in a thousand gets headroom, and one that is bounded gets none.
    """

    reach: Array
    decay: Array

    @classmethod
    def of(cls, farthest: Array) -> "_Tail":
        first = farthest[0].astype(F64)
        if not first.any():
            return cls(first, first)
        gaps = first - farthest[1] if len(farthest) > 1 else first * _GUESSED_GAP
        # A channel that was nearly silent may not stay so.
        reach = np.maximum(first, np.quantile(first[first > 0], _QUIET_SHARE))
        return cls(reach, np.maximum(reach * gaps.sum() / first.sum(), gaps / 2))

    def energy_beyond(self, limits: Array, accepted: float) -> Array:
        """Estimate the squared error of clipping, summed over as many new samples as were seen."""
        reach = np.minimum(self.reach, accepted) if accepted else self.reach
        short, decay = np.maximum(reach - limits, 0), np.maximum(self.decay, 1e-30)
        fading = np.exp(-np.maximum(limits - reach, 0) / decay)
        return np.asarray((short + decay) ** 2 * fading + decay**2 * fading)


def _errors(
    grids: list[Grid], noises: list[Array], seen: Summary, reader: Product, per_channel: bool
) -> Array:
    """Return for each grid the variance that it adds to the reader's result, against its size."""
    weights = reader.weights()
    groups, outputs, inputs, cells = weights.shape
    energy = np.einsum("goic,goic->gi", weights, weights).astype(F64)
    stride = ceil_div(outputs, _SAMPLED_OUTPUTS) if per_channel else 1
    peaks = np.abs(weights[:, ::stride]).max(3)
    squares = seen.squares.reshape(groups, inputs) / seen.samples
    errors = []
    for grid, noise in zip(grids, noises):
        steps = grid.steps.reshape(groups, inputs)
        largest = (peaks * (steps / steps.max()).astype(F32)[:, None]).max(2).astype(F64)
        largest = largest if per_channel else np.full_like(largest, largest.max())
        variances = np.square(largest * steps.max() / WEIGHT_LEVELS).mean(1) * outputs / 12
        of_weights = variances @ (cells * squares / np.square(steps)).sum(1)
        errors.append((noise.reshape(groups, inputs) * energy).sum() + of_weights)
    return np.asarray(np.array(errors) / ((squares * energy).sum() or 1))


@dataclass(frozen=True)
class Weights:
    """This holds a layer's quantized weights.

    A layer's result is `(sum of (level - zero) * weight) * gain + shift`, by output.
    """

    integers: Array
    sums: Array
    gains: Array
    shifts: Array


def quantize_weights(
    product: Product, grid: Grid, seen: Summary, options: QuantizeOptions
) -> Weights:
    weights = product.weights()
    steps = grid.steps.reshape(product.groups, 1, -1, 1)
    scaled = weights * (steps / steps.max()).astype(F32)
    peaks = np.abs(scaled).max((2, 3) if options.per_channel else None, keepdims=True)
    units = np.broadcast_to(
        np.maximum(peaks / WEIGHT_LEVELS, _SMALLEST_STEP), (*weights.shape[:2], 1, 1)
    )
    exact = scaled / units
    rounded = _rounded(exact)
    gains = units[..., 0, 0].astype(F64) * steps.max()
    means = seen.means.reshape(product.groups, -1) / seen.samples / steps[:, 0, :, 0]
    lost = np.einsum("goi,gi->go", (exact - rounded).sum(3), means) * gains
    integers = rounded.astype(I8)
    sums = integers.sum((2, 3), np.int64)
    return Weights(integers, sums.ravel(), gains.ravel(), lost.ravel() * options.bias_correction)


def _rounded(exact: Array) -> Array:
    """Round the weights so that errors cancel within a window.

    Its neighbouring cells see nearly the same value.

    Where a window's errors add up to a whole level, its closest calls are rounded the other way.
    """
    nearest: Array = np.rint(exact)
    if exact.shape[-1] == 1:
        return nearest
    cells = nearest.reshape(-1, exact.shape[-1])
    errors = cells - exact.reshape(cells.shape)
    excess = np.rint(errors @ np.ones(cells.shape[1], F32))
    (windows,) = np.nonzero(excess)
    while len(windows):
        way = np.sign(excess[windows])
        closest = windows, (errors[windows] * way[:, None]).argmax(1)
        cells[closest] -= way
        errors[closest] -= way
        excess[windows] -= way
        windows = windows[excess[windows] != 0]
    return np.clip(cells.reshape(exact.shape), -WEIGHT_LEVELS, WEIGHT_LEVELS)


def quantize_rows(table: Array) -> tuple[Array, Array]:
    """Return an embedding table as integers, and a step for each row."""
    steps = np.maximum(np.abs(table).max(1, keepdims=True) / WEIGHT_LEVELS, _SMALLEST_STEP)
    return np.rint(table / steps).astype(I8), steps.astype(F32)
