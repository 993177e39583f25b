"""This module turns loops and branches into straight-line code, at the typical sizes.

Where the data decides whether a body runs, it is computed regardless and its results are selected.
It is kept from failing the run where it would not have run.
"""

from collections import ChainMap
from collections.abc import Hashable, MutableMapping, Sequence
from dataclasses import dataclass, replace

from tensormill.common import limits
from tensormill.errors import InputError, UnsupportedError
from tensormill.ir import sizes, top
from tensormill.ir.binding import resized, resized_input, resizer
from tensormill.ir.contents import Contents
from tensormill.ir.graph import Graph, label, post_order
from tensormill.ir.sizes import Atom
from tensormill.ir.value import EvaluationError, InvalidOp, Value
from tensormill.tensors import BOOL, I64, Ints
from tensormill_optimizer.specializing.padding import fitted

# How long to wait for a loop whose limit is too large to be sure to stop by its condition.
_OPEN_ITERATIONS = 1000


@dataclass(frozen=True)
class _Scope:
    new: ChainMap[Value, Value]
    sizes: ChainMap[Atom, int]
    # Where the data decides whether these ops run: a scalar that says if they do.
    active: Value | None = None


class Unrolling:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._contents, self._ops = graph, Contents(), 0
        # For each op that can fail and may not run: a scalar that says if it does.
        self.conditions: dict[Value, Value] = {}

    def run(self) -> Graph:
        graph = self._graph
        typical: dict[Atom, int] = {symbol: symbol.typical for symbol in graph.axes}
        inputs = [resized_input(x, typical) for x in graph.inputs]
        scope = _Scope(ChainMap(dict(zip(graph.inputs, inputs))), ChainMap(typical))
        try:
            self._region((), scope)
        except InvalidOp as error:
            raise InputError(str(error), "check the input shapes") from None
        outputs = {name: scope.new[value] for name, value in graph.outputs.items()}
        return Graph(inputs, outputs, self._contents.measures)

    def _region(self, body: Ints, scope: _Scope) -> None:
        calls: MutableMapping[Hashable, list[Value]] = {}
        for op in self._graph.regions[body]:
            if op in scope.new:
                continue
            if isinstance(op, top.While):
                calls[op.call] = calls.get(op.call) or self._loop(op, scope)
                made = fitted(calls[op.call][op.result], (*map(resizer(scope.sizes), op.shape),))
            else:
                try:
                    made = self._op(op, [scope.new[x] for x in op.operands], scope)
                except (InvalidOp, EvaluationError) as error:
                    raise InvalidOp(f"layer {op.layer!r}: {error}") from None
            label(made, op.source or op.inexact_source)
            scope.new[op], self._ops = made, self._ops + 1

    def _op(self, op: Value, operands: list[Value], scope: _Scope) -> Value:
        if isinstance(op, top.Measure):
            found = self._contents.of(operands[0]).item()
            most = sizes.bounds(resizer(scope.sizes)(op.most))[1]
            scope.sizes[op.symbol] = sizes.clipped(found, op.symbol.low, min(op.symbol.high, most))
        if isinstance(op, top.Measure | top.Enter):
            return operands[0]
        if isinstance(op, top.Arange):
            op = top.Arange(op.start, op.count)
        if active := scope.active:
            if isinstance(op, top.WrapIndex | top.Gather | top.Scatter | top.Guard):
                at = isinstance(op, top.Gather | top.Scatter)
                operands[at] = top.where(active, operands[at], 0)
            elif isinstance(op, top.Div | top.Rem) and op.dtype.kind != "f":
                divisor = self._contents.constant(operands[1])
                if divisor is None or not divisor.all():
                    operands[1] = top.where(active, operands[1], 1)
        made = resized(op, operands, scope.sizes)
        if active:
            fresh = post_order([made], operands.__contains__)
            self.conditions.update((x, active) for x in fresh if _can_fail(x))
        return made

    def _loop(self, op: top.While, outer: _Scope) -> list[Value]:
        """Return all of a loop's results, each at least as large as it is to be."""
        limit, ops = resizer(outer.sizes)(op.limit), self._graph.regions[op.body]
        most = sizes.bounds(limit)[1]
        carried = final = [outer.new[x] for x in op.first]
        active, trips = top.constant(True, BOOL), top.constant(0, I64)
        collected: list[list[Value]] = []
        for number in range(most):
            active = active & carried[-1] & (top.of_sizes([limit], ()) > number)
            if (surely := self._contents.constant(active)) is not None:
                if not surely:
                    break
                active = top.constant(True, BOOL)
            is_endless = number == _OPEN_ITERATIONS and most * (len(ops) + 1) > limits.MAX_OPS
            if is_endless or self._ops > limits.MAX_OPS:
                raise UnsupportedError(
                    f"layer {op.layer!r}: this target unrolls loops, and this one has no bound or"
                    f" comes to over the limit of {limits.MAX_OPS:,} ops",
                    "give it a small constant trip count, limit that with Min, or compile for cpu",
                )
            # The states go on as if every iteration ran, so that a counter among them is constant.
            states: dict[Value, Value] = {
                x: carried[x.state] for x in ops if isinstance(x, top.Carried)
            }
            runs = active & outer.active if outer.active else active
            scope = _Scope(outer.new.new_child(states), outer.sizes.new_child({op.symbol: number}))
            try:
                self._region(op.body, replace(scope, active=outer.active if surely else runs))
            except InvalidOp:  # as when the counter runs past a table that the data ends
                if surely:
                    raise
                trips, *final = (top.checked(x, ~runs) for x in (trips, *final))
                break
            carried = [scope.new[x] for x in op.following]
            final = carried if surely else [_either(active, *pair) for pair in zip(carried, final)]
            trips = top.constant(number + 1, I64) if surely else trips + top.cast(active, I64)
            collected.append([scope.new[x] for x in op.rows])
        stacks = [
            top.stack(_alike([rows[n] for rows in collected]), 0)
            if collected
            else top.full([0] * (1 + x.rank), 0, x.dtype)
            for n, x in enumerate(op.rows)
        ]
        return [*final, *stacks, trips]


def _can_fail(op: Value) -> bool:
    return bool(op.checks) or isinstance(op, top.WrapIndex | top.Gather | top.Scatter)


def _alike(parts: Sequence[Value]) -> list[Value]:
    """Return the tensors padded to one shape."""
    if len({x.shape for x in parts}) == 1:
        return list(parts)
    axes = zip(*(x.shape for x in parts))
    shape = tuple(max(sizes.bounds(size)[1] for size in axis) for axis in axes)
    return [fitted(x, shape) for x in parts]


def _either(condition: Value, yes: Value, no: Value) -> Value:
    return yes if yes is no else top.Select(condition, *_alike([yes, no]))
