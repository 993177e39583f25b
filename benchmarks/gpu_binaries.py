"""Check the CUDA and ROCm code of whole models, with no GPU.

NVIDIA's ptxas assembles all PTX. It prints a Markdown table. It exits with 1 if a kernel spills, if
a narrow precision does not use the matrix unit, or if an f16 product loads less than 16 bytes at a
time in its main loop.
"""

import argparse
import itertools
import re
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import tensormill
from gpu_loops import MATRIX_INSTRUCTION, loads_of_products
from tensormill.targets.gpus import GPUS, Gpu

# From the package nvidia-cuda-nvcc.
CUDA = Path(sysconfig.get_path("purelib"), "nvidia", "cu13")


def assembly(bundle: Path) -> str:
    with zipfile.ZipFile(bundle) as archive:
        return "".join(archive.read(x).decode() for x in archive.namelist() if "assembly" in x)


def spills(bundle: Path) -> dict[str, int]:
    """Return by kernel how many bytes a thread keeps outside its registers."""
    found = {}
    with zipfile.ZipFile(bundle) as archive, tempfile.TemporaryDirectory() as folder:
        for name in archive.namelist():
            if re.fullmatch(r"kernels\d+\.ptx", name):
                path = Path(archive.extract(name, folder))
                (chip,) = re.findall(r"\.target (\w+)", path.read_text())
                command = [CUDA / "bin" / "ptxas", "-v", f"-arch={chip}", path, "-o", f"{path}.o"]
                done = subprocess.run(command, capture_output=True, text=True)
                assert done.returncode == 0, done.stderr
                pattern = r"properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill"
                found |= {n: int(a) + int(b) for n, a, b in re.findall(pattern, done.stderr)}
            elif name.endswith(".hsaco"):
                assert archive.read(name)[:20:2] == b"\x7fL\x02\x01\x03\0\0\0\x03\xe0", (
                    "not an AMD code object"
                )
    pattern = r"\.name: +(\w+)\s+\.private_segment_fixed_size: (\d+)"
    return found | {name: int(size) for name, size in re.findall(pattern, assembly(bundle))}


def check(models: Path, name: str, gpu: Gpu, precision: str) -> bool:
    """Print a build's row of the table, and tell whether its code is as it should be."""
    inputs = models / f"{name}.inputs.npz"
    options = {"calibration": inputs, "min_cosine": 0} if precision == "int8" else {}
    build = tensormill.compile(
        models / f"{name}.onnx", gpu.name, precision, inputs=inputs, verify=False, **options
    )
    with tempfile.TemporaryDirectory() as folder:
        build.save(path := Path(folder, "model.mill"))
        found, text = spills(path), assembly(path)
    spilling, count = sum(map(bool, found.values())), len(MATRIX_INSTRUCTION.findall(text))
    products = loads_of_products(text).values()
    # Those with a thread for each result load single elements.
    direct = sum(layer.get("kernel") == "direct" for layer in build.report["layers"])
    wide, total = sum(bool(x.wide and not x.narrow) for x in products), len(products) + direct
    cells = name, gpu.name, precision, len(found), spilling, count, f"{wide} of {total}"
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    is_on_unit = precision != "f32" and (gpu.chip, precision) != ("gfx908", "bf16")
    is_wide = precision != "f16" or 0 < wide == total
    return bool(found) and not spilling and bool(count) == is_on_unit and is_wide


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=["resnet50", "minilm"])
    parser.add_argument("--precisions", nargs="+", default=GPUS[0].precisions)
    args, gpus = parser.parse_args(), [x for x in GPUS if x.matrix_unit]
    headings = "Kernels", "That spill", "Matrix instructions", "Products with only wide loads"
    print(f"| Model | Target | Precision | {' | '.join(headings)} |\n" + "| --- " * 7 + "|")
    builds = itertools.product(args.names, gpus, args.precisions)
    verdicts = [check(args.models, *build) for build in builds]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
