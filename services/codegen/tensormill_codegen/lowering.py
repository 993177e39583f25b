"""This module turns a graph into a program of kernels."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tensormill.ir import top
from tensormill.ir.fusion import Group
from tensormill.ir.graph import Graph
from tensormill.ir.sizes import surely, typical
from tensormill.ir.value import Source, Value
from tensormill.tensors import I64, Ints
from tensormill.tile.indices import covers
from tensormill.tile.op import Kernel
from tensormill.tile.program import Buffer as TileBuffer
from tensormill.tile.program import KernelError, leaves
from tensormill.tile.program import Program as TileProgram
from tensormill_codegen.checking import PendingChecks
from tensormill_codegen.context import Context
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.loops import lower_loop
from tensormill_codegen.placement import Placement, parts_of
from tensormill_codegen.program import Entry, Measure, Program
from tensormill_codegen.states import in_place
from tensormill_codegen.views import Buffer, View


def lower(graphs: Sequence[Graph], context: Context) -> Program:
    """Build an entry for each graph. What they have in common at load is done once."""
    program, views, done = context.program, dict[Value, View](), set[Value]()
    for graph in graphs:
        entry = Entry(
            inputs=[Buffer(x.nbytes) for x in graph.inputs],
            outputs=[Buffer(x.nbytes) for x in graph.outputs.values()],
            lengths=Buffer(len(graph.outputs) * I64.itemsize),
        )
        program.entries.append(entry)
        context.placement = Placement(graph, entry.outputs, views, context.padding)
        for x, buffer in zip(graph.inputs, entry.inputs):
            views[x] = View.dense(x.dtype, x.shape, buffer=buffer)
        entry.states = in_place(graph, entry)
        for state in entry.states.values():
            views[state.input], views[state.result] = state.before, state.after
        groups = [group for group in context.groups(graph) if group.result not in done]
        done.update(group.result for group in groups)
        _lower_region(context, graph, groups, ())
        _write_outputs(context, graph, entry)
    return program


def _lower_region(context: Context, graph: Graph, groups: list[Group], region: Ints) -> None:
    entry, views, ops = context.program.entries[-1], context.placement.views, graph.regions[region]
    states = {} if region else {x.result: x for x in entry.states.values()}
    measured = {op.symbol for op in ops if isinstance(op, top.Measure)}
    checks = PendingChecks(ops, measured, (x.check for x in states.values() if x.check))
    for check in checks.ready():
        entry.add(check)
    for group in (group for group in groups if group.result.region == region):
        main = group.main
        if isinstance(main, top.While):
            if main not in views:
                body = partial(_lower_region, context, graph, groups, main.body)
                lower_loop(context, graph, main, body)
            entry.close_layer(group.ops, main, "loop", views[main])
            continue
        first = len(entry.running)
        method, key = _lower_group(context, group), context.tuning.keys.get(main, "")
        if main in states:
            entry.carrying.append(copy := entry.running[first])
            assert copy.arguments == [(x.buffer, 0) for x in (states[main].before, views[main])]
        entry.close_layer(group.ops, main, method, views[group.result], key)
        for check in checks.ready(main.symbol) if isinstance(main, top.Measure) else ():
            entry.add(check)


def _write_outputs(context: Context, graph: Graph, entry: Entry) -> None:
    def copy_out(source: View, out: View) -> None:
        context.run(context.elementwise(Epilogue.copying(source, out)), None, out.size)

    for index, ((name, value), buffer) in enumerate(zip(graph.outputs.items(), entry.outputs)):
        out = View.dense(value.dtype, value.shape, buffer=buffer)
        if value.size and context.view(value).buffer is not buffer:
            copy_out(context.view(value), out)
        if isinstance(value, top.Trim):
            slot = View(entry.lengths, I64, (), (), index)
            copy_out(context.view(value.length), slot)
        copy = top.Reshape(value, value.shape)
        copy.source = Source(name, "output", layer=value.layer)
        entry.close_layer([copy], copy, "copy", out)


def _lower_group(context: Context, group: Group) -> str:
    """Add the group's steps, and name their method."""
    if isinstance(op := group.anchor, top.WindowOp):
        pad_input(context, op)
    match op:
        case None:
            _elementwise(context, group)
            return "elementwise"
        case Kernel():
            _users_kernel(context, op)
            return f"kernel {op.candidates[0].name}"
        case top.Arange():
            context.run(context.arange(op.start, context.placement.allocate(op, [0])), op)
            return "elementwise"
        case top.Measure():
            context.placement.views[op] = source = context.view(op.x)
            if op.x.is_constant or source.is_open:
                context.copy(context.view(op.x), source := View.dense(I64, ()), op)
            context.program.entries[-1].add(Measure(op.symbol, source))
            return "copy"
        case top.Trim() | top.Enter():
            context.placement.views[op] = context.view(op.x)
            return "copy"
        case top.ViewOp():
            context.placement.views[op] = _restride(context, op)
            return "copy"
        case top.Concat() | top.Pad():
            _assemble(context, op)
            return "copy"
    return context.compute(group, op)


