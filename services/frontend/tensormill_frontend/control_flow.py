"""This module converts the operators that have subgraphs, mostly to loops and branches.

A model that is refused so is imported again, with its loops unrolled where their iterations are
known. Their counters and their results' shapes are then constants, which some nodes need.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol

import onnx

from tensormill.common import limits
from tensormill.errors import InputError, UnsupportedError
from tensormill.ir import sizes, top
from tensormill.ir.looping import Body, Iteration, is_inside
from tensormill.ir.value import Value, require
from tensormill.tensors import BOOL, I64
from tensormill_frontend.node import Node
from tensormill_frontend.operators.sequences import GROWING, Joined, Stacked
from tensormill_frontend.refusing import axis_of, unless

_TRUE = top.constant(True, BOOL)
# How long to wait for an unrolled loop with no bound to stop by its condition.
_OPEN_ITERATIONS = 1000


class Subgraphs(Protocol):
    unrolls: bool

    def convert(
        self, graph: onnx.GraphProto, inputs: Sequence[Any], body: Body | None = None
    ) -> list[Any]:
        """Return a subgraph's outputs. Its nodes go into the body, or else beside its own node."""

    def attempt(self) -> AbstractContextManager[None]:
        """Raise `UnsupportedError` if the block refuses a node, and then forget that it did."""


def _scalar(x: Any, role: str) -> Value:
    require(sizes.same(x.size, 1), f"its {role} is not a single value")
    return top.reshape(x, ())


def _settled(node: Node, condition: Value) -> bool | None:
    """Return the condition's value, or None if it differs between runs."""
    content = node.contents.constant(condition)
    return None if content is None else bool(content)


def branch(node: Node, subgraphs: Subgraphs, condition: Value) -> list[Any]:
    graphs = {False: node["else_branch"], True: node["then_branch"]}
    for graph in graphs.values():
        require(len(graph.output) == len(node.proto.output), "a branch has other outputs")
    condition = _scalar(condition, "condition")
    if (taken := _settled(node, condition)) is not None:
        return subgraphs.convert(graphs[taken], [])
    bodies, found, faults = {way: node.loops.body(node.region) for way in graphs}, {}, []
    try:
        for way, graph in graphs.items():
            try:
                found[way] = subgraphs.convert(graph, [], bodies[way])
            except InputError as fault:
                faults.append(fault)
    finally:  # so that the unsupported nodes of both are listed
        if not (found or faults):
            subgraphs.convert(graphs[True], [], bodies[True])
    if fatal := [x for x in faults if not found or isinstance(x, UnsupportedError)]:
        raise fatal[0]
    if faults:  # the other way is not valid for these shapes, and fails the run if it is taken
        (way,) = found
        holds = condition if way else ~condition
        return [top.checked(x, holds) for x in subgraphs.convert(graphs[way], [])]
    return _either(node, condition, bodies, found)


def _either(
    node: Node, condition: Value, bodies: dict[bool, Body], found: dict[bool, list[Any]]
) -> list[Any]:
    yes, no = ([*_tensors(found[way])] for way in (True, False))
    is_alike = _layout(found[True]) == _layout(found[False])
    unless(is_alike, "a sequence or an optional whose length depends on the input data")
    chosen = iter(node.loops.branch(condition, (bodies[True], yes), (bodies[False], no)))
    return [_filled(result, chosen) for result in found[True]]


def _layout(x: Any) -> object:
    unless(isinstance(x, Value | list | None), "a sequence whose length depends on the input data")
    return [*map(_layout, x)] if isinstance(x, list) else x is None


def _tensors(x: Any) -> list[Value]:
    return [v for item in x for v in _tensors(item)] if isinstance(x, list) else [x] * bool(x)


def _filled(like: Any, values: Any) -> Any:
    return [_filled(x, values) for x in like] if isinstance(like, list) else like and next(values)


def loop(
    node: Node,
    subgraphs: Subgraphs,
    count: Value | None = None,
    going: Value | None = None,
    *state: Any,
) -> list[Any]:
    graph = node["body"]
    fits = len(graph.input) == 2 + len(state) and len(graph.output) > len(state)
    require(fits and len(node.proto.output) < len(graph.output), "its body does not fit it")
    limit = node.integer(count, "trip count") if count else sizes.LARGEST
    going = _scalar(going, "condition") if going else _TRUE
    if subgraphs.unrolls and not sizes.is_open(limit):
        with suppress(UnsupportedError), subgraphs.attempt():
            return _unrolled(node, subgraphs, limit, going, list(state))
    return _rolled(node, subgraphs, limit, going, state)


