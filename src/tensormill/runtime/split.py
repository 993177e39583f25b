"""This module runs a model whose parts take turns on an accelerator and on the CPU."""

from abc import ABC, abstractmethod

from tensormill.runtime.bundle import Bundle
from tensormill.runtime.cpu import CpuEngine
from tensormill.runtime.engine import LayerObserver, signatures_of
from tensormill.targets import Device
from tensormill.tensors import Array, Tensors, as_array
from tensormill.v1.npu_pb2 import Simulation

ACCELERATOR, CPU = range(2)


class SplitEngine(ABC):
    """This engine runs the CPU's parts, and a subclass runs the accelerator's entries."""

    device: Device

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.manifest = manifest = bundle.manifest
        self.signatures = signatures_of(manifest)
        self.load(bundle)
        if len(manifest.partitions) > CPU:
            self._cpu = CpuEngine(bundle, threads, CPU)
        else:
            bundle.verify()

    @abstractmethod
    def load(self, bundle: Bundle) -> None:
        """Read the first partition, and see that `device` is set. Raises `CannotRun`."""

    @abstractmethod
    def run_entry(
        self, entry: int, inputs: list[Array], observe: LayerObserver | None
    ) -> list[Array]: ...

    def layer_seconds(self, entry: int) -> list[float] | None:
        """Return each layer's time on the chip, or None where that is not known."""
        return None

    def simulation(self, signature: int) -> Simulation | None:
        return None

    def entries_of(self, signature: int) -> list[int]:
        parts = self.manifest.signatures[signature].parts
        return [part.entry for part in parts if part.partition == ACCELERATOR]

    def run(self, signature: int, inputs: Tensors) -> Tensors:
        return self._run(signature, inputs, None)[0]

    def profile(
        self, signature: int, inputs: Tensors, observe: LayerObserver | None
    ) -> tuple[Tensors, list[float]]:
        outputs, on_cpu = self._run(signature, inputs, observe)
        seconds: list[float] = []
        for part in self.manifest.signatures[signature].parts:
            found = on_cpu[part.entry] if part.partition == CPU else self.layer_seconds(part.entry)
            if found is None:
                return outputs, []
            seconds += found
        return outputs, seconds

    def _run(
        self, number: int, inputs: Tensors, observe: LayerObserver | None
    ) -> tuple[Tensors, dict[int, list[float]]]:
        signature, arrays, first = self.manifest.signatures[number], list(inputs.values()), 0
        on_cpu: dict[int, list[float]] = {}
        for part in signature.parts:
            given, own = [as_array("", arrays[n]) for n in part.inputs], _from(first, observe)
            if part.partition == CPU:
                named = {str(n): array for n, array in enumerate(given)}
                results, on_cpu[part.entry] = self._cpu.profile(part.entry, named, own)
                arrays += results.values()
            else:
                arrays += self.run_entry(part.entry, given, own)
            first += part.layers
        outputs = {x.name: arrays[n].copy() for x, n in zip(signature.outputs, signature.results)}
        return outputs, on_cpu


def _from(first: int, observe: LayerObserver | None) -> LayerObserver | None:
    return observe and (lambda layer, address: observe(first + layer, address))
