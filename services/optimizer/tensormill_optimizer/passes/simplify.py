"""This module applies algebraic identities that hold for infinities and NaN too.

Only a zero's sign may change.
"""

import math

from tensormill.ir import top
from tensormill.ir.graph import unnamed
from tensormill.ir.value import Value, broadcast_shapes
from tensormill_optimizer.rewriting import Uses, rules, scalar

# How many elementwise ops to look through.
_DEPTH = 6


def drop_neutral_operand(value: Value, uses: Uses) -> Value | None:
    """Drop an operand that changes nothing. `x * 0` stays, since it is NaN for an infinite `x`."""
    match value:
        case top.Add(x, y) | top.Sub(x, y) if scalar(y) == 0:
            kept = x
        case top.Add(x, y) if scalar(x) == 0:
            kept = y
        case top.Mul(x, y) | top.Div(x, y) | top.Pow(x, y) if scalar(y) == 1:
            kept = x
        case top.Mul(x, y) if scalar(x) == 1:
            kept = y
        case top.Max(x, y) if scalar(x) == -math.inf:
            kept = y
        case top.Select(condition, x, y) if (known := scalar(condition)) is not None:
            kept = x if known else y
        case _:
            return None
    return top.broadcast(kept, value.shape)


def expand_small_power(value: Value, uses: Uses) -> Value | None:
    if not isinstance(value, top.Pow) or (power := scalar(value.y)) not in (2, 3, 4, -1):
        return None
    x = top.broadcast(value.x, value.shape)
    square = x * x
    return {2: square, 3: square * x, 4: square * square, -1: 1 / x}[power]


def leave_broadcasting_to_the_op(value: Value, uses: Uses) -> Value | None:
    """Let an elementwise op read what a broadcast reads, or it does the same work many times."""
    if not isinstance(value, top.Elementwise):
        return None
    operands = [x.x if isinstance(x, top.Broadcast) and not x.checks else x for x in value.operands]
    if tuple(operands) == value.operands:
        return None
    smaller = value.with_operands(operands)
    if broadcast_shapes(*(x.shape for x in operands)) != value.shape:
        smaller.source = None
    return top.broadcast(smaller, value.shape)


def keep_reduced_axes(value: Value, uses: Uses) -> Value | None:
    """Drop the axes that a reduction leaves only after the arithmetic on its result.

    JAX drops them at once and adds them again, and those two reshapes then cancel.
    """
    views = [x for x in value.operands if x.rank] if isinstance(value, top.Elementwise) else []
    kept: dict[Value, Value] = {
        x: x.x for x in views if isinstance(x, top.Reshape) and not x.checks
    }
    if not views or value.is_constant or len({x.shape for x in kept.values()}) != 1:
        return None
    for x in views:
        if x not in kept or x.shape != value.shape or not _is_reduced(kept[x], x):
            return None
    moved = unnamed(value, [kept.get(x, x) for x in value.operands])
    return top.reshape(moved, value.shape)


def _is_reduced(x: Value, view: Value) -> bool:
    """Tell whether `x` comes of a reduction, and the view only drops axes of size 1."""
    is_squeezed = [n for n in x.shape if n != 1] == [n for n in view.shape if n != 1]
    is_squeezed &= x.rank > view.rank
    for _ in range(_DEPTH):
        if isinstance(x, top.Elementwise):
            x = max(x.operands, key=lambda operand: not operand.is_constant)
    return is_squeezed and isinstance(x, top.Reduce)


def merge_views(value: Value, uses: Uses) -> Value | None:
    match value:
        case top.Reshape(x, to) if (isinstance(x, top.Reshape) and not x.checks) or x.shape == to:
            return top.reshape(x, to)
        case top.Broadcast(top.Broadcast(x) as inner, to) if not inner.checks:
            return top.broadcast(x, to)
    return None


simplify = rules(
    drop_neutral_operand,
    expand_small_power,
    leave_broadcasting_to_the_op,
    keep_reduced_axes,
    merge_views,
)
