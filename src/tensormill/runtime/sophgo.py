"""Runs a `.bmodel` on Sophgo's simulator."""

import os
from pathlib import Path

import numpy as np

from tensormill import toolchains
from tensormill.runtime.vendors import VendorEngine
from tensormill.tensors import Array, Ints


def package() -> Path:
    return toolchains.SOPHGO.packages() / "tpu_mlir"


def variables() -> dict[str, str]:
    """Those that its programs need. Importing its package would set them, and needs far more."""
    root = package()
    libraries = (str(root / each) for each in ("lib", "lib/capi", "lib/third_party"))
    return {
        "TPUC_ROOT": str(root),
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "PYTHONPATH": str(root / "python"),
    }


class SophgoEngine(VendorEngine):
    toolchain, suffix = toolchains.SOPHGO, "bmodel"

    def simulate(self, binary: Path, inputs: list[Array], shapes: list[Ints]) -> list[Array]:
        # From its own folder, the script would import its neighbours in place of other modules.
        script = binary.with_name("run.py")
        script.write_bytes(Path(__file__).with_name("sophgo_script.py").read_bytes())
        np.savez(binary.with_name("inputs"), **{f"input{n}": x for n, x in enumerate(inputs)})  # type: ignore[arg-type]
        self.toolchain.run(["python", "-s", script.name], binary.parent, variables())
        with np.load(binary.with_name("outputs.npz")) as found:
            return [found[f"output{n}"].reshape(shape) for n, shape in enumerate(shapes)]
