"""This module finds layer normalization where an exporter has spelled it out."""

import math

from tensormill.ir import top
from tensormill.ir.sizes import is_open
from tensormill.ir.value import Value
from tensormill_optimizer.rewriting import Uses, both_ways, rules, scalar, scaled


def _mean(value: Value) -> tuple[Value, int] | None:
    """Return the tensor and the axis of a mean over one axis."""
    match scaled(value):
        case (top.Reduce(x, (axis,), "add"), c) if not is_open(x.shape[axis]):
            return (x, axis) if math.isclose(c * x.shape[axis], 1, rel_tol=1e-7) else None
    return None


def _spread(value: Value) -> tuple[top.Sub, int, float] | None:
    """Return the `x - mean`, axis and epsilon of `sqrt(variance + epsilon)`."""
    if not (isinstance(value, top.Sqrt) and isinstance(value.x, top.Add)):
        return None
    for variance, epsilon in both_ways(value.x):
        match _mean(variance):
            case (top.Mul(top.Sub(x, mean) as centred, again), axis) if (
                again is centred and _mean(mean) == (x, axis) and variance.type == value.type
            ):
                return (centred, axis, scalar(epsilon)) if scalar(epsilon) is not None else None
    return None


def _inverse_spread(value: Value) -> tuple[top.Sub, int, float] | None:
    match value:
        case top.Div(one, spread) if scalar(one) == 1 and spread.type == value.type:
            return _spread(spread)
    return None


def _normalized(centred: top.Sub, axis: int, epsilon: float) -> Value:
    return top.move_axis(top.LayerNorm(top.move_axis(centred.x, axis, -1), epsilon), -1, axis)


def divided_by_spread(value: Value, uses: Uses) -> Value | None:
    """Match PyTorch's `(x - mean) / spread`, or that times the reciprocal."""
    candidates = []
    if isinstance(value, top.Div):
        candidates = [(value.x, _spread(value.y))]
    elif isinstance(value, top.Mul):
        candidates = [(x, _inverse_spread(factor)) for x, factor in both_ways(value)]
    return next((_normalized(*found) for x, found in candidates if found and found[0] is x), None)


def folded_into_gain(value: Value, uses: Uses) -> Value | None:
    """Match Keras's `x * gain + (shift - mean * gain)`, where `gain = scale / spread`."""
    for product, offset in both_ways(value) if isinstance(value, top.Add) else ():
        if not (isinstance(product, top.Mul) and isinstance(offset, top.Sub)):
            continue
        for x, gain in both_ways(product):
            for inverse, scale in both_ways(gain) if isinstance(gain, top.Mul) else ():
                found = _inverse_spread(inverse)
                if not found or found[0].x is not x or not isinstance(offset.y, top.Mul):
                    continue
                if (found[0].y, gain) in both_ways(offset.y):
                    return _normalized(*found) * scale + offset.x
    return None


recognize_layer_norm = rules(divided_by_spread, folded_into_gain)
