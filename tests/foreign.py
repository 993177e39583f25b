"""Runs bundles from C, on this processor or under qemu-user."""

import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from processes import program
from support import ROOT

QEMU_FLAGS = {"aarch64": [], "riscv64": ["-cpu", "rv64,v=true,vlen=128,vext_spec=v1.0"]}


def c_program(bundle, machine, source=ROOT / "examples" / "run_model.c"):
    """The source, linked with the bundle's library, in the bundle's folder."""
    folder = bundle.parent
    zipfile.ZipFile(bundle).extractall(folder)
    zig = [sys.executable, "-m", "ziglang", "build-exe", "-target", f"{machine}-linux-gnu.2.28"]
    options = ["-lc", "-OReleaseFast", "-fno-compiler-rt", "-I.", "-rpath", folder, "--name", "run"]
    caches = ["--cache-dir", folder / "zig", "--global-cache-dir", folder / "zig"]
    sources = [source, "model.so"]
    subprocess.run([*zig, *options, *caches, *sources], cwd=folder, check=True)
    return folder / "run"


def run_from_c(command, inputs, outputs, with_shapes=False):
    """The results, or the error. `outputs` gives a type and a shape for each name."""
    folder = Path(command[-1]).parent
    for name, array in inputs.items():
        array.tofile(folder / name)
    named = (f"{n}:{'x'.join(map(str, x.shape))}" if with_shapes else n for n, x in inputs.items())
    files = ["weights.bin", *named, *outputs]
    done = subprocess.run(
        [*command, *files], cwd=folder, capture_output=True, text=True, timeout=200
    )
    if done.returncode:
        return done.stderr
    return {
        n: np.fromfile(folder / n, like.dtype).reshape(like.shape) for n, like in outputs.items()
    }


def run_under_qemu(bundle, machine, inputs, outputs, *flags, with_shapes=False):
    qemu, libraries = program(f"qemu-{machine}"), Path(f"/usr/{machine}-linux-gnu")
    if machine != platform.machine() and not (libraries / "lib" / "libc.so.6").exists():
        pytest.skip(f"no C library for {machine} (Debian: libc6-arm64-cross, libc6-riscv64-cross)")
    flags = flags or QEMU_FLAGS[machine]
    command = [qemu, "-L", libraries, *flags, c_program(bundle, machine)]
    return run_from_c(command, inputs, outputs, with_shapes)
