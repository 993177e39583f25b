"""This module has attention read the keys that several heads share in place.

Exporters repeat them for each head, which copies a decoder's whole cache in every step.
"""

from tensormill.ir import top
from tensormill.ir.sizes import is_open
from tensormill.ir.value import Value
from tensormill_optimizer.rewriting import Uses, rules


def _unrepeated(x: Value) -> Value | None:
    """Return batch x shared heads x 1 x positions x size, if `x` repeats each of those heads."""
    match x:
        case top.Reshape(top.Broadcast(single) as repeated) if single.rank == repeated.rank == 5:
            batch, shared, count, *rest = repeated.shape
            is_merged = x.shape == (batch, shared * count, *rest) and not is_open(shared, count)
            return single if is_merged and single.shape == (batch, shared, 1, *rest) else None
    return None


def repeated_keys(op: Value, uses: Uses) -> Value | None:
    """Give the heads that share keys an axis, unless the keys are few and fixed in number."""
    if not (isinstance(op, top.Attention) and isinstance(op.key, top.Transpose)):
        return None
    key, value = _unrepeated(op.key.x), _unrepeated(op.value)
    if not (key and value and op.key.perm == (0, 1, 3, 2) and is_open(op.key.shape[-1])):
        return None
    if (shared := key.shape[1]) != value.shape[1] or not op.rank == op.query.rank == 4:
        return None

    def grouped(x: Value) -> Value:
        if x.rank < 3:
            return x
        heads = (1, 1) if x.shape[-3] == 1 else (shared, x.shape[-3] // shared)
        return top.reshape(x, (*x.shape[:-3], *heads, *x.shape[-2:]))

    operands = (
        grouped(op.query),
        top.move_axis(key, 4, 3),
        value,
        grouped(op.keep),
        grouped(op.bias),
    )
    return top.reshape(op.with_operands(operands), op.shape)


group_heads = rules(repeated_keys)
