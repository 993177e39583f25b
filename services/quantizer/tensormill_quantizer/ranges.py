"""Each calibration method chooses the range that an activation is quantized to."""

from collections.abc import Callable

import numpy as np

from tensormill.tensors import Array
from tensormill_quantizer.statistics import Statistics, Summary

Range = tuple[float, float]
LEVELS = 255
PERCENTILE = 99.99
# Clipping errs the same way every time, so it adds up in a sum where rounding cancels.
CLIPPING_WEIGHT = 8.0
_FRACTIONS = np.geomspace(1 / 256, 1, 129)
_KL_BINS = 2048


def _minmax(seen: Summary) -> Range:
    return seen.ends


def _percentile(seen: Summary) -> Range:
    values, counts = seen.histogram()
    shares = np.cumsum(counts) / counts.sum()
    low, high = values[np.searchsorted(shares, [1 - PERCENTILE / 100, PERCENTILE / 100])]
    return min(low, 0), max(high, 0)


def _least_error(values: Array, counts: Array, ends: Range, clipping_weight: float) -> Range:
    """Return the range with the least squared error of rounding and clipping.

    Every pair of candidate ends is tried.
    """
    lows, highs = ends[0] * _FRACTIONS[:, None], ends[1] * _FRACTIONS[:, None]
    below, above = (
        np.square(np.maximum(gap, 0)) @ counts for gap in (lows - values, values - highs)
    )
    rounding = counts[values != 0].sum() * np.square((highs.T - lows) / LEVELS) / 12
    errors = rounding + clipping_weight * (below[:, None] + above[None, :])
    # Of equals, the widest.
    i, j = np.unravel_index(errors.size - 1 - np.argmin(errors.ravel()[::-1]), errors.shape)
    return float(lows[i, 0]), float(highs[j, 0])


def _mse(seen: Summary) -> Range:
    return _least_error(*seen.histogram(), seen.ends, 1)


def _auto(seen: Summary) -> Range:
    return _least_error(*seen.histogram(), seen.ends, CLIPPING_WEIGHT)


def _kl(seen: Summary) -> Range:
    """Find the threshold at which the quantized magnitudes diverge least from the clipped ones."""
    (low, high), (values, counts) = seen.ends, seen.histogram()
    sizes, counts = np.abs(values[values != 0]), counts[values != 0]
    if len(sizes) < LEVELS // 8:  # a few distinct values have no distribution to keep
        return low, high
    order, peak = np.argsort(sizes), max(-low, high)
    edges = np.linspace(0, peak, _KL_BINS + 1)
    fine = np.diff(np.interp(edges, [0, *sizes[order]], [0, *np.cumsum(counts[order])]))
    levels = LEVELS // 2 if low < 0 < high else LEVELS

    def divergence(kept: int) -> float:
        level = np.arange(kept) * levels // kept
        clipped, present = np.append(fine[: kept - 1], fine[kept - 1 :].sum()), fine[:kept] > 0
        spread = np.bincount(level, fine[:kept]) / np.maximum(np.bincount(level, present), 1)
        coarse = np.maximum(spread[level] * present, 1e-9)
        p, q = clipped / clipped.sum(), coarse / coarse.sum()
        return float(np.sum(p[p > 0] * np.log(p[p > 0] / q[p > 0])))

    threshold = edges[min(range(_KL_BINS, levels, -16), key=divergence)]
    return max(low, -threshold), min(high, threshold)


METHODS: dict[str, Callable[[Summary], Range]] = {
    "auto": _auto,
    "minmax": _minmax,
    "percentile": _percentile,
    "kl": _kl,
    "mse": _mse,
}


def tensor_range(statistics: Statistics, method: str) -> Range:
    """Return one range for all channels. It is infinite where the tensor is not always finite."""
    if not statistics.whole.is_finite:
        return -np.inf, np.inf
    return METHODS[method](statistics.typical if method == "auto" else statistics.whole)
