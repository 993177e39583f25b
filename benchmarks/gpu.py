"""Write a kit that checks and races tensormill on a GPU's machine, which needs no compiler.

The kit is a folder of bundles, the runtime and `run.py`. Building it needs no GPU.
"""

import argparse
import json
import lzma
import runpy
import shutil
import tempfile
from pathlib import Path
from typing import Any

import google.protobuf
import numpy as np
import torch
import webencodings
from onnx import helper

import tensormill
from gpu_kit import run, workloads
from tensormill.runtime.bundle import Bundle

HERE = Path(__file__).parent
_ENTRY_POINTS = "[tensormill.targets]\n" + "".join(
    f"{api} = tensormill.targets.gpus:{api.upper()}\n" for api in ("cuda", "rocm", "vulkan")
)


def copy_runtime(kit: Path) -> None:
    no_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(HERE / "gpu_kit", kit, ignore=no_bytecode, dirs_exist_ok=True)
    for package in tensormill, google.protobuf, webencodings:
        folder = kit.joinpath(*package.__name__.split("."))
        shutil.copytree(package.__path__[0], folder, ignore=no_bytecode, dirs_exist_ok=True)
    (metadata := kit / "tensormill_kit-0.dist-info").mkdir(exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: tensormill-kit\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(_ENTRY_POINTS)


def pack(bundle: bytes, stem: Path, case: dict[str, Any] | None = None) -> None:
    """Put a bundle into the kit, with its case in the form that `run.faults` takes."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{stem}.mill.xz").write_bytes(lzma.compress(bundle, preset=1))
    if case:
        np.savez_compressed(f"{stem}.npz", **case)


def save(build: tensormill.Build, stem: Path, case: dict[str, Any] | None = None) -> None:
    """Pack a build, with the tuning key and the tiling of each of its layers."""
    with tempfile.TemporaryDirectory() as folder:
        build.save(path := Path(folder, "model.mill"))
        pack(path.read_bytes(), stem, case)
        with Bundle(path) as bundle:
            keys = [layer.tunable for layer in bundle.manifest.signatures[0].layers]
    choices = build.report.get("choices", {})
    Path(f"{stem}.json").write_text(json.dumps([(key, choices.get(key)) for key in keys]))


def add_race(kit: Path, name: str, model: Any, target: str, precision: str, tilings: int) -> None:
    """Add a workload, and builds of it in which every kernel has its second candidate and so on."""
    options = {"verify": False, "records": False}
    build = tensormill.compile(model, target, precision, **options)
    save(build, kit / "races" / f"{name}-{precision}")
    candidates = {key: x["names"] for key, x in build.report.get("candidates", {}).items()}
    for n in range(1, tilings):
        if choices := {key: names[n] for key, names in candidates.items() if n < len(names)}:
            build = tensormill.compile(model, target, precision, choices=choices, **options)
            save(build, kit / "tilings" / f"{name}-{precision}-{n}")


def add_examples(kit: Path, target: str, precision: str) -> None:
    examples = runpy.run_path(str(HERE.parent / "examples" / "kernels.py"))
    for kernel, inputs, expected in examples["cases"](precision):
        traced = kernel.trace(*inputs)
        named = dict(zip(traced.input_names, inputs))
        build = tensormill.compile(traced, target, verify=False)
        case = run.case_of(
            named, {build.report["outputs"][0]["name"]: expected}, run.TOLERANCES[precision]
        )
        save(build, kit / "cases" / f"{kernel.__name__}-{precision}", case)


def onnx_model(name: str, precision: str) -> Any:
    module, inputs = workloads.seeded(name, precision)
    if not (operator := workloads.WORKLOADS[name].operator):
        tensors = tuple(map(torch.from_numpy, inputs.values()))
        return torch.onnx.export(module, tensors, input_names=[*inputs], verbose=False).model_proto
    infos = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for key, x in inputs.items()
    ]
    node, output = (
        helper.make_node(operator, inputs, ["y"]),
        helper.make_empty_tensor_value_info("y"),
    )
    graph = helper.make_graph([node], name, infos, [output])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kit", type=Path, help="the folder to write")
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--precisions", nargs="+", default=["f16"], choices=["f32", "f16"])
    parser.add_argument("--races", nargs="*", default=[*workloads.WORKLOADS])
    parser.add_argument("--tilings", type=int, default=8, help="for each kernel, at most 8")
    args = parser.parse_args()
    copy_runtime(args.kit)
    for precision in args.precisions:
        add_examples(args.kit, args.target, precision)
        for name in args.races:
            model = onnx_model(name, precision)
            add_race(args.kit, name, model, args.target, precision, args.tilings)


if __name__ == "__main__":
    main()
