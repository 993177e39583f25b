"""This module learns from a graph's checks which sizes its open axes can have."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.binding import bind
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.ir.sizes import Atom, Condition, Symbol
from tensormill.ir.value import EvaluationError, InvalidOp, Value
from tensormill.ir.work import macs

_PASSES = 4
# How far to look for a size that the model accepts.
_REACH = 512
# A model whose data decides so much work, as a large voice's does, would take too long to compare
# on made-up inputs of the usual length.
_HEAVY_MACS, _SHORT = 5e10, 8
Sizes = dict[Symbol, int]


def _conditions(graph: Graph) -> list[Condition]:
    """Return what every run requires of the inputs' axes alone."""
    found = {check.condition: None for op in graph.regions[()] for check in op.checks}
    return [x for x in found if set(sizes.symbols_in([x.slack])) <= set(graph.axes)]


def refined(graph: Graph) -> Graph:
    """Merge the axes that must be equal, and narrow each to the range in which the model runs."""
    for step in _equalities, _ranges:
        with suppress(InvalidOp):  # in a branch, which then keeps its own checks
            for _ in range(_PASSES):
                if not (new := step(graph, _conditions(graph))):
                    break
                graph = bind(graph, new)
    return graph


def _equalities(graph: Graph, conditions: Sequence[Condition]) -> dict[Atom, int]:
    new: dict[Atom, int] = {}
    for pair in filter(None, (condition.equal for condition in conditions)):
        atoms = [x.atom for x in pair if isinstance(x, sizes.Size)]
        axes = sorted((x for x in atoms if isinstance(x, Symbol)), key=graph.axes.index)
        if len(axes) < len(atoms) or any(x in new for x in axes):
            continue
        if len(axes) == 1:
            new[axes[0]] = next(x for x in pair if not sizes.is_open(x))
        else:
            low, high = max(x.low for x in axes), min(x.high for x in axes)
            new.update(dict.fromkeys(axes, replace(axes[0], low=low, high=high).size))
    return new


def _ranges(graph: Graph, conditions: Sequence[Condition]) -> dict[Atom, int]:
    return {old: new.size for old, new in narrower_axes(graph.axes, conditions).items()}


def narrower_axes(axes: Sequence[Symbol], conditions: Sequence[Condition]) -> dict[Symbol, Symbol]:
    """Return the axes that have sizes at either end which surely fail, without those."""
    new = {}
    for axis in axes:
        own = [x.slack for x in conditions if sizes.symbols_in([x.slack]) == (axis,)]
        low, high = axis.bounds
        for step in (1 << bit for bit in reversed(range(high.bit_length())) if own):
            if low + step <= high and _all_fail(own, axis, low, low + step - 1):
                low += step
            if high - step >= low and _all_fail(own, axis, high - step + 1, high):
                high -= step
        if (low, high) != axis.bounds:
            new[axis] = replace(axis, low=low, high=high)
    return new


def _all_fail(slacks: Sequence[int], axis: Symbol, low: int, high: int) -> bool:
    suspects = [x for x in slacks if all(sizes.value_of(x, {axis: n}) < 0 for n in (low, high))]
    if not suspects:
        return False
    part: dict[Atom, int] = {axis: replace(axis, low=low, high=high).size}
    return any(sizes.bounds(sizes.substituted(x, part.get))[1] < 0 for x in suspects)


def accepted_sizes(graph: Graph, wanted: Mapping[Symbol, int]) -> Sizes | None:
    """Return sizes near the wanted ones that pass the graph's checks, if any can be found."""
    slacks = [condition.slack for condition in _conditions(graph)]

    def failing(chosen: Sizes, among: Sequence[int]) -> Iterator[int]:
        return (x for x in among if sizes.value_of(x, chosen) < 0)

    def near(axis: Symbol, size: int) -> Iterator[int]:
        around = chain.from_iterable((size + n, size - n) for n in range(1, _REACH))
        return (n for n in around if max(axis.low, 1) <= n <= axis.high)

    for start in wanted, dict.fromkeys(wanted, 1):
        chosen = {axis: min(max(size, axis.low), axis.high) for axis, size in start.items()}
        for axis in reversed(graph.axes):
            own = [x for x in slacks if axis in sizes.symbols_in([x])]
            fewest = len([*failing(chosen, own)])
            for size in near(axis, chosen[axis]) if fewest else ():
                if (count := len([*failing(chosen | {axis: size}, own)])) < fewest:
                    chosen[axis], fewest = size, count
                if not fewest:
                    break
        if next(failing(chosen, slacks), None) is None:
            return chosen
    return None


def _indices_fit(graph: Graph, chosen: Sizes) -> bool:
    """Tell whether the indices that come of the sizes alone are in range."""
    of_data: set[Value] = set(graph.inputs)
    for op in graph.regions[()]:
        is_of_axes = set(op.symbols) <= set(graph.axes) and not isinstance(op, top.While)
        if not (is_of_axes and of_data.isdisjoint(op.operands)):
            of_data.add(op)
    fallible = [
        x for x in graph.regions[()] if top.can_fail(x) and not (x in of_data or x.is_constant)
    ]
    inputs = {
        x.name: np.zeros([sizes.value_of(size, chosen) for size in x.shape], x.dtype)
        for x in graph.inputs
    }
    try:
        evaluate(Graph(graph.inputs, {str(n): x for n, x in enumerate(fallible)}), inputs)
    except EvaluationError:
        return False
    return True


def with_typical_sizes(graph: Graph, given: Mapping[str, Sequence[int]]) -> Graph:
    """Make the given sizes typical, and for the other axes some that the model accepts."""
    shown = {
        symbol: size
        for x in graph.inputs
        for axis, size in zip(x.shape, given.get(x.name, ()))
        for symbol in sizes.symbols_in([axis])
    }
    decided = (x for x in graph.values if set(sizes.symbols_in(x.shape)) & graph.measures.keys())
    is_heavy = sum(map(macs, decided)) > _HEAVY_MACS and all(len(x.shape) < 4 for x in graph.inputs)
    longest = _SHORT if is_heavy else sizes.LARGEST
    wanted = {axis: shown.get(axis, min(axis.typical, longest)) for axis in graph.axes}
    chosen = accepted_sizes(graph, wanted) or wanted
    tried = chosen
    while not _indices_fit(graph, tried):  # as when a table of positions is short
        halved = {x: size if x in shown else max(size // 2, 1) for x, size in wanted.items()}
        if halved == wanted:
            break
        tried = accepted_sizes(graph, wanted := halved) or halved
    else:
        chosen = tried
    typical = {x: min(max(size, x.low), x.high) for x, size in chosen.items()}
    return bind(graph, {x: replace(x, typical=size).size for x, size in typical.items()})


def other_sizes(graph: Graph) -> list[Sizes]:
    """Return the smallest sizes, odd ones and large ones, as far as the model accepts any."""
    typical = {axis: axis.typical for axis in graph.axes}
    lengths = [axis for axis in graph.axes if axis.typical > 1]
    growth = math.pow(3, 1 / max(len(lengths), 1))
    wanted = (
        dict.fromkeys(typical, 1),
        {
            axis: (size * 3 // 10) | 1 if size > 8 else size + 1 | 1
            for axis, size in typical.items()
        },
        {
            axis: int(size * growth) if axis in lengths else 4 - 2 * bool(lengths)
            for axis, size in typical.items()
        },
    )
    found = [typical]
    for chosen in (accepted_sizes(graph, x) for x in wanted):
        found += [chosen] if chosen and chosen not in found else []
    return found[1:]
