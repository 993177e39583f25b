"""Race compiled models against ONNX Runtime and OpenVINO, and print a Markdown table."""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import onnx
import openvino

import peak
import tensormill
from figures import row
from tensormill.checks.peer import import_onnxruntime, peer_run
from tensormill.common.files import read_npz
from tensormill.common.timing import race, speedup
from tensormill.tensors import Tensors

ROUNDS = 11


def our_run(
    model: Path, inputs: Tensors, threads: int, precision: str
) -> tuple[Callable[[], object], list[dict[str, Any]]]:
    """Compile the model, and return a function that runs it, with the report's layers."""
    options = {"calibration": [inputs], "min_cosine": 0} if precision == "int8" else {}
    build = tensormill.compile(model, precision=precision, inputs=inputs, **options)
    for comparison in build.report["comparisons"]:
        if comparison["verdict"] != "passed":
            print(f"{model.stem}: {comparison['verdict']}: {comparison['detail']}")
    with tempfile.TemporaryDirectory() as folder:
        build.save(Path(folder, "model.mill"))
        loaded = tensormill.load(Path(folder, "model.mill"), threads)
    return lambda: loaded.run(inputs), build.report["layers"]


def openvino_run(
    model: Path, inputs: Tensors, threads: int, precision: str = "f32"
) -> Callable[[], object]:
    """Load the model. Against bf16, OpenVINO is left to choose its precision."""
    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings: dict[str, object] = {"INFERENCE_NUM_THREADS": threads}
    if precision != "bf16":
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs)


def quantized_for_peers(model: Path, inputs: Tensors) -> Path:
    """Quantize as ONNX Runtime does for speed, with the 7-bit weights that it needs on AVX2."""
    import_onnxruntime()
    from onnxruntime import quantization

    class Once(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self._left = [inputs]

        def get_next(self) -> Tensors | None:
            return self._left.pop() if self._left else None

    result, source = model.with_suffix(".qdq.onnx"), onnx.load(model)
    if max(opset.version for opset in source.opset_import if not opset.domain) < 13:
        source = onnx.version_converter.convert_version(source, 13)  # for per-channel scales
    onnx.save(source, result)
    quantization.quant_pre_process(result, result, skip_symbolic_shape=True)
    settings = {"per_channel": True, "reduce_range": True}
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        onnx.load(result), result, Once(), activation_type=unsigned, **settings
    )
    return result


def print_profile(layers: list[dict[str, Any]], peak_macs: float) -> None:
    """Print the layers' times on one thread.

    Layers with the same kernel and the same work share a line.
    """
    alike = defaultdict(list)
    for layer in layers:
        alike[layer["kernel"], layer["macs"]].append(layer.get("seconds", 0))
    for (kernel, macs), seconds in sorted(alike.items(), key=lambda item: -sum(item[1])):
        share = f", {macs * len(seconds) / sum(seconds) / peak_macs:.0%} of peak" if macs else ""
        what = f"{len(seconds)} x {kernel}, {macs / 1e6:.1f} MMAC"
        print(f"  {sum(seconds) * 1e3:7.2f} ms  {what}{share}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder of NAME.onnx and NAME.inputs.npz")
    parser.add_argument("names", nargs="*", help="by default, all")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--precision", choices=["f32", "bf16", "int8"], default="f32")
    parser.add_argument("--layers", action="store_true", help="print a profile under each model")
    args = parser.parse_args()
    names = args.names or sorted(
        p.name.removesuffix(".inputs.npz") for p in args.models.glob("*.inputs.npz")
    )
    multiplying, reading = peak.loads(args.precision, args.threads)
    columns = ["tensormill", "ONNX Runtime", "OpenVINO", "Against the faster peer", "Share of peak"]
    columns += ["Against our f32"] * (args.precision != "f32")
    row(f"{args.threads} thread(s), ms", *columns)
    row(*["---"] * (len(columns) + 1))
    peaks = []
    for name in names:
        model, inputs = args.models / f"{name}.onnx", read_npz(args.models / f"{name}.inputs.npz")
        theirs = quantized_for_peers(model, inputs) if args.precision == "int8" else model
        run, layers = our_run(model, inputs, args.threads, args.precision)
        engines = {
            "peak": multiplying.run,
            "tensormill": run,
            "ONNX Runtime": peer_run(theirs, inputs, args.threads),
            "OpenVINO": openvino_run(theirs, inputs, args.threads, args.precision),
        }
        if args.precision != "f32":
            engines["f32"] = our_run(model, inputs, args.threads, "f32")[0]
        best, ours, onnx_runtime, vino, *floats = race(engines, ROUNDS).values()
        macs = sum(layer["macs"] for layer in layers)
        peaks.append(multiplying.amount / median(best))
        row(
            name,
            *(f"{median(times) * 1e3:.1f}" for times in (ours, onnx_runtime, vino)),
            f"{min(speedup(ours, onnx_runtime), speedup(ours, vino)):.2f}x",
            f"{speedup(ours, best) * macs / multiplying.amount:.0%}",
            *(f"{speedup(ours, times):.2f}x" for times in floats),
        )
        if args.layers:
            print_profile(layers, peaks[-1] / args.threads)
    bandwidth = reading.amount / median(race({"reading": reading.run}, ROUNDS)["reading"])
    print(f"\nPeak: {median(peaks) / 1e9:.0f} GMAC/s. Memory: {bandwidth / 1e9:.0f} GB/s.\n")


if __name__ == "__main__":
    main()
