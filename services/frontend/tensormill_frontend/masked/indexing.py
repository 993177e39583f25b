"""This module masks gathers and scatters.

An index in the padding is made harmless, and none reaches the padding.
"""

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.tensors import I64
from tensormill_frontend.bounded import (
    Bounded,
    Tensor,
    aligned,
    bounded,
    checked,
    length_of,
    masked,
    padded,
    refusal,
)
from tensormill_frontend.node import Node, Plain, axis_of, honours


def _into(x: Tensor, axis: int, indices: Tensor) -> Value:
    """Return indices into that axis of the padded tensor.

    One past the length is past the bound too.
    """
    if not (isinstance(x, Bounded) and x.axis == axis):
        return masked(indices, 0)
    given = top.cast(padded(indices), I64)
    wrapped = top.where(given < 0, given + x.length, given)
    safe = top.where((wrapped >= 0) & (wrapped < x.length), wrapped, x.bound)
    return indices.holding(safe).masked(0) if isinstance(indices, Bounded) else safe


@honours("Gather")
def gather(node: Node, plain: Plain, x: Tensor, indices: Tensor) -> Tensor:
    axis = axis_of(node["axis"], x.rank)
    result: Value = plain(padded(x), _into(x, axis, indices))
    if isinstance(x, Bounded) and x.axis != axis:
        if isinstance(indices, Bounded):
            raise refusal("a second such axis beside")
        return x.holding(result, x.axis + (indices.rank - 1) * (x.axis > axis))
    return indices.holding(result, axis + indices.axis) if isinstance(indices, Bounded) else result


@honours("GatherElements")
def gather_elements(node: Node, plain: Plain, x: Tensor, indices: Tensor) -> Tensor:
    axis = axis_of(node["axis"], x.rank)
    across = {tensor.axis for tensor in (x, indices) if isinstance(tensor, Bounded)} - {axis}
    for other in across:  # on which the indices may be the shorter
        if len(across) > 1 or (isinstance(indices, Bounded) and indices.axis != other):
            raise refusal("a second such axis beside")
        length, capacity = length_of(indices, other), min(x.shape[other], indices.shape[other])
        length = checked(length, length <= length_of(x, other))
        indices = bounded(top.narrow(padded(indices), other, 0, capacity), other, length)
    result: Value = plain(padded(x), _into(x, axis, indices))
    return indices.holding(result) if isinstance(indices, Bounded) else result


def _tuples_into(x: Tensor, indices: Tensor) -> Value:
    if isinstance(indices, Bounded) and indices.axis == indices.rank - 1:
        raise refusal()
    columns = [top.narrow(padded(indices), -1, at, 1) for at in range(indices.shape[-1])]
    components = [indices.holding(c) if isinstance(indices, Bounded) else c for c in columns]
    safe = [top.cast(_into(x, axis, column), I64) for axis, column in enumerate(components)]
    return top.concat(safe, indices.rank - 1)


@honours("GatherND")
def gather_nd(node: Node, plain: Plain, x: Tensor, indices: Tensor) -> Tensor:
    if node["batch_dims"] or (isinstance(x, Bounded) and x.axis >= indices.shape[-1]):
        raise refusal()
    result: Value = plain(padded(x), _tuples_into(x, indices))
    return indices.holding(result) if isinstance(indices, Bounded) else result


@honours("ScatterND")
def scatter_nd(node: Node, plain: Plain, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    depth, leading = indices.shape[-1], indices.rank - 1
    changes = padded(updates)
    if isinstance(indices, Bounded) or (isinstance(updates, Bounded) and updates.axis < leading):
        axis = indices.axis if isinstance(indices, Bounded) else updates.axis  # type: ignore[union-attr]
        (at, changes), length = aligned([indices, updates], [axis, axis])
        indices = Bounded(at, axis, length)
    elif isinstance(updates, Bounded) or (isinstance(x, Bounded) and x.axis >= depth):
        # Whole slices are replaced, so their lengths must agree.
        inner = updates.axis - leading if isinstance(updates, Bounded) else x.axis - depth  # type: ignore[union-attr]
        (data, changes), length = aligned([x, updates], [depth + inner, leading + inner])
        result = plain(data, indices, changes)
        if isinstance(x, Bounded):
            return Bounded(result, x.axis, length)
        grown = Bounded(result, depth + inner, length).with_bound(x.shape[depth + inner])
        return top.where(length >= 0, grown, x)  # which reads the length, and so makes its check
    if isinstance(x, Bounded) and x.axis >= depth:
        raise refusal()
    at, data = _tuples_into(x, indices), padded(x)
    if isinstance(indices, Bounded):  # the padding updates a spare slice at the end
        wrapped = top.WrapIndex(top.narrow(at, -1, 0, 1), data.shape[0])
        first = indices.holding(wrapped).masked(data.shape[0])
        at = top.concat([first, top.narrow(at, -1, 1, depth - 1)], leading)
        data = top.pad_axis(data, 0, 0, 1)
    result = top.narrow(plain(data, at, changes), 0, 0, x.shape[0])
    return x.holding(result) if isinstance(x, Bounded) else result
