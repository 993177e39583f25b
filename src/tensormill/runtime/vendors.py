"""This module runs a bundle's parts in a simulator from a vendor's toolchain."""

import tempfile
from abc import abstractmethod
from pathlib import Path

from tensormill import targets
from tensormill.runtime.bundle import Bundle
from tensormill.runtime.engine import CannotRun, LayerObserver
from tensormill.runtime.split import SplitEngine
from tensormill.targets import toolchains
from tensormill.tensors import Array, Ints


def member_of(entry: int, suffix: str) -> str:
    return f"part{entry}.{suffix}"


class VendorEngine(SplitEngine):
    toolchain: toolchains.Toolchain
    # Of the members that the simulator runs.
    suffix: str

    def load(self, bundle: Bundle) -> None:
        target, toolchain = bundle.manifest.target, self.toolchain
        if not (device := targets.device_for(target)):
            reason = f"the {toolchain.name} toolchain, which has its simulator, is not installed"
            raise CannotRun(bundle.label, target, reason, toolchain.advice)
        self.device = device
        calls = (
            x
            for signature in bundle.manifest.signatures
            for x in signature.parts
            if not x.partition
        )
        self._calls = {call.entry: call for call in calls}
        self._binaries = {n: bundle.read(member_of(n, self.suffix)) for n in self._calls}

    def run_entry(
        self, entry: int, inputs: list[Array], observe: LayerObserver | None
    ) -> list[Array]:
        with tempfile.TemporaryDirectory() as name:
            (binary := Path(name, f"model.{self.suffix}")).write_bytes(self._binaries[entry])
            return self.simulate(
                binary, inputs, [tuple(x.shape) for x in self._calls[entry].outputs]
            )

    @abstractmethod
    def simulate(self, binary: Path, inputs: list[Array], shapes: list[Ints]) -> list[Array]:
        """Run the binary, and return the outputs, which have those shapes.

        The binary's folder is for this run alone.
        """
