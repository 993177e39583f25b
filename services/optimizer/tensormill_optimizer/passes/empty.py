"""This module removes tensors with no elements. Afterwards only inputs and outputs can be empty."""

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill_optimizer.rewriting import Uses, rules


def without_empty(value: Value, uses: Uses) -> Value | None:
    # Even an empty output has its length, and a loop's empty state may grow.
    if isinstance(value, top.Trim | top.While):
        return None
    if not value.size and value.type.is_open:
        return (
            None
            if isinstance(value, top.Broadcast) and value.x.is_constant
            else top.full(value.shape, 0, value.dtype)
        )
    if not value.size and value.operands:
        return top.Constant(np.empty(value.shape, value.dtype))
    if all(operand.size for operand in value.operands):
        return None
    match value:
        case top.Concat(x, y):
            return x if x.size else y
        case top.Pad(_, fill):
            return top.broadcast(fill, value.shape)
        case top.Scatter(x):
            return x
    # What remains combines no elements at all.
    nothing = top.identity(getattr(value, "combine", "add"), value.dtype)
    return top.full(value.shape, nothing, value.dtype)


drop_empty = rules(without_empty)
