"""This module builds passes that are made of local rewrite rules.

Nodes are immutable, so a rewrite cannot corrupt another reader, and a mistake raises where MLIR's
bindings would abort. MLIR's own passes leave IRDL ops alone, so nothing is lost.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tensormill.ir import top
from tensormill.ir.graph import Graph, rebuilt
from tensormill.ir.value import Value

# A rule's new ops are seen by their readers at once, and by the rules in the next sweep.
_MAX_SWEEPS = 4


class Uses:
    """This counts how often values are read.

    Values never change, so a count bears on cost, not on results.
    """

    def __init__(self) -> None:
        self.counts: Counter[Value] = Counter()

    def sole(self, *values: Value) -> bool:
        return all(self.counts[value] <= 1 for value in values)


# Gives a value of the same type and meaning, or None to leave it.
Rule = Callable[[Value, Uses], Value | None]


@dataclass(frozen=True)
class Rules:
    rules: tuple[Rule, ...]

    def __call__(self, graph: Graph) -> Graph:
        for _ in range(_MAX_SWEEPS):
            before, graph = graph, self._sweep(graph)
            if graph.outputs == before.outputs:
                return before
        return graph

    def _sweep(self, graph: Graph) -> Graph:
        uses = Uses()

        def change(old: Value, operands: list[Value]) -> Value:
            value = rebuilt(old, operands)
            new = next(filter(None, (rule(value, uses) for rule in self.rules)), value)
            new = top.expect(new, old.shape)  # open sizes can be equal in more than one form
            assert new.type == old.type, f"a rule turned {old!r} into {new!r}"
            # A value that stands in for its reader loses that reader.
            uses.counts[new] += graph.uses[old] - (new in operands)
            return new

        return graph.map(change)


def rules(*members: Rule) -> Rules:
    return Rules(members)


def scalar(value: Value) -> Any:
    """Return the number that a constant holds everywhere, else None."""
    while isinstance(value, top.ViewOp):
        value = value.x
    if not isinstance(value, top.Constant) or not value.size:
        return None
    first = value.array.flat[0]
    return first.item() if first == value.array.flat[-1] and (value.array == first).all() else None


def both_ways(value: top.Binary) -> Iterator[tuple[Value, Value]]:
    """Yield the operands of a commutative op, in either order."""
    yield value.x, value.y
    yield value.y, value.x


def scaled(value: Value) -> tuple[Value, float] | None:
    """Return the `x` and `c` of a float `x * c` or `x / (1 / c)`."""
    if value.dtype.kind != "f":
        return None
    if isinstance(value, top.Div) and value.x.type == value.type and (c := scalar(value.y)):
        return value.x, 1 / c
    for x, factor in both_ways(value) if isinstance(value, top.Mul) else ():
        if x.type == value.type and (c := scalar(factor)):
            return x, c
    return None
