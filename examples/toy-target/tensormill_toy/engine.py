"""Runs the chip's binaries in a simulator. For a real chip, this would call its driver."""

import io
import json

import numpy as np

from tensormill.runtime.bundle import Bundle
from tensormill.runtime.engine import CannotRun, LayerObserver
from tensormill.runtime.split import ACCELERATOR, SplitEngine
from tensormill.tensors import Array
from tensormill_toy import SIMULATOR, TOY

FORMAT_VERSION = 1
_UNITS: dict[str, np.ufunc] = {"MUL": np.matmul, "ADD": np.add, "MAX": np.maximum}


class ToyEngine(SplitEngine):
    device = SIMULATOR

    def load(self, bundle: Bundle) -> None:
        self._entries = {}
        parts = (part for each in bundle.manifest.signatures for part in each.parts)
        for entry in (part.entry for part in parts if part.partition == ACCELERATOR):
            program = json.loads(bundle.read(f"{entry}.json"))
            if program["version"] > FORMAT_VERSION:
                raise CannotRun(bundle.label, TOY.name, "it is too new", "upgrade tensormill-toy")
            constants = np.load(io.BytesIO(bundle.read(f"{entry}.npz")))
            self._entries[entry] = program, list(constants.values())

    def run_entry(
        self, entry: int, inputs: list[Array], observe: LayerObserver | None
    ) -> list[Array]:
        program, constants = self._entries[entry]
        registers = [*inputs, *constants]
        for opcode, left, right in program["steps"]:
            registers.append(_UNITS[opcode](registers[left], registers[right]))
        return [registers[number] for number in program["results"]]
