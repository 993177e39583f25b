"""This module computes the error function on arrays, which NumPy lacks."""

import math

import numpy as np

from tensormill.tensors import F64, Array

# From the limit on, the function rounds to 1 in float32.
_LIMIT, _POINTS_PER_UNIT = 4, 1024
_POINTS = np.arange(_LIMIT * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
_VALUES = np.array([*map(math.erf, _POINTS)])
_SLOPES = 2 / math.sqrt(math.pi) * np.exp(-np.square(_POINTS))
# So many elements and their steps stay in cache.
_BLOCK = 8192


def erf(x: Array) -> Array:
    """Return `math.erf` of each element. For float32 there is a quicker way to it."""
    flat = x.ravel()
    if x.dtype == F64:
        return np.fromiter(map(math.erf, flat.data), F64, x.size).reshape(x.shape)
    result = np.empty_like(flat)
    for start in range(0, x.size, _BLOCK):
        result[start : start + _BLOCK] = _by_series(flat[start : start + _BLOCK].astype(F64))
    return result.reshape(x.shape)


def _by_series(x: Array) -> Array:
    """Sum Taylor's series around the nearest point, to within 1e-13 of the result."""
    size = np.minimum(np.abs(x), _LIMIT)
    nearest = np.rint(np.fmin(size, _LIMIT) * _POINTS_PER_UNIT)
    index, point = nearest.astype(np.intp), nearest / _POINTS_PER_UNIT
    gap = size - point
    series = gap * (1 + gap * (gap * (point * point * (2 / 3) - 1 / 3) - point))
    return np.asarray(np.copysign(_VALUES.take(index) + _SLOPES.take(index) * series, x))
