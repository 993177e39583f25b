"""This module runs the evaluator on many samples."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from tensormill.checks.scoring import score
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.store.examples import Example
from tensormill.targets.threads import side_by_side
from tensormill.tensors import Array, Tensors
from tensormill.v1.report_pb2 import Accuracy

R = TypeVar("R")


def accuracy_of(graph: Graph, examples: Iterable[Example]) -> Accuracy:
    return score(side_by_side(lambda example: (example, evaluate(graph, example.inputs)), examples))


class Variants:
    """These graphs each differ from one base in a layer, so they share all that comes before it."""

    def __init__(self, base: Graph, graphs: Mapping[str, Graph]) -> None:
        self._base, self._graphs = base, graphs
        computed = (x for x in base.values if x.operands and not x.is_constant)
        shared = {} if base.is_dynamic else {x: number for number, x in enumerate(computed)}
        # What each graph reads of the base, and the graphs that can start once a value is there.
        self._reads: dict[str, set[Value]] = {}
        self._due: dict[Value | None, list[str]] = {}
        for name, graph in graphs.items():
            read = (x for op in graph.values if op not in shared for x in op.operands)
            self._reads[name] = shared.keys() & {*read, *graph.outputs.values()}
            last = max(self._reads[name], key=shared.__getitem__, default=None)
            self._due.setdefault(last, []).append(name)

    def run(self, example: Example, keep: Callable[[Tensors], R]) -> dict[str, R]:
        """Return what `keep` makes of each graph's outputs. No tensor outlives its last reader."""
        found: dict[str, R] = {}
        held: dict[Value, Array] = {}
        readers = Counter(x for reads in self._reads.values() for x in reads)

        def finish(names: Iterable[str]) -> None:
            for name in names:
                computed = {x: held[x] for x in self._reads[name]}
                found[name] = keep(evaluate(self._graphs[name], example.inputs, computed=computed))
                readers.subtract(computed.keys())
                for x in (x for x in computed if not readers[x]):
                    del held[x]

        def observe(value: Value, _: list[Array], result: Array) -> Array:
            if readers[value]:
                held[value] = result
                finish(self._due.get(value, ()))
            return result

        finish(self._due.get(None, ()))
        if readers:
            evaluate(self._base, example.inputs, observe)
        return found
