"""This module converts `If`, `Loop` and `Scan`, as straight-line code.

Loops are unrolled. Where the data decides, both ways are computed and one is selected, and the
way that is not taken is kept from failing the run.

So `top` has no regions, and no pass or target knows of control flow. The price is code for each
iteration, and time for both branches.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import onnx

from tensormill.common import limits
from tensormill.errors import InputError, UnsupportedError
from tensormill.ir import top
from tensormill.ir.value import Value, require
from tensormill.tensors import BOOL, I64
from tensormill_frontend.bounded import (
    Bounded,
    bounded,
    checked,
    either,
    padded,
    refusal,
    with_values,
)
from tensormill_frontend.node import Node, axis_of, unless
from tensormill_frontend.reading import dtype_of

# How long to wait for a loop whose trip count is too large to be sure to stop by its condition.
_OPEN_ITERATIONS = 1000
_NO_COUNT = 2**31 - 1


class Body(Protocol):
    def __call__(self, inputs: Sequence[Any], active: Value | None = None) -> list[Any]:
        """Return the subgraph's outputs. They count only where the scalar `active` holds."""


# Makes a subgraph ready to be called.
Enter = Callable[[onnx.GraphProto], Body]


def too_long() -> UnsupportedError:
    return UnsupportedError(
        f"it has no bound on its rounds, or unrolls to over the limit of {limits.MAX_NODES:,}"
        " nodes. Give it a smaller constant trip count, or limit that with Min"
    )


def _scalar(x: Any, role: str) -> Value:
    if isinstance(x, Bounded):
        raise refusal(f"a {role} that is")
    require(x.size == 1, f"its {role} is not a single value")
    return top.reshape(x, ())


def _settled(node: Node, condition: Value) -> bool | None:
    """Return the condition's value, or None if the data decides it."""
    content = node.facts.content(condition)
    return None if content is None else bool(content)


def _either(condition: Value, yes: Any, no: Any) -> Any:
    if isinstance(yes, Value | Bounded) and isinstance(no, Value | Bounded):
        return either(condition, yes, no)
    if isinstance(yes, list) and isinstance(no, list) and len(yes) == len(no):
        return [_either(condition, *pair) for pair in zip(yes, no)]
    unless(yes is no, "a sequence or an optional whose length depends on the input data")
    return yes


def branch(node: Node, enter: Enter, condition: Value) -> list[Any]:
    graphs = node["else_branch"], node["then_branch"]
    for graph in graphs:
        require(len(graph.output) == len(node.proto.output), "a branch has other outputs")
    condition = _scalar(condition, "condition")
    if (taken := _settled(node, condition)) is not None:
        return enter(graphs[taken])([])
    found, faults = {}, []
    try:
        for way, active in (False, ~condition), (True, condition):
            try:
                found[way] = enter(graphs[way])([], active)
            except InputError as fault:
                faults.append(fault)
    finally:  # so that the unsupported nodes of both are listed
        if not (found or faults):
            enter(graphs[True])([], condition)
    if fatal := [x for x in faults if not found or isinstance(x, UnsupportedError)]:
        raise fatal[0]
    if faults:
        ((way, results),) = found.items()
        return _only_if(condition if way else ~condition, results)
    return [_either(condition, *pair) for pair in zip(found[True], found[False])]


def _only_if(holds: Value, results: list[Any]) -> list[Any]:
    """Make the results fail the run unless `holds`: the other way is not valid for these shapes."""
    changed: list[Any] = with_values(results, lambda value: checked(value, holds))
    return changed


def _stacked(parts: Sequence[Any], info: onnx.ValueInfoProto, axis: int = 0) -> Value:
    """Stack a loop's results. With none, only the body's declaration can give the type."""
    if any(isinstance(part, Bounded) for part in parts):
        raise refusal("collecting")
    if parts:
        return top.stack(parts, axis_of(axis, parts[0].rank + 1))
    declared = info.type.tensor_type
    known = declared.HasField("shape") and all(d.HasField("dim_value") for d in declared.shape.dim)
    unless(known and declared.elem_type, f"no rounds at all, with no shape for {info.name!r},")
    shape = [dim.dim_value for dim in declared.shape.dim]
    shape.insert(axis_of(axis, len(shape) + 1), 0)
    return top.full(shape, 0, dtype_of(declared.elem_type))


