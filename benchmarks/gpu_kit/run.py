"""Check every bundle of this folder on this machine's GPU, race PyTorch, and time the tilings.

It needs NumPy and PyTorch, and for Vulkan, wgpu. It writes every figure to a JSON file, prints the
race as a Markdown table, and exits with 1 if a bundle is wrong.
"""

import argparse
import fcntl
import json
import lzma
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

KIT = Path(__file__).parent
# Relative to an element's size plus the typical size of what is expected.
TOLERANCES = {"f32": 2e-4, "f16": 2e-2}
_LEAST_NORMAL = 1.2e-38
_MOST_PROCESSES = 8
_TIMED_RUNS = 9


def load(packed: Path) -> Any:
    import tensormill

    with lzma.open(packed) as source, tempfile.NamedTemporaryFile() as file:
        shutil.copyfileobj(source, file)
        file.flush()
        return tensormill.load(file.name)


def faults(model: Any, case: dict[str, np.ndarray]) -> list[str]:
    """Run a case three times, and say what is wrong with its outputs.

    The case has `input/NAME` for each input, and `output/`, `rtol/` and `atol/` for each output.
    """
    inputs = {x.name: case[f"input/{x.name}"] for x in model.inputs}
    first, *later = model.run(inputs), model.run(inputs), model._profile(inputs)[0]
    found = []
    for name, actual in first.items():
        expected, rtol, atol = (case[f"{part}/{name}"] for part in ("output", "rtol", "atol"))
        if actual.shape != expected.shape:
            found.append(f"{name} has shape {actual.shape}, not {expected.shape}")
            continue
        is_close = actual == expected
        if expected.dtype.kind == "f":
            is_close = np.isclose(actual.astype(float), expected, rtol, atol, equal_nan=True)
        if not is_close.all():
            wrong, right = actual[~is_close], expected[~is_close]
            found.append(f"{name} has {wrong.size} wrong, such as {wrong[0]} for {right[0]}")
        if any(run[name].tobytes() != actual.tobytes() for run in later):
            found.append(f"{name} changes from run to run")
    return found


def case_of(inputs: dict[str, Any], outputs: dict[str, Any], tolerance: float) -> dict[str, Any]:
    """Return a case in the form that `faults` takes."""
    from tensormill.checks.compare import typical_size

    case = {f"input/{name}": array for name, array in inputs.items()}
    for name, array in outputs.items():
        expected = array if array.dtype.kind in "biu" else array.astype(float)
        case[f"output/{name}"], case[f"rtol/{name}"] = expected, tolerance
        case[f"atol/{name}"] = max(tolerance * typical_size(array.astype(float)), _LEAST_NORMAL)
    return case


def name_of(packed: Path) -> str:
    return packed.name.removesuffix(".mill.xz")


def checked(model: Any, case: dict[str, np.ndarray]) -> dict[str, Any]:
    return {"target": model.target, "device": model._device.name, "faults": faults(model, case)}


class Turns:
    """These let processes use the GPU together, or time it alone.

    One that takes too long at either is ended by an alarm, which also frees its lock.
    """

    def __init__(self, folder: Path, seconds: int) -> None:
        self.folder, self._seconds = folder, seconds
        self._descriptor: int | None = None

    def take(self, is_alone: bool) -> None:
        self._descriptor = self._descriptor or os.open(self.folder, os.O_RDONLY)
        signal.alarm(0)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        signal.alarm(self._seconds)


def check(packed: Path, turns: Turns) -> dict[str, Any]:
    turns.take(is_alone=False)
    return checked(load(packed), dict(np.load(packed.with_name(f"{name_of(packed)}.npz"))))


