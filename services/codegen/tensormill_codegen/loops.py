"""This module lowers a loop: it keeps each state in a buffer, and stacks the rows in another."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tensormill.ir import sizes, top
from tensormill.ir.decompose import is_always
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.tensors import I64
from tensormill_codegen.context import Context
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.program import Grow, Move
from tensormill_codegen.views import Buffer, View


def _dense(x: Value, buffer: Buffer) -> View:
    return View.dense(x.dtype, x.shape, buffer=buffer)


def _copy(context: Context, x: Value, out: View) -> None:
    if x.size:
        context.run(context.elementwise(Epilogue.copying(context.view(x), out)), None, x.size)


def lower_loop(
    context: Context, graph: Graph, op: top.While, lower_body: Callable[[], None]
) -> None:
    """Add the loop's steps, and give a view to each of its results."""
    views, entry, counter = context.placement.views, context.program.entries[-1], op.symbol.size
    is_counted = is_always(op.first[-1], True) and is_always(op.following[-1], True)
    kept = op.states - is_counted
    states = [Buffer(x.nbytes, is_movable=True) for x in op.first[:kept]]
    symbols = sizes.symbols_in(x.nbytes for x in op.rows)
    is_known = is_counted and all(symbol.region != op.body for symbol in symbols)
    stacks = [Buffer(x.nbytes * op.limit * is_known, is_movable=True) for x in op.rows]
    for x, buffer in zip(op.first, states):
        _copy(context, x, _dense(x, buffer))
    flag = None if is_counted else _dense(op.first[-1], states[-1])
    shown = _dense(op.first[0], states[0]) if states else View.dense(I64, (0,))
    entry.close_layer([op], op, "loop", shown)
    for buffer in *states, *stacks:  # so that each exists, even if it is empty and nothing runs
        entry.add(Grow(buffer, buffer.nbytes))

    with context.loop(op.symbol, op.limit, flag):
        views.update(
            (x, _dense(x, states[x.state]))
            for x in graph.regions[op.body]
            if isinstance(x, top.Carried)
        )
        lower_body()
        for row, stack in zip(op.rows, stacks):
            if not is_known:
                entry.add(Grow(stack, row.nbytes * (counter + 1)))
            _copy(context, row, replace(_dense(row, stack), offset=counter * row.size))
        moves = _next_states(context, op, states)
        entry.close_layer([op], op, "loop", View.dense(I64, (0,)))
        for move in moves:
            entry.add(move)

    buffers = [*states, *[Buffer(0)] * is_counted, *stacks]
    for result in graph.regions[op.region]:
        if isinstance(result, top.While) and result.call == op.call:
            if result.result < len(buffers):
                views[result] = _dense(result, buffers[result.result])
            else:
                views[result] = View.dense(I64, ())
                context.run(context.arange(counter, views[result].broadcast((1,))), result)


def _next_states(context: Context, op: top.While, states: Sequence[Buffer]) -> list[Move]:
    """Put each next state into a buffer of its own, which can then take the old one's place."""
    moves: list[Move] = []
    for number, (x, state) in enumerate(zip(op.following, states)):
        if isinstance(x, top.Carried) and (x.body, x.state) == (op.body, number):
            continue
        buffer = context.view(x).buffer if x.size else None
        is_computed = x.region == op.body and isinstance(x, top.Elementwise | top.Concat)
        if not (
            is_computed
            and isinstance(buffer, Buffer)
            and (context.view(x), x.nbytes) == (_dense(x, buffer), buffer.nbytes)
            and all(move.source is not buffer for move in moves)
        ):
            _copy(context, x, _dense(x, buffer := Buffer(x.nbytes)))
        buffer.is_movable = True
        moves.append(Move(buffer, state))
    return moves
