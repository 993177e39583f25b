"""Race compiled models against ONNX Runtime and OpenVINO, and print a Markdown table."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

import onnx
import openvino

import tensormill
from tensormill.files import read_npz
from tensormill.peer import import_onnxruntime, peer_run
from tensormill.tensors import Tensors
from tensormill.timing import race, speedup

ROUNDS = 11


def our_run(model: Path, inputs: Tensors, threads: int, precision: str) -> Callable[[], object]:
    options = {"calibration": [inputs], "min_cosine": 0} if precision == "int8" else {}
    build = tensormill.compile(model, precision=precision, inputs=inputs, **options)
    for comparison in build.report["comparisons"]:
        if comparison["verdict"] != "passed":
            print(f"{model.stem}: {comparison['verdict']}: {comparison['detail']}")
    with tempfile.TemporaryDirectory() as folder:
        build.save(Path(folder, "model.mill"))
        loaded = tensormill.load(Path(folder, "model.mill"), threads)
    return lambda: loaded.run(inputs)


def openvino_run(model: Path, inputs: Tensors, threads: int) -> Callable[[], object]:
    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs)


def quantized_for_peers(model: Path, inputs: Tensors) -> Path:
    """As ONNX Runtime quantizes for speed, with the 7-bit weights that its AVX2 kernels need."""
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder of NAME.onnx and NAME.inputs.npz")
    parser.add_argument("names", nargs="*", help="by default, all")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--precision", choices=["f32", "int8"], default="f32")
    args = parser.parse_args()
    names = args.names or sorted(
        p.name.removesuffix(".inputs.npz") for p in args.models.glob("*.inputs.npz")
    )
    print(
        f"| {args.threads} thread(s), ms | tensormill | ONNX Runtime | OpenVINO"
        " | Against the faster peer |"
    )
    print("| --- " * 5 + "|")
    for name in names:
        model, inputs = args.models / f"{name}.onnx", read_npz(args.models / f"{name}.inputs.npz")
        theirs = quantized_for_peers(model, inputs) if args.precision == "int8" else model
        engines = {
            "tensormill": our_run(model, inputs, args.threads, args.precision),
            "ONNX Runtime": peer_run(theirs, inputs, args.threads),
            "OpenVINO": openvino_run(theirs, inputs, args.threads),
        }
        ours, *peers = seconds = list(race(engines, ROUNDS).values())
        times = " | ".join(f"{median(each) * 1e3:.1f}" for each in seconds)
        print(
            f"| {name} | {times} | {min(speedup(ours, peer) for peer in peers):.2f}x |", flush=True
        )


if __name__ == "__main__":
    main()
