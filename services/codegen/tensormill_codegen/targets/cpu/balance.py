"""This module brings a matrix of weights to one size, for Winograd's inner product."""

from typing import NamedTuple

import numpy as np

from tensormill.tensors import F32, F64, Array
from tensormill_codegen.targets.cpu.kernels.paired import STEPS

_ROUNDS = 3
_SMALLEST_NORMAL = 2.0**-126
# An output ignores an input whose balanced weight is below this. By chance, a few are.
_IGNORED = 2.0**-7


class Balanced(NamedTuple):
    """Each weight is its input's gain, times its output's size, times a number near 1."""

    # Powers of two, or 0 for weights that are all 0.
    gains: Array
    sizes: Array
    # For each output, the sum of its pairs' products.
    pairs: Array
    # The most inputs that any output ignores.
    ignored: int

    @classmethod
    def of(cls, weights: Array) -> "Balanced":
        """Balance a matrix of inputs by outputs."""
        squares, depth = np.square(weights, dtype=F64), len(weights)
        gains = np.ones(depth)
        for _ in range(_ROUNDS):
            sizes = inverse(gains) @ squares
            gains = squares @ inverse(sizes)
        sizes = np.sqrt(inverse(gains) @ squares / max(np.count_nonzero(gains), 1))
        # Inputs that are not negative would make the pairs' sum large, if they kept their signs.
        signs = np.random.RandomState(0).choice((-1, 1), depth).astype(F32)
        # With no gain over 1, no input overflows.
        largest = np.sqrt(gains.max())
        gains, sizes = _power(np.sqrt(gains) * inverse(largest)) * signs, _power(sizes * largest)
        even = weights * inverse(gains)[:, None]
        even *= inverse(sizes)
        is_ignored = np.abs(even) < _IGNORED
        is_ignored[abs(gains) <= _SMALLEST_NORMAL] = False
        whole = even[: depth - depth % STEPS]
        pairs = np.einsum("ij,ij->j", whole[::STEPS], whole[1::STEPS], dtype=F64)
        return cls(gains, sizes, pairs, int(is_ignored.sum(0)[sizes > 0].max(initial=0)))


def inverse(x: Array) -> Array:
    return np.divide(1, x, out=np.zeros_like(x), where=x != 0)


def _power(x: Array) -> Array:
    """Return the nearest powers of two."""
    nearest = np.ldexp(0.5, np.frexp(x * np.sqrt(2))[1])
    return np.where(x > 0, nearest.clip(_SMALLEST_NORMAL), 0).astype(F32)
