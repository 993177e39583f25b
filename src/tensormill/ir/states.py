"""This module finds a graph's states: the inputs that an output gives back with more rows."""

import re
from typing import NamedTuple

from tensormill.ir import sizes, top
from tensormill.ir.binding import output_infos
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.runtime.decoders import Decoder, Pair


class State(NamedTuple):
    input: int
    # The axis that counts the rows.
    axis: int
    # If the output is the input's first rows and then new ones: how many those first rows are.
    # A session then keeps the two in one buffer.
    kept: int | None


def states_of(graph: Graph) -> dict[int, State]:
    """Return the states by their outputs' numbers.

    Where the structure does not show a pair, as when a branch computes the output, the names do.
    """
    found: dict[int, State] = {}
    numbers = {_stem(x.name, "past"): number for number, x in enumerate(graph.inputs)}
    numbers.pop(None, None)
    for number, (name, out) in enumerate(graph.outputs.items()):
        state = _appended(graph, out) or _named(graph, numbers.get(_stem(name, "present")), out)
        if state and all(state.input != other.input for other in found.values()):
            found[number] = state
    return found


def decoder_of(graph: Graph) -> Decoder:
    names = [*graph.outputs]
    pairs = {
        graph.inputs[state.input].name: Pair(names[number], state.axis)
        for number, state in states_of(graph).items()
    }
    return Decoder(graph.input_infos, output_infos(graph), pairs)


def following_first(graph: Graph) -> set[int]:
    """Return the outputs of the states that grow with the first, and not with an input of theirs.

    A decoder's own keys do, and those that it has of its encoder do not.
    """
    outputs = [*graph.outputs.values()]
    growths = {
        n: {*sizes.symbols_in([outputs[n].shape[x.axis] - graph.inputs[x.input].shape[x.axis]])}
        for n, x in states_of(graph).items()
    }
    first = next(iter(growths.values()), set())
    return {
        number
        for number, own in growths.items()
        if not (own and own.isdisjoint(first) and own | first <= set(graph.axes))
    }


def _appended(graph: Graph, out: Value) -> State | None:
    if not isinstance(out, top.Concat) or [*graph.outputs.values()].count(out) > 1:
        return None
    x, axis = out.x, out.axis
    if isinstance(x, top.Slice) and (x.axis, x.start, x.step) == (axis, 0, 1):
        x = x.x
    if not (isinstance(x, top.Input) and sizes.is_open(rows := x.shape[axis])):
        return None
    is_known = set(sizes.symbols_in(out.shape)) <= set(graph.axes)
    if not (is_known and sizes.surely(out.shape[axis] >= rows)) or x in graph.outputs.values():
        return None
    return State(graph.inputs.index(x), axis, out.x.shape[axis])


def _stem(name: str, tense: str) -> str | None:
    """Return what `past_key_values.0.key` and `present.0.key` have in common."""
    match = re.fullmatch(rf"{tense}(?:_key_values)?(.*)", name)
    return match[1] if match else None


def _named(graph: Graph, number: int | None, out: Value) -> State | None:
    if number is None or ((x := graph.inputs[number]).dtype, x.rank) != (out.dtype, out.rank):
        return None
    axes = [axis for axis, size in enumerate(x.shape) if sizes.is_open(size)]
    return State(number, axes[-1], None) if axes and out is not x else None
