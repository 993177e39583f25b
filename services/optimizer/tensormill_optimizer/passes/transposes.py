"""This pass moves transposes and reshapes down, where they cancel or stop splitting fused ops."""

from dataclasses import replace
from typing import TypeGuard

from tensormill.ir import top
from tensormill.ir.graph import label, unnamed
from tensormill.ir.value import TRANSPOSED, Value
from tensormill_optimizer.rewriting import Uses, rules


def _untransposed(value: Value, moved: Value) -> Value:
    """Name an op whose transpose is the source's tensor, so that later stages can compare it."""
    if value.source and value.source.exact and moved.source is None:
        label(moved, replace(value.source, name=value.source.name + TRANSPOSED))
    return moved


def _moves_channels_last(x: Value) -> TypeGuard[top.Transpose]:
    return isinstance(x, top.Transpose) and x.perm == (0, *range(2, x.rank), 1)


def compose(value: Value, uses: Uses) -> Value | None:
    match value:
        case top.Transpose(top.Transpose(x, first), second):
            return top.transpose(x, (first[axis] for axis in second))
        case top.Reshape(top.Transpose(x, perm), to):  # which may move only axes of size 1
            moving = [axis for axis in perm if x.shape[axis] != 1]
            return top.reshape(x, to) if moving == sorted(moving) else None
    return None


def unmerge_batch(value: Value, uses: Uses) -> Value | None:
    """Transpose without merging the batch.

    Exporters merge the batch axes, swap the last two, and split the batch again.
    """
    match value:
        case top.Reshape(top.Transpose(top.Reshape(x, (_, rows, columns)), (0, 2, 1)), to):
            if x.shape[-2:] == (rows, columns) and to == (*x.shape[:-2], columns, rows):
                return top.move_axis(x, -1, -2)
    return None


def sink_transpose(value: Value, uses: Uses) -> Value | None:
    """Move a transpose past an op, if every operand is constant or transposed the same way."""
    if not isinstance(value, top.Elementwise | top.Pad):
        return None
    varying = [x for x in value.operands if not x.is_constant]
    if any(_moves_channels_last(x) and x.shape == value.shape for x in varying):
        # A factor for each image and channel is small, so it is transposed instead.
        varying = [x for x in varying if x.rank != value.rank or {*x.shape[1:-1]} != {1}] or varying
    perms = {x.perm if isinstance(x, top.Transpose) else () for x in varying}
    if any(x.type.is_open and x.rank != value.rank for x in varying):
        return None
    if len(perms) != 1 or len(perm := perms.pop()) != value.rank or not perm:
        return None
    back = top.inverse(perm)
    if isinstance(value, top.Pad):
        if not isinstance(value.x, top.Transpose):
            return None
        before, after = ([side[axis] for axis in back] for side in (value.before, value.after))
        return top.transpose(top.pad(value.x.x, before, after, value.fill), perm)

    def untransposed(x: Value) -> Value:
        if x in varying:
            return x.operands[0]
        return top.transpose(top.with_rank(x, value.rank), back) if x.rank else x

    moved = unnamed(value, [untransposed(x) for x in value.operands])
    return top.transpose(_untransposed(value, moved), perm)


def sink_channels_last(value: Value, uses: Uses) -> Value | None:
    """Move the transpose that ends a channels-last layer past an op that names axes."""
    if not (value.operands and _moves_channels_last(first := value.operands[0])):
        return None
    x, perm = first.x, first.perm
    moved: Value
    match value:
        case top.Reduce(_, axes, combine):
            moved = top.Reduce(x, tuple(sorted(perm[axis] for axis in axes)), combine)
        case top.Concat(_, other, axis) if _moves_channels_last(other):
            moved = top.Concat(x, other.x, perm[axis])
        case top.Slice() | top.Gather() if value.rank == x.rank:
            moved = replace(value, x=x, axis=perm[value.axis])
        case _:
            return None
    return top.transpose(_untransposed(value, moved), perm)


def sink_reshape(value: Value, uses: Uses) -> Value | None:
    """Move a reshape past an op.

    A linear layer is often run on flattened rows, and unflattened before its activation.
    """
    for view in value.operands if isinstance(value, top.Elementwise) else ():
        if not (isinstance(view, top.Reshape) and view.shape == value.shape and uses.sole(view.x)):
            continue
        flat = view.x
        if flat.rank != 2 or view.rank <= 2 or flat.shape[1] != view.shape[-1] or flat.is_constant:
            continue
        whole = [x.shape == value.shape for x in value.operands]
        if all(w or x.shape[-1:] in ((), (x.size,)) for w, x in zip(whole, value.operands)):
            shapes = [flat.shape if w else x.shape[-1:] for w, x in zip(whole, value.operands)]
            operands = [top.reshape(x, shape) for x, shape in zip(value.operands, shapes)]
            return top.reshape(unnamed(value, operands), value.shape)
    return None


fold_transposes = rules(compose, unmerge_batch, sink_transpose, sink_channels_last, sink_reshape)
