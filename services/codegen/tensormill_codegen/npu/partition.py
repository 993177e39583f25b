"""This module splits a graph into parts that take turns on the accelerator and on the CPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensormill.ir import top, work
from tensormill.ir.decompose import decomposed, one_step
from tensormill.ir.graph import Graph, post_order, rebuilt
from tensormill.ir.value import Value
from tensormill.tile.op import Kernel
from tensormill.v1.npu_pb2 import Fallback
from tensormill_codegen.layer_names import selector
from tensormill_codegen.npu.half_precision import operands_read, own_widenings

# Why the accelerator cannot run an op, if it cannot.
Obstacle = Callable[[Value], str | None]
AS_ASKED = "--on-cpu names it"
CONVERTS = "it converts an input or an output of the model"
_TOO_LITTLE = "it has no product beside it, so it is not worth the transfers"
_WEAK = {_TOO_LITTLE: 1, CONVERTS: 2}


@dataclass(frozen=True)
class Part:
    graph: Graph
    on_cpu: bool
    # The numbers of the tensors that it takes.
    inputs: list[int]


@dataclass(frozen=True)
class Split:
    """A split holds a graph's parts.

    The graph's inputs are the first tensors, and each part's outputs follow them.
    """

    parts: list[Part]
    results: list[int]
    fallbacks: list[Fallback]


def split(graph: Graph, obstacle: Obstacle, on_cpu: Sequence[str]) -> Split:
    computed = [op for op in graph.values if op.operands and not op.is_constant]
    selectors = [selector(pattern, computed) for pattern in on_cpu]

    def reason(op: Value) -> str | None:
        if any(selects(op) for selects in selectors):
            return AS_ASKED
        return obstacle(op) if op.size and all(x.size for x in op.operands) else "it is empty"

    def simplified(old: Value, operands: list[Value]) -> Value:
        op = rebuilt(old, operands)
        is_wanted = op.operands and not op.is_constant and reason(op) not in (None, AS_ASKED)
        return (is_wanted and decomposed(op, lambda part: not reason(part))) or op

    graph, widenings = own_widenings(graph.map(simplified))
    ops = [x for x in graph.values if x.operands and not x.is_constant and x not in widenings]
    reasons = {op: _at_root(op, found, reason) for op in ops if (found := reason(op))}
    reasons |= {op: CONVERTS for op in _conversions(graph) if reasons.get(op, AS_ASKED) != AS_ASKED}
    if reasons:
        reasons |= dict.fromkeys(_islands([op for op in ops if op not in reasons]), _TOO_LITTLE)

    # The CPU has the even turns. Each op takes the first turn that it can.
    turns = {x: 0 for x in graph.outputs.values() if x.is_constant}
    for op in ops:
        after = max(turns.get(x, 0) for x in operands_read(op))
        turns[op] = after + (after % 2 == (op in reasons))
    return Split(*_cut(graph, turns), _fallbacks(ops, reasons))


def _at_root(op: Value, cause: str, obstacle: Obstacle) -> str:
    """Return why an op falls back: for one with simpler parts, what stops the first of those."""
    simpler = None if cause == AS_ASKED else one_step(op)
    for part in post_order([simpler] if simpler else [], skip=op.operands.__contains__):
        found = not part.is_constant and obstacle(part)
        if found and not decomposed(part, lambda candidate: not obstacle(candidate)):
            return _at_root(part, found, obstacle)
    return cause


def _conversions(graph: Graph) -> set[Value]:
    """Return the ops that quantize the model's inputs, and that scale its outputs."""
    if not any(map(top.is_levels, graph.values)):
        return set()
    kinds = top.Quantize | top.Guard | top.Cast | top.Mul | top.Add | top.ViewOp
    sources = {x: [n for n in x.operands if not n.is_constant] for x in graph.values}
    plain = [x for x in graph.values if isinstance(x, kinds) and len(sources[x]) == 1]
    entering, leaving = set[Value](graph.inputs), set[Value]()
    for x in plain:
        entering |= {x} if sources[x][0] in entering else set()
    for x in reversed(plain):
        leaving |= {x} if leaving.issuperset(graph.readers[x]) else set()
    return entering | leaving


def _fallbacks(ops: list[Value], reasons: dict[Value, str]) -> list[Fallback]:
    """Return a fallback for each layer, with the reason that says most."""
    by_layer: dict[str, list[Value]] = {}
    for op in ops:
        by_layer.setdefault(op.layer, []).append(op)
    found = []
    for name, own in by_layer.items():
        if left := [op for op in own if op in reasons]:
            main = max(left, key=lambda op: (work.macs(op), -_WEAK.get(reasons[op], 0)))
            macs, reason = sum(map(work.macs, left)), reasons[main]
            if macs < sum(map(work.macs, own)):
                reason = f"{reason}, but its product stays on the chip"
            kind = main.source.op if main.source else main.op
            found.append(Fallback(name=name, op=kind, reason=reason, macs=macs))
    return found


def _islands(ops: list[Value]) -> list[Value]:
    """Return the ops that no path through the others joins to a product, or to a user's kernel."""
    neighbours: dict[Value, list[Value]] = {op: [] for op in ops}
    for op in ops:
        for x in filter(neighbours.__contains__, operands_read(op)):
            neighbours[op].append(x)
            neighbours[x].append(op)
    pending = [op for op in ops if work.macs(op) or isinstance(op, Kernel)]
    while pending:
        pending += neighbours.pop(pending.pop(), ())
    return list(neighbours)


def _cut(graph: Graph, turns: dict[Value, int]) -> tuple[list[Part], list[int]]:
    leaving = set(graph.outputs.values())
    for op, turn in turns.items():
        leaving.update(x for x in operands_read(op) if turns.get(x) != turn and not x.is_constant)
    by_turn: dict[int, list[Value]] = {}
    for op in filter(leaving.__contains__, turns):
        by_turn.setdefault(turns[op], []).append(op)
    numbers: dict[Value, int] = {x: number for number, x in enumerate(graph.inputs)}
    names = {x.tensor for x in graph.values}

    def name_of(value: Value) -> str:
        """Return a unique name.

        Only the source model's own tensor keeps the one it is compared by.
        """
        name = value.tensor
        while name in names and not (value.source and value.source.exact and name not in used):
            name += "'"
        used.add(name)
        names.add(name)
        return name

    parts = []
    for turn, results in sorted(by_turn.items()):
        used: set[str] = set()
        inside = post_order(results, skip=lambda x: x in numbers and not x.is_constant)
        new: dict[Value, Value] = {}
        for x in (x for op in inside for x in op.operands if x in numbers and not x.is_constant):
            if x not in new:
                new[x] = top.Input(f"input{len(new)}", x.type)
                new[x].source = x.source
        inputs = [x for x in new.values() if isinstance(x, top.Input)]
        taken = [numbers[x] for x in new]
        for op in inside:
            new[op] = rebuilt(op, [new[x] for x in op.operands])
        parts.append(
            Part(Graph(inputs, {name_of(x): new[x] for x in results}), not turn % 2, taken)
        )
        numbers.update({x: number for number, x in enumerate(results, len(numbers))})
    return parts, [numbers[x] for x in graph.outputs.values()]
