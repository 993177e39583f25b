"""Check the CUDA and ROCm code of whole models, with no GPU.

NVIDIA's ptxas assembles all PTX. It prints a Markdown table, and exits with 1 if a kernel spills
or an f16 build does not use the matrix unit.
"""

import argparse
import re
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import tensormill
from tensormill.targets.gpus import GPUS

# From the package nvidia-cuda-nvcc.
CUDA = Path(sysconfig.get_path("purelib"), "nvidia", "cu13")
MATRIX_INSTRUCTIONS = {
    "mma": "mma.sync.aligned.m16n8k16",
    "wgmma": "wgmma.mma_async.sync.aligned",
    "mfma": "v_mfma_f32_16x16x16",
    "wmma": "v_wmma_f32_16x16x16_f16",
}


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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=["resnet18", "minilm"])
    args, is_good = parser.parse_args(), True
    print("| Model | Target | Precision | Kernels | That spill | Matrix instructions |")
    print("| --- " * 6 + "|")
    for name in args.names:
        for gpu in (x for x in GPUS if x.matrix_unit):
            for precision in gpu.precisions:
                model, inputs = args.models / f"{name}.onnx", args.models / f"{name}.inputs.npz"
                build = tensormill.compile(model, gpu.name, precision, inputs=inputs, verify=False)
                with tempfile.TemporaryDirectory() as folder:
                    build.save(path := Path(folder, "model.mill"))
                    found = spills(path)
                    count = sum(map(assembly(path).count, MATRIX_INSTRUCTIONS.values()))
                spilling = sum(map(bool, found.values()))
                is_good &= bool(found) and not spilling and bool(count) == (precision == "f16")
                print(
                    f"| {name} | {gpu.name} | {precision} | {len(found)} | {spilling} | {count} |"
                )
    return int(not is_good)


if __name__ == "__main__":
    sys.exit(main())
