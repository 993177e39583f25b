"""This module applies algebraic identities that hold for infinities and NaN too.

Only a zero's sign may change.
"""

from tensormill.ir import top
from tensormill.ir.value import Value, broadcast_shapes
from tensormill_optimizer.rewriting import Uses, rules, scalar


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


def merge_views(value: Value, uses: Uses) -> Value | None:
    match value:
        case top.Reshape(x, to) if (isinstance(x, top.Reshape) and not x.checks) or x.shape == to:
            return top.reshape(x, to)
        case top.Broadcast(top.Broadcast(x) as inner, to) if not inner.checks:
            return top.broadcast(x, to)
    return None


simplify = rules(
    drop_neutral_operand, expand_small_power, leave_broadcasting_to_the_op, merge_views
)
