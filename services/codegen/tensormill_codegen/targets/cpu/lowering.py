"""Turns a graph into a program of kernels."""

from collections.abc import Hashable, Sequence

import numpy as np

from tensormill.cpus import Cpu
from tensormill.ir import top
from tensormill.ir.graph import Graph
from tensormill.ir.value import Source, Value
from tensormill.tensors import I64
from tensormill_codegen.fusion import Group, fuse
from tensormill_codegen.targets.cpu import lower_linear
from tensormill_codegen.targets.cpu.context import Context, order_ending_in
from tensormill_codegen.targets.cpu.kernels import elementwise, rows, sequential
from tensormill_codegen.targets.cpu.kernels.base import Kernel
from tensormill_codegen.targets.cpu.kernels.formula import Sink, number
from tensormill_codegen.targets.cpu.placement import Placement, parts_of
from tensormill_codegen.targets.cpu.program import Entry, Program
from tensormill_codegen.views import Buffer, View, merge_axes


def lower(graphs: Sequence[Graph], cpu: Cpu) -> Program:
    """An entry for each graph. What they have in common at load is done once."""
    program, views, done = Program(), dict[Value, View](), set[Value]()
    made: dict[Hashable, View] = {}
    for graph in graphs:
        entry = Entry(
            inputs=[Buffer(x.nbytes) for x in graph.inputs],
            outputs=[Buffer(x.nbytes) for x in graph.outputs.values()],
            lengths=Buffer(len(graph.outputs) * I64.itemsize),
        )
        program.entries.append(entry)
        context = Context(cpu, program, Placement(graph, cpu, entry.outputs, views), made)
        for x, buffer in zip(graph.inputs, entry.inputs):
            views[x] = View.dense(x.dtype, x.shape, buffer=buffer)
        for group in fuse(graph):
            if group.result not in done:
                done.add(group.result)
                method = _lower_group(context, group)
                entry.close_layer(
                    group.ops, group.anchor or group.result, method, views[group.result]
                )
        _write_outputs(context, graph, entry)
    return program


def _write_outputs(context: Context, graph: Graph, entry: Entry) -> None:
    for index, ((name, value), buffer) in enumerate(zip(graph.outputs.items(), entry.outputs)):
        out = View.dense(value.dtype, value.shape, buffer=buffer)
        if value.size and context.view(value).buffer is not buffer:
            context.program.add(elementwise.copy(context.view(value), out), preparing=False)
        if isinstance(value, top.Trim):
            slot = View(entry.lengths, I64, (), (), index)
            context.program.add(elementwise.copy(context.view(value.length), slot), preparing=False)
        copy = top.Reshape(value, value.shape)
        copy.source = Source(name, "output")
        entry.close_layer([copy], copy, "copy", out)


def _lower_group(context: Context, group: Group) -> str:
    """Add the group's steps, and name their method."""
    op = group.anchor
    if isinstance(op, top.WindowOp) and (padded := context.placement.padded[op]) is not op.x:
        assert isinstance(padded, top.Pad)
        context.once(padded, lambda: _assemble(context, padded))
    match op:
        case top.Matmul():
            return lower_linear.matmul(context, group, op)
        case top.IntMatmul():
            return lower_linear.integer_matmul(context, group, op)
        case top.Attention():
            return lower_linear.attention(context, group, op)
        case top.Convolution():
            return lower_linear.conv(context, group, op)
        case top.Pool():
            return lower_linear.pool(context, group, op)
        case top.Reduce():
            context.run(_reduce(context, group, op), op)
            return "reduction"
        case top.RowOp():
            context.run(_row_kernel(context, group, op), op)
            return "rows"
        case top.Scatter():
            out = context.placement.allocate(op, range(2))
            context.run(elementwise.copy(context.view(op.x), out), op)
            indices, updates = context.view(op.indices), context.view(op.updates)
            context.run(sequential.Scatter(indices, updates, out, op.combine), op)
            return "scatter"
        case top.Suppress():
            boxes, scores, overlap = map(context.view, op.operands)
            out = context.placement.allocate(op, range(3))
            context.run(sequential.Suppress(boxes, scores, overlap, out), op)
            return "suppression"
        case top.Trim():
            context.placement.views[op] = context.view(op.x)
            return "copy"
        case top.ViewOp():
            context.placement.views[op] = _restride(context, op)
            return "copy"
        case top.Concat() | top.Pad():
            _assemble(context, op)
            return "copy"
    assert op is None, f"{op!r} has no lowering"
    _elementwise(context, group)
    return "elementwise"


