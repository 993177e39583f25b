"""A table for the `lookup` instruction holds a cubic around each of 257 evenly spaced knots."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from tensormill.tensors import F32, Array

_KNOTS = np.arange(-128, 129.0)[:, None]
# By op: the function, and how far from 0 it reaches its limits in float32.
FUNCTIONS: dict[str, tuple[Callable[[Array], Array], float]] = {
    "erf": (np.vectorize(math.erf), 4),
    "tanh": (np.tanh, 10),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 20),
}


@cache
def table(op: str) -> tuple[Array, Array]:
    """Return the coefficients, and what makes a knot's number of an operand."""
    function, reach = FUNCTIONS[op]
    scale = np.array(_KNOTS.max() / reach, F32)
    # Each cubic meets the function at its knot, so that a result near 0 keeps its digits.
    t = np.cos((np.arange(8) + 0.5) * np.pi / 8) / 2
    at_knots = function(_KNOTS / scale)
    slopes = (function((_KNOTS + t) / scale) - at_knots) / t
    cubics = np.hstack([at_knots, np.polynomial.polynomial.polyfit(t, slopes.T, 2).T])
    cubics[[0, -1]] = np.rint(cubics[[0, -1]])
    return cubics.astype(F32), scale
