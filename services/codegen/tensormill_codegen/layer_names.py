"""This module finds the ops that a user means by a name, a pattern or an operator."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from tensormill.errors import InputError
from tensormill.ir.graph import Graph
from tensormill.ir.value import TRANSPOSED, Value


def names_of(value: Value) -> set[str]:
    """Return the names of an op's tensor, its node and its layer."""
    return {value.tensor, value.layer, value.source.node} - {""} if value.source else set()


def selector(pattern: str, ops: Iterable[Value]) -> Callable[[Value], bool]:
    """Return a test for the ops that a user's name, pattern or operator means, among these.

    It is one of nodes and layers only if it means no tensor.
    """

    def fits(name: str) -> bool:
        return name == pattern or fnmatchcase(name, pattern.replace("[", "[[]"))

    def by_tensor(op: Value) -> bool:
        names = op.inexact_source.op, op.tensor.removesuffix(".int8").removesuffix(TRANSPOSED)
        return bool(op.source) and (pattern in names or fits(op.tensor))

    return by_tensor if any(map(by_tensor, ops)) else lambda op: any(map(fits, names_of(op)))


def check_patterns(graphs: Sequence[Graph], patterns: Iterable[str]) -> None:
    ops = [x for graph in graphs for x in graph.values if x.operands and not x.is_constant]
    for pattern in patterns:
        if not any(map(selector(pattern, ops), ops)):
            known = {name for op in ops if op.source for name in (*names_of(op), op.source.op)}
            raise no_such_layer("--on-cpu", pattern, known)


def no_such_layer(flag: str, name: str, known: Iterable[str]) -> InputError:
    every = sorted(known)
    near = [x for x in every if x.startswith(name)] or difflib.get_close_matches(
        name, every, 1, 0.8
    )
    return InputError(
        f"{flag} names {name[:200]!r}, which is no layer there",
        f"did you mean {near[0]!r}?"
        if near
        else "a node that was folded into a neighbour, as a Relu is in int8, cannot be named:"
        " give the name of its layer, as the report has it",
    )
