"""This module converts sorting and top-k."""

from collections.abc import Iterator, Mapping

from tensormill.ir import top
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.tensors import BOOL, I32, U8, is_float
from tensormill_frontend import formulas
from tensormill_frontend.refusing import unless
from tensormill_frontend.stablehlo.op import Op, alike, converts

_NOT_BY_KEYS = "a comparator that does more than compare keys, one after the other,"


@converts("chlo.top_k", "@mhlo.topk", "@stablehlo.dynamic_top_k")
def top_k(op: Op, x: Value, count: Value | None = None) -> list[Value]:
    k = op.sizes(count)[0] if count else op.get("mhlo.attributes", op)["k"]
    keys = formulas.ordered_bits(x) if is_float(x.dtype) else x
    found = top.TopK(top.cast(keys, U8) if x.dtype == BOOL else keys, k, True)
    return [formulas.take_along(x, found, x.rank - 1), top.cast(found, I32)]


@converts("sort")
def sort(op: Op, *operands: Value) -> list[Value]:
    """Sort stably by each of the comparator's keys, from the last to the first."""
    axis, last = op.get("dimension", -1), operands[0].rank - 1
    rows = [top.move_axis(x, axis, -1) for x in alike(*operands)]
    others = {x: top.Input("", x.type) for x in rows}
    (precedes,) = op.function()(*(side for x in rows for side in (x, others[x])))
    order: Value | None = None
    for key, is_descending in reversed([*_keys(precedes, others)]):
        key = formulas.take_along(key, order, last) if order else key
        found = top.TopK(key, key.shape[-1], is_descending)
        order = formulas.take_along(order, found, last) if order else found
    assert order
    return [top.move_axis(formulas.take_along(x, order, last), -1, axis) for x in rows]


def _keys(precedes: Value, others: Mapping[Value, Value]) -> Iterator[tuple[Value, bool]]:
    """Yield the keys of `a < b or (a == b and ...)`, and whether each is descending."""
    first, tie = precedes.operands if isinstance(precedes, top.Or) else (precedes, None)
    unless(isinstance(first, top.Less | top.LessEqual), _NOT_BY_KEYS)
    low, high = first.operands
    is_descending = _mirrors(high, low, others)
    unless(is_descending or _mirrors(low, high, others), _NOT_BY_KEYS)
    key, other = (high, low) if is_descending else (low, high)
    unless(
        key.rank and set(others.values()).isdisjoint(post_order([key], others.__contains__)),
        _NOT_BY_KEYS,
    )
    yield key, is_descending
    if tie:
        unless(isinstance(tie, top.And) and isinstance(tie.x, top.Equal), _NOT_BY_KEYS)
        equal, rest = tie.operands
        is_alike = (_mirrors(x, y, {}) for x, y in zip(equal.operands, (key, other)))
        unless(all(is_alike) and isinstance(first, top.Less), _NOT_BY_KEYS)
        yield from _keys(rest, others)


def _mirrors(x: Value, y: Value, others: Mapping[Value, Value]) -> bool:
    """Tell whether `y` is computed as `x` is, with the other element in place of each."""
    pending, seen = [(x, y)], set()
    while pending:
        if (pair := pending.pop()) in seen:
            continue
        seen.add(pair)
        x, y = pair
        if x in others or isinstance(x, top.Input | top.Carried):
            if others.get(x, x) is not y:
                return False
        elif isinstance(x, top.Constant) and isinstance(y, top.Constant):
            if (x.type, x.array.tobytes()) != (y.type, y.array.tobytes()):
                return False
        elif (x.op, repr(x.attributes)) != (y.op, repr(y.attributes)):
            return False
        elif others or x is not y:
            pending += zip(x.operands, y.operands)
    return True
