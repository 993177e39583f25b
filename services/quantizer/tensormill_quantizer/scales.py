"""Chooses the integers that stand for an activation, and for the weights that read it.

Dividing a channel of an activation by any factor, and multiplying its weights by the same,
changes nothing in float. In int8 it moves error between the two. The division costs nothing,
since it joins the scale of the layer before. That one move is both cross-layer equalization
and SmoothQuant, and its strength is chosen for each tensor by an estimate of the error.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensormill.tensors import F32, F64, I8, Array
from tensormill.v1.quantization_pb2 import QuantizeOptions
from tensormill_quantizer.layers import Product
from tensormill_quantizer.ranges import LEVELS, METHODS
from tensormill_quantizer.statistics import Statistics

WEIGHT_LEVELS = 127
_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
# So that a step's inverse, and a product of two steps, are ordinary float32 numbers.
_SMALLEST_STEP = 1e-18


@dataclass(frozen=True)
class Grid:
    """A value is `(level - zero) * step`, with a step for each channel."""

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
        """In the widest channel."""
        step = float(self.steps.max())
        return -self.zero * step, (LEVELS - self.zero) * step


def choose_grid(
    statistics: Statistics, readers: Sequence[Product], options: QuantizeOptions
) -> Grid:
    low, high = METHODS[options.method](statistics)
    grids = [Grid.over(low, high, np.ones(len(statistics.means)), options.symmetric)]
    # A channel's own ends are known less well than the tensor's, above all from few samples.
    headroom = 1.25 + 4 / np.sqrt(statistics.samples)
    lows, highs = (x * headroom for x in statistics.channel_ends(robust=options.method == "auto"))
    lows, highs = np.maximum(lows, low), np.minimum(highs, high)
    if not options.equalize or not (spans := highs - lows).any():
        return grids[0]
    # A channel that was nearly silent may not stay so.
    spans = np.maximum(spans, np.quantile(spans[spans > 0], 0.25))
    for strength in _STRENGTHS:
        factors = (spans / spans.max()) ** strength
        ends = (lows / factors).min(), (highs / factors).max()
        grids.append(Grid.over(*ends, factors, options.symmetric))
    errors = sum(_errors(grids, statistics, reader, options.per_channel) for reader in readers)
    return grids[int(np.argmin(errors))]


def _errors(grids: list[Grid], statistics: Statistics, reader: Product, per_channel: bool) -> Array:
    """For each grid: the variance that rounding adds to the reader's result, against its size."""
    weights = reader.weights()
    groups, outputs, inputs, cells = weights.shape
    peaks, energy = np.abs(weights).max(3), np.einsum("goic,goic->gi", weights, weights, dtype=F64)
    squares = statistics.squares.reshape(groups, inputs) / statistics.samples
    errors = []
    for grid in grids:
        steps = grid.steps.reshape(groups, inputs)
        largest = (peaks * (steps / steps.max()).astype(F32)[:, None]).max(2).astype(
            F64
        ) * steps.max()
        weight_steps = (
            largest if per_channel else np.full((groups, outputs), largest.max())
        ) / WEIGHT_LEVELS
        of_weights = np.square(weight_steps).sum(1) @ (cells * squares / np.square(steps)).sum(1)
        errors.append((np.square(steps) * energy).sum() + of_weights)
    return np.asarray(np.array(errors) / ((squares * energy).sum() or 1))


@dataclass(frozen=True)
class Weights:
    """A layer's result is `(sum of level * weight - offset) * gain + shift`, by output channel."""

    integers: Array
    offsets: Array
    gains: Array
    shifts: Array


def quantize_weights(
    product: Product, grid: Grid, statistics: Statistics, options: QuantizeOptions
) -> Weights:
    weights = product.weights()
    steps = grid.steps.reshape(product.groups, 1, -1, 1)
    scaled = weights * (steps / steps.max()).astype(F32)
    peaks = np.abs(scaled).max((2, 3) if options.per_channel else None, keepdims=True)
    units = np.broadcast_to(
        np.maximum(peaks / WEIGHT_LEVELS, _SMALLEST_STEP), (*weights.shape[:2], 1, 1)
    )
    exact = scaled / units
    rounded = np.rint(exact)
    gains = units[..., 0, 0].astype(F64) * steps.max()
    means = statistics.means.reshape(product.groups, -1) / statistics.samples / steps[:, 0, :, 0]
    lost = np.einsum("goi,gi->go", (exact - rounded).sum(3), means) * gains
    integers = rounded.astype(I8)
    offsets = integers.sum((2, 3), np.int64) * grid.zero
    return Weights(integers, offsets.ravel(), gains.ravel(), lost.ravel() * options.bias_correction)


def quantize_rows(table: Array) -> tuple[Array, Array]:
    """An embedding table as integers, and a step for each row."""
    steps = np.maximum(np.abs(table).max(1, keepdims=True) / WEIGHT_LEVELS, _SMALLEST_STEP)
    return np.rint(table / steps).astype(I8), steps.astype(F32)