def _rolled(
    node: Node, subgraphs: Subgraphs, limit: int, going: Value, state: Sequence[Any]
) -> list[Any]:
    """Convert a loop. A sequence among its states may only grow, by one tensor an iteration."""
    unless(None not in state, "an empty optional as a loop's state")
    grows, first = [isinstance(x, list) for x in state], [x for x in state if isinstance(x, Value)]
    # For each sequence whose items may differ in size on one axis: that axis, and no items. They
    # are joined in a further state.
    ragged: dict[int, tuple[int, Value]] = {}

    def iterate(body: Body, carried: list[Value]) -> Iteration:
        given = iter(carried)
        states = [[GROWING] if is_list else next(given) for is_list in grows]
        inputs = [top.of_sizes([body.counter], ()), _TRUE, *states]
        goes_on, *results = subgraphs.convert(node["body"], inputs, body)
        following, added = [], []
        for result, is_list in zip(results, grows):
            if is_list:
                is_longer = isinstance(result, list) and len(result) == 2 and result[0] is GROWING
                unless(is_longer, "a loop that does more to a sequence than append one tensor")
                added.append(result[1])
            else:
                following.append(result)
        rows = [*added, *results[len(state) :]]
        unless(all(isinstance(x, Value) for x in following + rows), "such a result of a loop")
        for (number, (axis, _)), joined in zip(ragged.items(), given):
            following.append(top.concat([joined, added[number]], axis))
            rows[number] = top.of_sizes([added[number].shape[axis]], ())
        for number, x in enumerate(added):
            if len(axes := [n for n in range(x.rank) if is_inside(x.shape[n], body.region)]) == 1:
                found[number] = axes[0], top.full(top.replaced(x.shape, axes[0], 0), 0, x.dtype)
            else:
                found.pop(number, None)
        return Iteration(following, rows, _scalar(goes_on, "condition"))

    found: dict[int, tuple[int, Value]] = {}
    last, stacks = node.loops.loop(node.region, limit, first, iterate, going)
    if ragged := dict(found):
        empty = (x for _, x in ragged.values())
        last, stacks = node.loops.loop(node.region, limit, [*first, *empty], iterate, going)
    appended: list[Stacked | Joined] = [*map(Stacked, stacks[: sum(grows)])]
    for (number, (axis, _)), joined in zip(ragged.items(), last[len(first) :]):
        appended[number] = Joined(joined, axis, stacks[number])
    finals = [[*x, appended.pop(0)] if isinstance(x, list) else last.pop(0) for x in state]
    return [*finals, *stacks[sum(grows) :]]


def _unrolled(
    node: Node, subgraphs: Subgraphs, limit: int, going: Value, state: list[Any]
) -> list[Any]:
    """Convert each iteration in turn. One that the data may leave out is a branch."""
    graph, collected = node["body"], []
    is_bounded = limit * (len(graph.node) + 1) <= limits.MAX_NODES
    collects = len(node.proto.output) > len(state)
    for number in range(limit):
        if (goes_on := _settled(node, going)) is False:
            break
        unless(is_bounded or number < _OPEN_ITERATIONS, "unrolling so long a loop")
        inputs = [top.constant(number, I64), _TRUE, *state]
        if goes_on:
            going, *results = subgraphs.convert(graph, inputs)
        else:
            unless(is_bounded and not collects, "unrolling a loop that the data stops")
            bodies = {way: node.loops.body(node.region) for way in (False, True)}
            ran, *after = subgraphs.convert(graph, inputs, bodies[True])[: 1 + len(state)]
            ways = {True: [_scalar(ran, "condition"), *after], False: [going, *state]}
            going, *results = _either(node, going, bodies, ways)
        going, state = _scalar(going, "condition"), results[: len(state)]
        collected.append(results[len(state) :])
    unless(collected or not collects, "collecting from no iterations")
    return [*state, *(top.stack(parts, 0) for parts in zip(*collected))]


def scan(node: Node, subgraphs: Subgraphs, *operands: Any) -> list[Any]:
    unless(node.opset >= 9, "the Scan of opset 8")
    graph, count = node["body"], node["num_scan_inputs"]
    kept = len(operands) - count
    fits = count > 0 and 0 <= kept <= len(graph.output) and len(graph.input) == len(operands)
    require(fits and len(node.proto.output) == len(graph.output), "its body does not fit it")

    def directions(side: str, size: int) -> list[tuple[int, int]]:
        axes, reverse = (node[f"scan_{side}_{x}"] or (0,) * size for x in ("axes", "directions"))
        require(len(axes) == len(reverse) == size, f"it needs {size} {side} axes and directions")
        return list(zip(axes, reverse))

    def turned(x: Value, source: int, destination: int, reverse: int) -> Value:
        source, destination = axis_of(source, x.rank), axis_of(destination, x.rank)
        return top.move_axis(top.flip(x, source) if reverse else x, source, destination)

    ways = zip(operands[kept:], directions("input", count))
    sequences = [turned(x, axis, 0, reverse) for x, (axis, reverse) in ways]
    sequences = [top.expect_axis(x, 0, sequences[0].shape[0]) for x in sequences]
    steps = sequences[0].shape[0]
    require(all(x.shape[0] == steps for x in sequences), "its sequences differ in length")

    def iterate(body: Body, states: list[Value]) -> Iteration:
        rows = (top.pick(x, 0, body.counter) for x in sequences)
        results = subgraphs.convert(graph, [*states, *rows], body)
        return Iteration(results[:kept], results[kept:])

    states, stacks = node.loops.loop(node.region, steps, operands[:kept], iterate)
    ways = zip(stacks, directions("output", len(stacks)))
    return [*states, *(turned(x, 0, axis, reverse) for x, (axis, reverse) in ways)]


def sequence_map(node: Node, subgraphs: Subgraphs, *operands: Any) -> list[Any]:
    graph, count = node["body"], len(operands[0])
    fits = len(graph.input) == len(operands) and len(graph.output) == len(node.proto.output)
    require(fits, "its body does not fit it")
    columns = [x if isinstance(x, list) else [x] * count for x in operands]
    is_listed = all(isinstance(x, Value) for column in columns for x in column)
    unless(is_listed, "mapping a sequence of open length")
    require(all(len(column) == count for column in columns), "its sequences differ in length")
    results = [subgraphs.convert(graph, items) for items in zip(*columns)]
    return [[row[n] for row in results] for n in range(len(graph.output))]


CONVERTERS: dict[str, Callable[..., list[Any]]] = {
    "If": branch,
    "Loop": loop,
    "Scan": scan,
    "SequenceMap": sequence_map,
}
