"""This module finds a softmax where a framework has spelled it out."""

from tensormill.ir import top
from tensormill.ir.graph import unnamed
from tensormill.ir.value import Value
from tensormill.tensors import Ints
from tensormill_optimizer.passes.transposes import compose
from tensormill_optimizer.rewriting import Uses, rules

# How many elementwise ops to look through.
_DEPTH = 7


def _is_scores(x: Value, depth: int = _DEPTH) -> bool:
    """Tell whether it comes of a product of two activations, element by element."""
    if isinstance(x, top.Elementwise) and depth:
        return any(_is_scores(y, depth - 1) for y in x.operands if y.shape == x.shape)
    return isinstance(x, top.Matmul) and not x.y.is_constant


def _untransposed(x: Value, perm: Ints) -> Value:
    """Return what gives `x` when it is transposed so."""
    if isinstance(x, top.Transpose) and x.perm == perm:
        return x.x
    moved = top.transpose(whole := top.with_rank(x, len(perm)), back := top.inverse(perm))
    moving = [axis for axis in back if whole.shape[axis] != 1]
    return top.reshape(x, moved.shape) if moving == sorted(moving) else moved


def keep_rows_in_place(value: Value, uses: Uses) -> Value | None:
    """Move a transpose of the scores' rows past the softmax's ops, to where another undoes it.

    JAX's `dot_product_attention` has such transposes, for its groups of heads.
    """
    for x in value.operands:
        if not (isinstance(x, top.Transpose) and x.rank == value.rank > 3 and _is_scores(x.x)):
            continue
        is_by_row = isinstance(value, top.Reduce) and value.axes == (x.rank - 1,)
        if x.perm[-1] == x.rank - 1 and (is_by_row or isinstance(value, top.Elementwise)):
            operands = (_untransposed(y, x.perm) if y.rank else y for y in value.operands)
            moved = unnamed(value, [*operands])
            return top.transpose(moved, x.perm)
    return None


def spelled_out(value: Value, uses: Uses) -> Value | None:
    """Match `exp(x - max(x)) / sum(exp(x - max(x)))` over one axis."""
    match value:
        case top.Div(
            top.Exp(top.Sub(x, top.Reduce(peaked, (axis,), "max"))) as powers,
            top.Reduce(summed, axes, "add"),
        ) if peaked is x and summed is powers and axes == (axis,):
            return top.move_axis(top.Softmax(top.move_axis(x, axis, -1)), -1, axis)
    return None


recognize_softmax = rules(spelled_out, compose, keep_rows_in_place)
