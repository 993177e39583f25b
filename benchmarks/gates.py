"""Measure what a pipeline relies on: a steady timing gate, and a `cpu:x86-64` bundle's cost.

It takes the folder of `export_models.py`, and exits with 1 if a figure is over its budget.
"""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import tensormill
from figures import Figure, show
from service import DIGITS
from tensormill.common import timing
from tensormill.targets import host

TRIES, LIMIT = 20, 1.1
# It takes a core and its caches in bursts of a random length.
NEIGHBOUR = """
import random, time, numpy
memory = numpy.ones(1 << 23)
while True:
    end = time.monotonic() + random.uniform(0, 0.3)
    while time.monotonic() < end:
        memory += 1
    time.sleep(random.uniform(0, 0.05))
"""


def against_itself(model: Path, folder: Path) -> Iterator[Figure]:
    tensormill.compile(model).save(old := folder / "old.mill")
    command = [sys.executable, "-c", NEIGHBOUR]
    neighbours, found = [subprocess.Popen(command) for _ in range(host.processors())], []
    try:
        for _ in range(TRIES):
            try:
                report = tensormill.compile(model, baseline=old, max_slowdown=LIMIT).report
            except tensormill.AccuracyError as error:
                report = error.report
            found.append(report["baseline"]["slowdown"])
    finally:
        for neighbour in neighbours:
            neighbour.kill()
    yield Figure(f"{model.stem} against itself, the worst slowdown of {TRIES}", max(found), LIMIT)


def for_a_fleet(model: Path, folder: Path) -> Iterator[Figure]:
    inputs, sizes, runs = dict(np.load(model.with_suffix(".inputs.npz"))), [], {}
    for target in "cpu:x86-64", "cpu":
        tensormill.compile(model, target, inputs=inputs).save(path := folder / "model.mill")
        sizes.append(path.stat().st_size)
        runs[target] = partial(tensormill.load(path, threads=1).run, inputs)
    fleet, native = timing.race(runs, 60).values()
    name = f"{model.stem} for cpu:x86-64"
    yield Figure(f"{name}, time over the native bundle's", timing.speedup(native, fleet), 1.02)
    yield Figure(f"{name}, size over the native bundle's", sizes[0] / sizes[1], 1.1)


def measure(folder: Path) -> Iterator[Figure]:
    models = Path(sys.argv[1])
    for name in "resnet50", "minilm":
        yield from for_a_fleet(models / f"{name}.onnx", folder)
    for model in DIGITS, models / "resnet18.onnx":
        yield from against_itself(model, folder)


if __name__ == "__main__":
    sys.exit(show(measure))
