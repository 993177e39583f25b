"""Measure what open sizes and loops cost, and print Markdown tables."""

import argparse
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import openvino
from onnx import helper, numpy_helper

import tensormill
from compile_cost import compile_once
from figures import row
from race import ROUNDS
from tensormill.checks import peer
from tensormill.common.files import read_npz
from tensormill.common.timing import race, speedup
from tensormill.tensors import Tensors, format_shape

# Batches and lengths, and batches, heights and widths.
TEXTS = [(1, n) for n in (7, 12, 16, 19, 23, 27, 34, 45, 80, 210)] + [(2, 50), (8, 41)]
IMAGES = [(1, 224, 224), (1, 150, 267), (1, 333, 200), (1, 64, 90), (3, 120, 160)]
HIDDEN, RUNS = 128, 10_000


def compiled(model: Path, *flags: str | Path) -> tuple[tensormill.Model, float]:
    """Return the model on one thread, and the seconds that compiling it took on an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        seconds = compile_once(model, Path(folder), *flags).seconds
        return tensormill.load(Path(folder, "out.mill"), threads=1), seconds


def resized(inputs: Tensors, size: Sequence[int]) -> Tensors:
    shape = size if len(size) == 2 else (size[0], 3, *size[1:])
    return {name: np.resize(x, shape) for name, x in inputs.items()}


def over_a_mix(model: Path, ours: tensormill.Model, requests: list[Tensors]) -> float:
    """Return the faster peer's time for all the requests over ours."""

    def each(run: Callable[[Tensors], object]) -> None:
        for request in requests:
            run(request)

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    vino = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    runs = {"ours": ours.run, "ONNX Runtime": peer.start(model, 1), "OpenVINO": vino.infer}
    own, *peers = race({name: partial(each, run) for name, run in runs.items()}, ROUNDS).values()
    return min(speedup(own, times) for times in peers)


def open_against_fixed(folder: Path, names: Sequence[str]) -> None:
    row("Model", "Run, open / fixed", "Compile, open / fixed", "Mix, against the faster peer")
    row(*["---"] * 4)
    for name in names:
        model, given = folder / "open" / f"{name}.onnx", folder / f"{name}.inputs.npz"
        inputs = read_npz(given)
        shapes = [f"--shape={key}={format_shape(x.shape)}" for key, x in inputs.items()]
        opened, open_seconds = compiled(model, "--inputs", given)
        fixed, fixed_seconds = compiled(model, "--inputs", given, *shapes)
        runs = {"open": partial(opened.run, inputs), "fixed": partial(fixed.run, inputs)}
        open_times, fixed_times = race(runs, 3 * ROUNDS).values()
        first = opened.inputs[0]
        sizes = TEXTS if len(first.shape) == 2 else IMAGES if first.axes[-1].name else []
        requests = [resized(inputs, size) for size in sizes]
        row(
            name,
            f"{speedup(fixed_times, open_times):.2f}",
            f"{open_seconds:.1f} s / {fixed_seconds:.1f} s",
            f"{over_a_mix(model, opened, requests):.2f}x" if requests else "",
        )


def lstm(steps: int) -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(rng.standard_normal((1, 4 * HIDDEN, HIDDEN), np.float32) / 16, name)
        for name in "wr"
    ]
    node = helper.make_node("LSTM", ["x", "w", "r"], ["y"], hidden_size=HIDDEN)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (steps, 1, HIDDEN))
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (steps, 1, 1, HIDDEN))
    graph = helper.make_graph([node], "lstm", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def loops() -> None:
    row("LSTM steps", "Compile, s", "With `--no-verify`", "Run, ms", "Against ONNX Runtime")
    row(*["---"] * 5)
    for steps in 10, 10_000:
        inputs = {"x": np.random.default_rng(0).standard_normal((steps, 1, HIDDEN), np.float32)}
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(lstm(steps), path := Path(folder, "lstm.onnx"))
            (model, seconds), (_, unchecked) = compiled(path), compiled(path, "--no-verify")
            runs = {"ours": partial(model.run, inputs), "peer": peer.peer_run(path, inputs, 1)}
        ours, theirs = race(runs, ROUNDS).values()
        times = f"{seconds:.1f}", f"{unchecked:.1f}", f"{median(ours) * 1e3:.2f}"
        row(f"{steps:,}", *times, f"{speedup(ours, theirs):.2f}x")


def memory(folder: Path) -> None:
    def resident() -> str:
        """Leave out mapped files, since new sizes touch more pages of the code."""
        _, pages, of_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
        return f"{(pages - of_files) * os.sysconf('SC_PAGE_SIZE') / 1e6:.2f} MB"

    model, inputs = compiled(folder / "minilm.onnx")[0], read_npz(folder / "minilm.inputs.npz")
    sizes = np.random.default_rng(0).integers(1, (3, 25), (RUNS, 2))
    model.run(resized(inputs, sizes.max(0).tolist()))
    print(f"Memory: {resident()} after the largest run")
    for count, size in enumerate(sizes, 1):
        model.run(resized(inputs, size.tolist()))
        if count in (RUNS // 10, RUNS):
            print(f"        {resident()} after {count:,} more")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="what export_models.py wrote")
    parser.add_argument("names", nargs="*", help="models, `loops` or `memory`; by default, all")
    args = parser.parse_args()
    models = sorted(path.stem for path in args.models.glob("open/*.onnx"))
    names = args.names or [*models, "loops", "memory"]
    if "memory" in names:
        memory(args.models)
    if chosen := [name for name in names if name in models]:
        open_against_fixed(args.models, chosen)
    if "loops" in names:
        print()
        loops()


if __name__ == "__main__":
    main()
