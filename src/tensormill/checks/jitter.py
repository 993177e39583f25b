"""Nudges each result about as far as another correct implementation might round it."""

import math

import numpy as np
from numpy.typing import NDArray

from tensormill.checks.compare import MASK_MAGNITUDE, mean_size
from tensormill.ir import top
from tensormill.ir.dtypes import BF16
from tensormill.ir.evaluator import Observer
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.tensors import F16, F32, F64, Array

# A few times what another order of summing, or another `exp`, changes in a float32 result.
_SUM, _ELEMENT = 4e-6, 3e-7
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
    """Return an observer that nudges. Those of one seed and both signs flip a near tie once."""
    rng = np.random.default_rng(seed)
    # Other runtimes may round a half-precision model after any op, or after none.
    coarse = max(
        (_HALF_ROUNDING.get(x.dtype, 0) for x in graph.values if not x.is_constant), default=0
    )

    def observe(value: Value, operands: list[Array], result: Array) -> Array:
        if value.is_constant or value.dtype not in (F32, F64) or not result.size:
            return result
        size = np.where(np.abs(result) < MASK_MAGNITUDE, np.abs(result), 0)
        amount = _amount(value, operands, size)
        if amount is None:
            return result
        nudge = sign * (amount + coarse * size) * rng.standard_normal(result.shape, np.float32)
        return np.asarray(result + nudge, result.dtype)

    return observe


def _amount(value: Value, operands: list[Array], size: NDArray[np.floating]) -> Array | None:
    """A sum errs by the size of its terms, however small it comes out."""
    match value:
        case top.Conv() | top.Matmul():
            x, weight = operands
            terms = math.prod(weight.shape[1:]) if isinstance(value, top.Conv) else x.shape[-1]
            return _SUM * (size + mean_size(x) * mean_size(weight) * math.sqrt(terms))
        case top.Reduce(combine="add") | top.Scan(combine="add"):
            terms = operands[0].size // size.size
            return _SUM * (size + mean_size(operands[0]) * math.sqrt(terms))
        case top.Attention() | top.LayerNorm():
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
