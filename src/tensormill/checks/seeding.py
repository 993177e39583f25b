"""This module makes up inputs, within the ranges that a signature gives."""

from collections.abc import Iterable

import numpy as np

from tensormill.tensors import BOOL, Array, Tensors, dtype_named, is_float
from tensormill.v1.bundle_pb2 import TensorSpec

_SEED = 0
SMALL_INTEGER = 9


def seeded_inputs(specs: Iterable[TensorSpec]) -> Tensors:
    rng = np.random.default_rng(_SEED)
    return {
        spec.name: np.asarray(_draw(rng, spec)).astype(dtype_named(spec.dtype)) for spec in specs
    }


def _draw(rng: np.random.Generator, spec: TensorSpec) -> Array:
    dtype, shape = dtype_named(spec.dtype), tuple(spec.shape)
    ranged = spec.HasField("sample_range")
    low, high = spec.sample_range.low, spec.sample_range.high
    if is_float(dtype):
        return rng.uniform(low, high, shape) if ranged else rng.standard_normal(shape, np.float32)
    if dtype == BOOL or (ranged and (low, high) == (0, 1)):
        # As padding masks are: mostly set, and never a whole row clear.
        mask = np.asarray(rng.random(shape) < 0.8)
        mask[(..., slice(1)) if shape else ()] = True
        return mask
    if not ranged:
        low, high = 0, np.iinfo(dtype).max if dtype.itemsize <= 2 else SMALL_INTEGER
    first = max(int(np.ceil(low)), 0)
    return rng.integers(first, max(min(int(high), np.iinfo(dtype).max), first) + 1, shape)
