"""This module perturbs each result about as far as another correct runtime might round it."""

import math

import numpy as np
from numpy.typing import NDArray

from tensormill.checks.compare import MASK_MAGNITUDE, mean_size
from tensormill.ir import top
from tensormill.ir.dtypes import BF16
from tensormill.ir.evaluator import Observer, for_arrays
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.tensors import F16, F32, F64, Array

# A few times what another order of summing, or another `exp`, changes in a float32 result.
_SUM, _ELEMENT = 4e-6, 3e-7
# Whole numbers below this add up exactly in float32, with a margin for terms that cancel.
_LARGEST_WHOLE = 2.0**22
_HALF_ROUNDING = {F16: 2.0**-11, BF16: 2.0**-8}
_EXACT = (
    top.Cast,
    top.Select,
    top.Max,
    top.Min,
    top.Neg,
    top.Abs,
    top.Floor,
    top.Ceil,
    top.Round,
    top.Guard,
)


def jitter(graph: Graph, seed: int, sign: int) -> Observer:
    """Return an observer that perturbs results.

    Those of one seed and both signs flip a near tie once.
    """
    rng = np.random.default_rng(seed)
    # Other runtimes may round a half-precision model after any op, or after none.
    coarse = max(
        (_HALF_ROUNDING.get(x.dtype, 0) for x in graph.values if not x.is_constant), default=0
    )

    def observe(value: Value, operands: list[Array], result: Array) -> Array:
        if value.is_constant or not operands or value.dtype not in (F32, F64) or not result.size:
            return result
        size = np.where(np.abs(result) < MASK_MAGNITUDE, np.abs(result), 0)
        amount = _amount(value, operands, size)
        if amount is None:
            return result
        amount = np.where(_is_exact(value, operands, result), 0, amount)
        noise = sign * (amount + coarse * size) * rng.standard_normal(result.shape, np.float32)
        return np.asarray(result + noise, result.dtype)

    return observe


def _amount(value: Value, operands: list[Array], size: NDArray[np.floating]) -> Array | None:
    """Return how far rounding may move a result.

    A sum errs by the size of its terms, however small it comes out.
    """
    match value:
        # A fast Fourier transform spreads its error over all results, exact zeros too.
        case top.Matmul() if value.source and value.source.op in ("DFT", "STFT"):
            return _SUM * (size + mean_size(size))
        case top.Conv() | top.Matmul() | top.Reduce(combine="add") | top.Scan(combine="add"):
            return np.asarray(_SUM * (size + _size_of_terms(value, operands)))
        case top.Attention() | top.LayerNorm() | top.BlockMatmul() | top.IntBlockMatmul():
            return _SUM * (size + mean_size(size))
        case top.Softmax() | top.Pool(combine="add") | top.Reduce(combine="mul") | top.Scan():
            return _SUM * size
        # These are commonly computed from a value near 1, and are no more exact than that.
        case top.Sigmoid() | top.Expm1():
            return _ELEMENT * (size + 1)
        case top.Gelu() | top.GeluTanh():
            return np.asarray(_ELEMENT * np.minimum(np.abs(operands[0]), size + 10))
        case top.Elementwise() if not isinstance(value, _EXACT):
            return _ELEMENT * size
    return None


def _size_of_terms(value: Value, operands: list[Array]) -> Array:
    """Return for each sum the root of its terms' squares."""
    units = [mean_size(x) or 1.0 for x in operands]
    with np.errstate(all="ignore"):
        ordinary = (np.where(np.abs(x) < MASK_MAGNITUDE, x, 0) for x in operands)
        squares = for_arrays(value, operands, {}).evaluate(
            *(np.square(x / unit) for x, unit in zip(ordinary, units))
        )
        return np.nan_to_num(np.sqrt(squares) * math.prod(units), posinf=0)


def _is_exact(value: Value, operands: list[Array], result: Array) -> Array | bool:
    """Tell where arithmetic on whole numbers has given one, which no order of summing changes."""

    def is_whole(x: Array) -> Array:
        return np.asarray((x == np.round(x)) & (np.abs(x) < _LARGEST_WHOLE))

    if isinstance(value, top.Add | top.Sub | top.Mul | top.Div):
        return np.asarray(is_whole(operands[0]) & is_whole(operands[1]) & is_whole(result))
    is_sum = isinstance(value, top.Conv | top.Matmul | top.Reduce | top.Scan | top.Pool)
    return is_sum and all(is_whole(x).all() for x in (result, *operands))
