"""Chooses a traced kernel for the ops that are not products."""

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill_codegen.context import Context, order_ending_in
from tensormill_codegen.fusion import Group
from tensormill_codegen.program import Kernel
from tensormill_codegen.traced import general, sequential
from tensormill_codegen.views import View


def lower_rest(context: Context, group: Group, op: Value) -> str:
    """Lower an op with the general kernels, as `Context.compute` describes."""
    match op:
        case top.Reduce():
            context.run(general.Reduce(*context.reduction(group, op), op.combine), op)
            return "reduction"
        case top.RowOp():
            context.run(row_kernel(context, group, op), op)
            return "rows"
        case top.Scatter():
            context.copy(context.view(op.x), out := context.placement.allocate(op, range(2)), op)
            indices, updates = context.view(op.indices), context.view(op.updates)
            context.run(sequential.Scatter(indices, updates, out, op.combine), op)
            return "scatter"
    assert isinstance(op, top.Suppress), f"{op!r} has no lowering"
    boxes, scores, overlap = map(context.view, op.operands)
    context.copy(scores, left := View.dense(scores.dtype, scores.shape), op)
    out = context.placement.allocate(op, range(3))
    context.run(sequential.Suppress(boxes, scores, overlap, left, out), op)
    return "suppression"


def row_kernel(context: Context, group: Group, op: top.RowOp) -> Kernel:
    x = context.view(op.x)
    epilogue = context.epilogue(group, order_ending_in(x, op.rank - 1))
    x, epilogue = (
        x.broadcast((1, *x.shape)),
        epilogue.map(lambda view: view.broadcast((1, *view.shape))),
    )
    match op:
        case top.LayerNorm():
            return general.LayerNorm(x, epilogue, op.epsilon)
        case top.Scan():
            return sequential.Scan(x, epilogue, op.combine)
        case top.TopK():
            return sequential.TopK(x, epilogue, op.largest)
    return general.Softmax(x, epilogue)
