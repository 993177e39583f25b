"""This module runs an Ethos-U bundle's TOSA on Arm's reference model.

Nothing here runs its command streams.
"""

from pathlib import Path

import numpy as np

from tensormill.runtime.vendors import VendorEngine
from tensormill.targets import toolchains
from tensormill.tensors import Array, Ints


def stored_order(rank: int) -> Ints:
    """Return a tensor's axes, as the chip has them."""
    return (0, 2, 3, 1) if rank == 4 else tuple(range(rank))


class EthosEngine(VendorEngine):
    toolchain, suffix = toolchains.ETHOS_U, "tosa"

    def simulate(self, binary: Path, inputs: list[Array], shapes: list[Ints]) -> list[Array]:
        folder, command = binary.parent, ["tosa_reference_model", "--tosa_file", binary.name]
        for side, stem, count in (
            ("ifm", "TosaInput", len(inputs)),
            ("ofm", "TosaOutput", len(shapes)),
        ):
            names = [f"{stem}_{number}" for number in range(count)]
            command += [f"--{side}_name", ",".join(names)]
            command += [f"--{side}_file", ",".join(f"{name}.npy" for name in names)]
        for number, x in enumerate(inputs):
            np.save(folder / f"TosaInput_{number}", x.transpose(stored_order(x.ndim)).copy())
        self.toolchain.run([*command, "--flatbuffer_dir", ".", "--output_dir", "."], folder)
        outputs = [np.load(folder / f"TosaOutput_{number}.npy") for number in range(len(shapes))]
        return [x.transpose(np.argsort(stored_order(x.ndim))) for x in outputs]
