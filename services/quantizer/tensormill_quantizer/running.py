"""This module runs the evaluator on many samples."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tensormill.checks.scoring import score
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.store.examples import Example
from tensormill.targets import host
from tensormill.v1.report_pb2 import Accuracy

T = TypeVar("T")
R = TypeVar("R")
# Each holds a sample's activations.
_MOST_THREADS = 4


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map on threads and yield in order, so that the number of processors changes nothing."""
    threads = min(host.processors(), _MOST_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def accuracy_of(graph: Graph, examples: Iterable[Example]) -> Accuracy:
    return score(side_by_side(lambda example: (example, evaluate(graph, example.inputs)), examples))
