"""Sketches are short summaries of tensors, by which every layer of a model can be compared.

A sketch sums the elements into a fixed number of buckets, with signs from a fixed seed.
Every element takes part, and the distance between two sketches estimates the L2 distance
between their tensors. A tensor that fits the buckets is its own sketch.
"""

import numpy as np

from tensormill.checks.compare import MASK_MAGNITUDE
from tensormill.tensors import Array

# A prime, so that no ordinary stride sends a whole channel to one bucket.
_BUCKETS = 1021
_SIGNS = np.random.default_rng(0).choice([-1.0, 1.0], (64, _BUCKETS))
# Finite stand-ins, so that one such element does not hide its whole bucket.
_NAN, _HUGE = 0.75, 1.5


def sketch(array: Array) -> Array:
    flat = array.ravel()
    buckets = np.zeros(min(flat.size, _BUCKETS))
    for start in range(0, flat.size, _SIGNS.size):
        block = flat[start : start + _SIGNS.size].astype(float)
        if not -MASK_MAGNITUDE < block.min() <= block.max() < MASK_MAGNITUDE:
            huge = np.abs(block) >= MASK_MAGNITUDE
            block = np.where(huge, np.sign(block) * _HUGE, np.where(np.isnan(block), _NAN, block))
        if flat.size <= _BUCKETS:
            return block
        if block.size % _BUCKETS:
            block = np.pad(block, (0, -block.size % _BUCKETS))
        rows = block.reshape(-1, _BUCKETS)
        buckets += np.einsum("ij,ij->j", rows, _SIGNS[: len(rows)])
    return buckets


def sketch_error(actual: Array, expected: Array) -> float:
    """Return the relative L2 error, or 1 for tensors of different sizes."""
    if actual.shape != expected.shape:
        return 1.0
    scale = max(np.linalg.norm(expected), np.linalg.norm(actual))
    return float(np.linalg.norm(actual - expected) / scale) if scale else 0.0
