"""This module lays a state out so that its input and its output can be one buffer."""

from tensormill.ir import sizes, top
from tensormill.ir.graph import Graph
from tensormill.ir.states import states_of
from tensormill.tensors import ceil_div
from tensormill_codegen.program import Check, Entry, InPlace
from tensormill_codegen.views import View

# The runtime makes it 1 where a session holds the states.
IN_SESSION = sizes.Symbol("in_session", 0, 1, 0)
# A session makes room for so many rows at a time. Each time it has to move the ones that it has.
_ROWS = 256


def in_place(graph: Graph, entry: Entry) -> dict[int, InPlace]:
    """Return the states that stay in place, by their outputs' numbers."""
    found, outputs, on = {}, [*graph.outputs.values()], IN_SESSION.size
    for number, (source, axis, kept) in states_of(graph).items():
        if kept is None:
            continue
        x, out = graph.inputs[source], outputs[number]
        rows, total = x.shape[axis], out.shape[axis]
        room = ceil_div(total, _ROWS) * _ROWS
        # As atoms, so that the formulas which use them stay short.
        old, pitch = (sizes.as_atom(sizes.larger(n, on * room)) for n in (rows, total))
        before, after = (
            View.dense(x.dtype, top.replaced(x.shape, axis, n), buffer=buffer).narrow(axis, 0, used)
            for n, used, buffer in (
                (old, rows, entry.inputs[source]),
                (pitch, total, entry.outputs[number]),
            )
        )
        check = Check(on * (kept - rows), "a session's new rows must go after all its old ones")
        found[number] = InPlace(x, out, pitch, before, after, None if kept == rows else check)
    return found
