"""This module prints the benchmarks' figures as Markdown tables."""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    budget: float | None = None


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def show(measure: Callable[[Path], Iterator[Figure]]) -> int:
    """Print the figures, and return the exit code."""
    over = False
    print("| Figure | Measured | Budget |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for figure in measure(Path(folder)):
            print(f"| {figure.name} | {figure.value:.4g} | {figure.budget or ''} |", flush=True)
            over |= figure.budget is not None and figure.value >= figure.budget
    return int(over)