def loop(
    node: Node, enter: Enter, count: Value | None = None, going: Value | None = None, *state: Any
) -> list[Any]:
    graph = node["body"]
    fits = len(graph.input) == 2 + len(state) and len(graph.output) > len(state)
    require(fits and len(node.proto.output) < len(graph.output), "its body does not fit it")
    body, carried, final = enter(graph), list(state), list(state)
    count = count and _scalar(count, "trip count")
    most = node.facts.most(count) if count else _NO_COUNT
    going = _scalar(going, "condition") if going else top.constant(True, BOOL)
    active, iterations, collected = top.constant(True, BOOL), top.constant(0, I64), []
    for number in range(min(most, _NO_COUNT)):
        active = active & going & (count > number) if count else active & going
        if (surely := _settled(node, active)) is False:
            break
        if number == _OPEN_ITERATIONS and most * (len(graph.node) + 1) > limits.MAX_NODES:
            raise too_long()
        if surely:
            active = top.constant(True, BOOL)
        # The state goes on as if every iteration ran, so that a counter in it stays constant.
        inputs = [top.constant(number, I64), top.constant(True, BOOL), *carried]
        try:
            going, *results = body(inputs, None if surely else active)
        except InputError as fault:  # as when the counter runs past a table that the data ends
            if surely or not number or isinstance(fault, UnsupportedError):
                raise
            iterations, *final = _only_if(~active, [iterations, *final])
            break
        going, carried = _scalar(going, "condition"), results[: len(state)]
        final = carried if surely else [_either(active, *pair) for pair in zip(carried, final)]
        iterations = top.constant(number + 1, I64) if surely else iterations + top.cast(active, I64)
        collected.append(results[len(state) :])
    infos = graph.output[1 + len(state) :]
    wanted = [index for index in range(len(infos)) if node.wants(len(state) + index)]
    stacks: dict[int, Any] = {
        i: _stacked([outputs[i] for outputs in collected], infos[i]) for i in wanted
    }
    if not iterations.is_constant:
        stacks = {index: bounded(stack, 0, iterations) for index, stack in stacks.items()}
    return [*final, *map(stacks.get, range(len(infos)))]


def scan(node: Node, enter: Enter, *operands: Any) -> list[Any]:
    unless(node.opset >= 9, "the Scan of opset 8")
    if any(isinstance(x, Bounded) for x in operands):
        raise refusal()
    graph, count = node["body"], node["num_scan_inputs"]
    kept = len(operands) - count
    fits = count > 0 and 0 <= kept <= len(graph.output) and len(graph.input) == len(operands)
    require(fits and len(node.proto.output) == len(graph.output), "its body does not fit it")

    def setting(name: str, size: int) -> Sequence[int]:
        values: Sequence[int] = node[name] or (0,) * size
        require(len(values) == size, f"{name} does not have {size} values")
        return values

    axes, backwards = setting("scan_input_axes", count), setting("scan_input_directions", count)
    sequences = [
        top.move_axis(padded(x), axis_of(axis, x.rank), 0) for x, axis in zip(operands[kept:], axes)
    ]
    steps = sequences[0].shape[0]
    require(all(x.shape[0] == steps for x in sequences), "its sequences differ in length")
    if steps * (len(graph.node) + 1) > limits.MAX_NODES:
        raise too_long()
    body, state, collected = enter(graph), list(operands[:kept]), []
    for step in range(steps):
        times = (steps - 1 - step if reverse else step for reverse in backwards)
        results = body([*state, *(top.pick(x, 0, time) for x, time in zip(sequences, times))])
        state = results[:kept]
        collected.append(results[kept:])
    infos = graph.output[kept:]
    ways = zip(
        setting("scan_output_axes", len(infos)), setting("scan_output_directions", len(infos))
    )
    return state + [
        _stacked(
            [outputs[index] for outputs in collected][:: -1 if reverse else 1],
            infos[index],
            axis,
        )
        for index, (axis, reverse) in enumerate(ways)
    ]


CONVERTERS: dict[str, Callable[..., list[Any]]] = {"If": branch, "Loop": loop, "Scan": scan}
