"""This module finds a graph's states: the inputs that its outputs only append rows to."""

from tensormill.ir import sizes, top
from tensormill.ir.graph import Graph


def states_of(graph: Graph) -> dict[int, int]:
    """Return by an output's number that of its input. A session keeps the two in one buffer.

    All of them have one open length and grow alike, so that one number describes a session.
    """
    found: dict[int, int] = {}
    lengths = set()
    for number, out in enumerate(graph.outputs.values()):
        if not (isinstance(out, top.Concat) and isinstance(x := out.x, top.Input) and not out.axis):
            continue
        is_alone = graph.uses[x] == 1 and [*graph.outputs.values()].count(out) == 1
        has_rows = sizes.is_open(x.shape[0]) and not sizes.is_open(*x.shape[1:])
        is_known = set(sizes.symbols_in(out.shape)) <= set(graph.axes) and sizes.typical(out.size)
        if is_alone and has_rows and is_known:
            found[number] = graph.inputs.index(x)
            lengths.add((x.shape[0], out.shape[0]))
    return found if len(lengths) == 1 else {}
