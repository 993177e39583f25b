"""This module runs a `.bmodel` on Sophgo's simulator."""

import os
from pathlib import Path

import numpy as np

from tensormill.runtime.engine import LayerObserver
from tensormill.runtime.statuses import HALF_OVERFLOW, NOT_FINITE, failure
from tensormill.runtime.tpu.execution import overflows_half
from tensormill.runtime.vendors import VendorEngine
from tensormill.targets import toolchains
from tensormill.tensors import Array, Ints


def package() -> Path:
    return toolchains.SOPHGO.packages() / "tpu_mlir"


def variables() -> dict[str, str]:
    """Return the environment variables that the toolchain's programs need.

    Importing its package would set them, and needs far more.
    """
    root = package()
    libraries = (str(root / folder) for folder in ("lib", "lib/capi", "lib/third_party"))
    return {
        "TPUC_ROOT": str(root),
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "PYTHONPATH": str(root / "python"),
    }


class SophgoEngine(VendorEngine):
    toolchain, suffix = toolchains.SOPHGO, "bmodel"

    def run_entry(
        self, entry: int, inputs: list[Array], observe: LayerObserver | None
    ) -> list[Array]:
        """Run an entry and check its inputs and outputs, since the vendor's code has no guards."""
        precision, part = self.manifest.precision, f"part{entry}"
        is_finite = all(np.isfinite(x).all() for x in inputs)
        if precision == "int8" and not is_finite:
            raise failure(part, NOT_FINITE)
        if precision == "f16" and any(overflows_half(x).any() for x in inputs):
            raise failure(part, HALF_OVERFLOW)
        outputs = super().run_entry(entry, inputs, observe)
        if precision == "f16" and is_finite and any((np.abs(x) >= 65504).any() for x in outputs):
            raise failure(part, HALF_OVERFLOW)
        return outputs

    def simulate(self, binary: Path, inputs: list[Array], shapes: list[Ints]) -> list[Array]:
        # From its own folder, the script would import its neighbours in place of other modules.
        script = binary.with_name("run.py")
        script.write_bytes(Path(__file__).with_name("sophgo_script.py").read_bytes())
        np.savez(binary.with_name("inputs"), **{f"input{n}": x for n, x in enumerate(inputs)})  # type: ignore[arg-type]
        self.toolchain.run(["python", "-s", script.name], binary.parent, variables())
        with np.load(binary.with_name("outputs.npz")) as found:
            return [found[f"output{n}"].reshape(shape) for n, shape in enumerate(shapes)]