def check_and_race(packed: Path, turns: Turns, compiled: bool) -> dict[str, Any]:
    """Check a workload, leave its case for its other tilings, and race it."""
    turns.take(is_alone=False)
    import racing

    model, (name, precision) = load(packed), name_of(packed).split("-")
    rivals = racing.Rivals(name, precision, compiled)
    case = case_of(rivals.inputs, {model.outputs[0].name: rivals.expected}, TOLERANCES[precision])
    np.savez(turns.folder / name_of(packed), **case)
    found = checked(model, case)
    if model.target.startswith("cuda") and not rivals.agrees_on_the_device(model):
        found["faults"].append("its output differs when its tensors are on the device")
    turns.take(is_alone=True)
    try:
        return found | rivals.race(model)
    except Exception as error:  # the bundle is no less right for it
        return found | {"race_error": f"{type(error).__name__}: {error}"}


def check_and_time(packed: Path, turns: Turns) -> dict[str, Any]:
    """Check a build of a workload, and give the tiling and the seconds of each tuning key."""
    turns.take(is_alone=False)
    workload = "-".join(name_of(packed).split("-")[:2])
    model, case = load(packed), dict(np.load(turns.folder / f"{workload}.npz"))
    found, inputs = checked(model, case), {x.name: case[f"input/{x.name}"] for x in model.inputs}
    turns.take(is_alone=True)
    runs = [model._profile(inputs)[1] for _ in range(_TIMED_RUNS)]
    layers = json.loads(packed.with_name(f"{name_of(packed)}.json").read_bytes())
    seconds: dict[str, float] = defaultdict(float)
    for (key, _), *times in zip(layers, *runs, strict=True):
        seconds[key] += median(times)
    tilings = {key: {"tiling": name, "seconds": seconds[key]} for key, name in layers if key}
    return found | {"workload": workload, "tilings": tilings}


def apart(work: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """Do the work in a process of its own, since CUDA fails every call after a kernel's fault."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(work, *arguments).result()
        except BrokenProcessPool:
            return {"faults": ["its process crashed, or passed the time limit"]}
        except Exception as error:
            return {"faults": [f"{type(error).__name__}: {error}"]}


def print_table(results: dict[str, dict[str, Any]]) -> None:
    print("| Workload | Measure | tensormill, ms | Eager, ms | torch.compile, ms | Ratio |")
    print("| --- " * 6 + "|")
    for name, result in sorted(results.items()):
        if "race_error" in result:
            print(f"| {name} | {result['race_error'][:200]!r} | | | | |")
        for measure, times in result.get("seconds", {}).items():
            cells = [
                f"{times[x] * 1e3:.3f}" if x in times else "" for x in ("ours", "eager", "compiled")
            ]
            best = min(taken for rival, taken in times.items() if rival != "ours")
            print(f"| {name} | {measure} | {' | '.join(cells)} | {best / times['ours']:.2f} |")


def main() -> int:
    # The kit's protobuf has no compiled part, and must not find another version's.
    os.environ["PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"] = "python"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file to write")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--time-limit", type=int, default=240, help="seconds for one bundle's step")
    args, results = parser.parse_args(), dict[str, dict[str, Any]]()
    cases, races, tilings = (
        sorted(KIT.glob(f"{folder}/*.mill.xz")) for folder in ("cases", "races", "tilings")
    )
    race = partial(check_and_race, compiled=not args.no_compile)
    workers = min(os.cpu_count() or 1, _MOST_PROCESSES)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(workers) as pool:
        turns = Turns(Path(folder), args.time_limit)
        for work, bundles in (race, races), (check, cases), (check_and_time, races + tilings):
            started = {pool.submit(apart, work, x, turns): name_of(x) for x in bundles}
            for future in as_completed(started):
                known, found = results.get(started[future], {"faults": []}), future.result()
                faulty = {"faults": known["faults"] or found["faults"]}
                results[started[future]] = known | found | faulty
                # At once, so that a run that is cut short leaves its figures.
                args.results.write_text(json.dumps(results, indent=1))
    wrong = {name: result["faults"] for name, result in results.items() if result["faults"]}
    for name, found in wrong.items():
        print(f"{name}: {'; '.join(found)}"[:1000])
    print_table(results)
    print(f"{len(results) - len(wrong)} of {len(results)} bundles are right")
    return int(bool(wrong) or not results)


if __name__ == "__main__":
    sys.exit(main())