def pad_input(context: Context, op: top.WindowOp) -> None:
    """Add the steps that give an op's input its margins, unless that is done."""
    if (padded := context.placement.padded[op]) is not op.x:
        assert isinstance(padded, top.Pad)
        context.once(padded, lambda: _assemble(context, padded))


def _elementwise(context: Context, group: Group) -> None:
    """Lower a group with no anchor, in the order of the operand that has most of its elements."""
    result, formula = group.result, context.formula(group)
    order = context.placement.wanted_order(result)
    if order is None:
        guide = max(formula.views, key=lambda view: view.bounds[1] - view.bounds[0], default=None)
        order = guide.order if guide else range(result.rank)
        for op in group.ops:
            if isinstance(op, top.Gather):
                order = context.view(op.x).order if op.indices.rank == 1 else range(op.rank)
    context.write(Epilogue(formula, context.placement.allocate(result, order)), result)


def _restride(context: Context, op: top.ViewOp) -> View:
    x = context.view(op.x)
    if moved := x.through(op):
        return moved
    out = context.placement.allocate(op, range(op.rank))
    assert isinstance(out.buffer, Buffer)
    context.copy(x, View.dense(x.dtype, x.shape, buffer=out.buffer), op)
    return out


def _assemble(context: Context, whole: top.Concat | top.Pad) -> View:
    """Copy in the parts that were not computed in place, and fill any padding."""
    parts = parts_of(whole)
    largest = context.view(max((part for part, _ in parts), key=lambda part: typical(part.size)))
    out = context.placement.allocate(whole, context.placement.wanted_order(whole) or largest.order)
    for part, start in parts:
        if part.size and context.view(part) != (place := out.window(start, part.shape)):
            context.copy(context.view(part), place, whole)
    if isinstance(whole, top.Pad):
        inner = out
        for axis in out.order:
            before, size = whole.before[axis], whole.x.shape[axis]
            for first, count in (0, before), (before + size, whole.after[axis]):
                if not surely(count <= 0):
                    context.write(
                        _fill(context, whole.fill, inner.narrow(axis, first, count)), whole
                    )
            inner = inner.narrow(axis, before, size)
    return out


def _fill(context: Context, value: Value, out: View) -> Epilogue:
    if isinstance(value, top.Constant):
        return Epilogue.filling(np.asarray(value.array), out)
    return Epilogue.copying(context.view(value).broadcast(out.shape), out)


def _users_kernel(context: Context, op: Kernel) -> None:
    """Lower a user's kernel, which runs once however many of its results are used."""
    results = op.candidates[0].outputs

    def allocate(x: TileBuffer) -> View:
        """Allocate a result. An only result can be written straight to the model's output."""
        if len(results) == 1:
            return context.placement.allocate(op, range(op.rank))
        return View.dense(x.dtype, x.shape)

    outs = [context.once((op.call, n), partial(allocate, x)) for n, x in enumerate(results)]

    def run() -> View:
        views = (*map(context.view, op.inputs), *outs)
        fitting, faults = {}, []
        for program in op.candidates:
            try:
                fitting[program.choice] = context.traced(program, views)
            except KernelError as fault:
                faults.append(fault)
        if not fitting:
            raise faults[0]
        for n, out in enumerate(outs):
            if not all(_writes_all(program, n) for program in op.candidates):
                context.write(Epilogue.filling(np.zeros((), out.dtype), out), op)
        context.run(context.tuning.choose(op, fitting), op)
        return outs[0]

    context.once(op.call, run)
    context.placement.views[op] = outs[op.result]


def _writes_all(program: TileProgram, output: int) -> bool:
    targets = (statement.target for statement in leaves(program.body))
    return any(x.buffer is program.outputs[output] and covers(x) for x in targets)
