"""Race PyTorch on a GPU.

`build` needs the compiler and no GPU. It writes bundles, with inputs and the outputs to expect.
`race` needs the GPU, the thin client and PyTorch. Both engines take an array on the host and give
one back. It prints a Markdown table.
"""

import argparse
import runpy
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

import architectures
import tensormill
from tensormill.common import timing

EXAMPLES = Path(__file__).parent.parent / "examples" / "kernels.py"


def save(build: tensormill.Build, stem: Path, inputs: dict[str, Any], output: Any) -> None:
    build.save(stem.with_suffix(".mill"))
    np.savez(stem.with_suffix(".npz"), expected=output, **inputs)


def build(folder: Path, target: str, precisions: list[str], names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for precision in precisions:
        for kernel, inputs, expected in runpy.run_path(str(EXAMPLES))["cases"](precision):
            traced, stem = kernel.trace(*inputs), folder / f"{kernel.__name__}-{precision}"
            named = dict(zip(traced.input_names, inputs))
            save(tensormill.compile(traced, target, verify=False), stem, named, expected)
        for name in names:
            module, x = architectures.seeded(name)
            built = tensormill.compile(module, target, precision, example_inputs=x, verify=False)
            with torch.no_grad():
                save(built, folder / f"{name}-{precision}", {"input": x.numpy()}, module(x).numpy())


def run_in_torch(module: torch.nn.Module, x: torch.Tensor, device: str, dtype: torch.dtype) -> Any:
    with torch.inference_mode():
        return module(x.to(device, dtype)).float().cpu()


def race(folder: Path) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # which would not be float32
    print(
        f"| Model | Device | tensormill, ms | PyTorch on {device}, ms | Ratio |\n"
        + "| --- " * 5
        + "|"
    )
    for path in sorted(folder.glob("*.mill")):
        name, _, precision = path.stem.partition("-")
        if name not in architectures.NETWORKS:
            continue
        model, (module, x) = tensormill.load(path), architectures.seeded(name)
        dtype = torch.float16 if precision == "f16" else torch.float32
        engines = {
            "ours": partial(model.run, {"input": x.numpy()}),
            "theirs": partial(run_in_torch, module.to(device, dtype), x, device, dtype),
        }
        ours, theirs = timing.race(engines, 7).values()
        figures = median(ours) * 1e3, median(theirs) * 1e3, timing.speedup(ours, theirs)
        times = " | ".join(f"{x:.2f}" for x in figures)
        print(f"| {path.stem} | {model._device.name} ({model._device.ran_on}) | {times} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["build", "race"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--precisions", nargs="+", default=["f32", "f16"], choices=["f32", "f16"])
    parser.add_argument("--models", nargs="*", default=["resnet18", "encoder"])
    args = parser.parse_args()
    if args.action == "build":
        build(args.folder, args.target, args.precisions, args.models)
    else:
        race(args.folder)


if __name__ == "__main__":
    main()
