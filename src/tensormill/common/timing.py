"""This module times engines against each other on a machine whose speed drifts."""

import time
import timeit
from collections.abc import Callable, Mapping, Sequence
from operator import truediv
from statistics import median
from typing import TypeVar

_BLOCK_SECONDS = 0.05
# Lets the previous engine's threads stop spinning.
_SETTLE_SECONDS = 0.1
_QUICK_SECONDS = 0.3
_MAX_QUICK_RUNS = 15
T = TypeVar("T")


def race(engines: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Return each engine's best time in each round. They take turns, a short block of runs each."""
    runs = {}
    for name, run in engines.items():
        warm = min(timeit.repeat(run, number=1, repeat=2))
        runs[name] = min(max(round(_BLOCK_SECONDS / warm), 3), 1000)
    seconds: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(rounds):
        for name, run in engines.items():
            if len(engines) > 1:
                time.sleep(_SETTLE_SECONDS)
            seconds[name].append(min(timeit.repeat(run, number=1, repeat=runs[name])))
    return seconds


def quick_race(*engines: Callable[[], object]) -> list[tuple[float, ...]]:
    """Race engines on one thread, in about a second or else in three rounds."""
    runs = [3 if timeit.timeit(run, number=1) < _BLOCK_SECONDS else 1 for run in engines]

    def one_round() -> list[float]:
        return [min(timeit.repeat(run, number=1, repeat=n)) for run, n in zip(engines, runs)]

    return list(zip(one_round(), one_round(), *repeat(one_round)))


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Return the median of the rounds' ratios, in which the drift cancels."""
    return float(median(map(truediv, theirs, ours)))


def repeat(run: Callable[[], T]) -> list[T]:
    """Return the results of as many runs as fit in a quick timing."""
    deadline = time.perf_counter() + _QUICK_SECONDS
    results = [run()]
    while len(results) < _MAX_QUICK_RUNS and time.perf_counter() < deadline:
        results.append(run())
    return results