def _elementwise(context: Context, group: Group) -> None:
    """The result takes the order of the operand that has most of its elements."""
    result, formula = group.result, context.formula(group)
    order = context.placement.wanted_order(result)
    if order is None:
        guide = max(formula.views, key=lambda view: view.bounds[1] - view.bounds[0], default=None)
        order = guide.order if guide else range(result.rank)
        for op in group.ops:
            if isinstance(op, top.Gather):
                order = context.view(op.x).order if op.indices.rank == 1 else range(op.rank)
    context.run(
        elementwise.Map.of(Sink(formula, context.placement.allocate(result, order))), result
    )


def _restride(context: Context, op: top.ViewOp) -> View:
    x = context.view(op.x)
    match op:
        case top.Transpose():
            return x.axes(op.perm)
        case top.Broadcast():
            return x.broadcast(op.to)
        case top.Slice():
            return x.narrow(op.axis, op.start, op.count, op.step)
    if reshaped := x.reshaped(op.shape):
        return reshaped
    out = context.placement.allocate(op, range(op.rank))
    assert isinstance(out.buffer, Buffer)
    context.run(elementwise.copy(x, View.dense(x.dtype, x.shape, buffer=out.buffer)), op)
    return out


def _assemble(context: Context, whole: top.Concat | top.Pad) -> View:
    """Copy in the parts that were not computed in place, and fill any padding."""
    parts = parts_of(whole)
    largest = context.view(max((part for part, _ in parts), key=lambda part: part.size))
    out = context.placement.allocate(whole, context.placement.wanted_order(whole) or largest.order)
    for part, start in parts:
        if context.view(part) != (place := out.window(start, part.shape)):
            context.run(elementwise.copy(context.view(part), place), whole)
    if isinstance(whole, top.Pad):
        inner = out
        for axis in out.order:
            before, size = whole.before[axis], whole.x.shape[axis]
            for first, count in (0, before), (before + size, whole.after[axis]):
                if count:
                    context.run(_fill(context, whole.fill, inner.narrow(axis, first, count)), whole)
            inner = inner.narrow(axis, before, size)
    return out


def _fill(context: Context, value: Value, out: View) -> Kernel:
    if isinstance(value, top.Constant):
        return elementwise.fill(number(np.asarray(value.array)), out)
    return elementwise.copy(context.view(value).broadcast(out.shape), out)


def _reduce(context: Context, group: Group, op: top.Reduce) -> Kernel:
    x = context.view(op.x)
    sink = context.sink(group, x.order)

    def merged(views: list[View], reduced: bool) -> list[View]:
        axes = [axis for axis in x.order if (axis in op.axes) == reduced]
        return [v.broadcast(v.shape or (1,)) for v in merge_axes([v.axes(axes) for v in views])]

    (kept, *views), (summed,) = merged([x, *sink.views], False), merged([x], True)
    terms = x.restrided(kept.shape + summed.shape, kept.strides + summed.strides)
    return rows.Reduce(terms, sink.with_views(views), op.combine)


def _row_kernel(context: Context, group: Group, op: top.RowOp) -> Kernel:
    vectorized = isinstance(op, top.Softmax | top.LayerNorm)
    x = context.innermost(op.x, -1) if vectorized else context.view(op.x)
    sink = context.sink(group, order_ending_in(x, op.rank - 1))
    match op:
        case top.LayerNorm():
            return rows.LayerNorm(x, sink, op.epsilon)
        case top.Scan():
            return sequential.Scan(x, sink, op.combine)
        case top.TopK():
            return sequential.TopK(x, sink, op.largest)
    assert isinstance(op, top.Softmax), f"{op!r} has no lowering"
    return rows.Softmax(x, sink)
