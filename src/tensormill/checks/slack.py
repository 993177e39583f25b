"""This module works out how far each quantized tensor of a binary may be from the evaluator's."""

import numpy as np

from tensormill.ir import top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.tensors import Array, is_float

# Against a tensor's root mean square.
_NOISE = 1e-5
_EXACT, _ROUNDED, _UNBOUNDED = range(3)
# IEEE 754 fixes their results, so every implementation has the same bits.
_FIXED = (
    *(top.Add, top.Sub, top.Mul, top.Div, top.Neg, top.Abs, top.Max, top.Min, top.Select, top.Cast),
    *(top.Input, top.Constant, top.ViewOp, top.Concat, top.Pad, top.Gather, top.Guard, top.Enter),
)
# The smallest difference before them can be a large one after.
_STEPPED = (top.Floor, top.Ceil, top.Round, top.Rem, top.Comparison, top.TopK)


def slack(graph: Graph) -> dict[str, int]:
    """Return by name how many levels each quantized tensor may be off.

    That is 0, or 1 where a float op that rounds in its own way comes before. It stops at the first
    tensor for which there is no such bound.
    """
    found: dict[Value, int] = {}
    allowed: dict[str, int] = {}
    for value in graph.values:
        doubt = max((found[operand] for operand in value.operands), default=_EXACT)
        if top.is_levels(value) and not value.is_constant:
            if doubt == _UNBOUNDED or not (value.source and value.source.exact):
                break
            allowed[value.source.name], doubt = doubt, _EXACT
        elif doubt and _is_stepped(value) and not _only_feeds_products(graph, value):
            doubt = _UNBOUNDED
        elif is_float(value.dtype) and not _is_fixed(value):
            doubt = max(doubt, _ROUNDED)
        found[value] = doubt
    return allowed


def has_own_steps(value: Value) -> bool:
    """Tell whether it is a quantized tensor whose steps a run works out, as a block's are."""
    if not (isinstance(value, top.Quantize) and isinstance(value.x, top.Div)):
        return False
    return not value.x.y.is_constant


def extra_slack(x: Array, steps: Array) -> Array:
    """Return how many of each step the rounding noise in `x` comes to.

    A block may hold nothing but that noise, as after a GELU of large negative numbers. Its step is
    then so small that any levels are as good as any others.
    """
    with np.errstate(all="ignore"):
        noise = _NOISE * np.sqrt(np.square(x, dtype=float).sum() / max(x.size, 1))
        return np.asarray(np.clip(np.nan_to_num(noise / steps, posinf=0), 0, 254), np.uint8)


def _is_fixed(value: Value) -> bool:
    return isinstance(value, _FIXED) or (isinstance(value, top.Pool) and value.combine == "max")


def _is_stepped(value: Value) -> bool:
    narrows = isinstance(value, top.Cast) and (value.to in HALF_TYPES or not is_float(value.to))
    return narrows or isinstance(value, _STEPPED)


def _only_feeds_products(graph: Graph, value: Value) -> bool:
    """Return whether only matrix products and convolutions read a half-precision value.

    An element that is rounded the other way is then one term of a sum, and off by its last bit.
    """
    products = (reader for wide in graph.readers[value] for reader in graph.readers[wide])
    return value.dtype in HALF_TYPES and all(isinstance(x, top.Matmul | top.Conv) for x in products)
