"""This module finds scaled dot-product attention."""

import functools
from dataclasses import dataclass, replace

from tensormill.ir import top
from tensormill.ir.graph import unnamed
from tensormill.ir.sizes import is_open
from tensormill.ir.value import Value
from tensormill.tensors import BOOL
from tensormill_optimizer.rewriting import Uses, both_ways, rules, scalar, scaled

# How many masks, scalings or views to look through.
_DEPTH = 4


def _unguarded(weights: Value) -> Value:
    """Strip the `where(isnan(w), 0, w)` that exporters put after the softmax."""
    match weights:
        case top.Select(top.Not(top.Equal(a, b)), zero, c) if a is b is c and scalar(zero) == 0:
            return c if c.type == weights.type else weights
    return weights


def _unscaled(value: Value, uses: Uses, depth: int = _DEPTH) -> tuple[Value, float]:
    """Return the value without the constant factors behind it, and their product."""
    if depth and uses.sole(value):
        if found := scaled(value):
            inner, factor = _unscaled(found[0], uses, depth - 1)
            return inner, factor * found[1]
        if isinstance(value, top.ViewOp):
            inner, factor = _unscaled(value.x, uses, depth - 1)
            if inner is not value.x:
                view = unnamed(value, [inner])
                return view, factor
    return value, 1.0


@dataclass(frozen=True)
class Scores:
    """This holds what a softmax's operand is made of."""

    product: top.Matmul
    scale: float
    keep: Value
    fill: float = 0.0
    biases: tuple[Value, ...] = ()


def _plain_scores(value: Value, uses: Uses) -> Scores | None:
    product, scale = _unscaled(value, uses)
    if isinstance(product, top.Matmul) and uses.sole(product):
        return Scores(product, scale, top.constant(True, BOOL))
    return None


def _scores(value: Value, uses: Uses, depth: int = _DEPTH) -> Scores | None:
    if not depth or not uses.sole(value):
        return None
    if isinstance(value, top.Select):
        mask, x, y = value.operands
        for keep, kept, fill in (mask, x, scalar(y)), (~mask, y, scalar(x)):
            found = _plain_scores(kept, uses)
            if found and fill is not None and kept.type == value.type:
                return replace(found, keep=keep, fill=fill)
    for rest, bias in both_ways(value) if isinstance(value, top.Add) else ():
        if rest.type == value.type and (found := _scores(rest, uses, depth - 1)):
            return replace(found, biases=(*found.biases, bias))
    return _plain_scores(value, uses)


def softmax_between_products(value: Value, uses: Uses) -> Value | None:
    """Fuse a softmax and its two products, unless anything else reads the scores or weights."""
    return _fused(value, value.x, value.y, uses) if isinstance(value, top.Matmul) else None


def _fused(value: Value, weights: Value, values: Value, uses: Uses) -> Value | None:
    if not weights.size or not uses.sole(weights):
        return None
    softmax = _unguarded(weights)
    guarded = softmax is not weights
    if not isinstance(softmax, top.Softmax) or uses.counts[softmax] > (3 if guarded else 1):
        return None
    if not (found := _scores(softmax.x, uses)) or is_open(
        value.shape[-1], found.product.x.shape[-1]
    ):
        return None
    (query, query_scale), (key, key_scale) = (_unscaled(x, uses) for x in found.product.operands)
    bias = functools.reduce(top.Add, found.biases) if found.biases else value.lift(0)
    scale = found.scale * query_scale * key_scale
    return top.Attention(query, key, values, found.keep, bias, scale, found.fill, guarded)


def with_zeroed_rows(value: Value, uses: Uses) -> Value | None:
    """Zero a wholly masked query's result, where ONNX's `Attention` zeroes its weights."""
    match value:
        case top.Matmul(top.Select(is_masked, zero, weights) as chosen, y) if (
            scalar(zero) == 0 and is_masked.shape[-1:] in ((), (1,)) and chosen.type == weights.type
        ):
            if uses.sole(chosen) and (fused := _fused(value, weights, y, uses)):
                return top.where(is_masked, fused.lift(0), fused)
    return None


recognize_attention = rules(softmax_between_products, with_zeroed_rows)
