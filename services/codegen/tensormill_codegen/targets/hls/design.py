"""A design has a process for each step of a program, and says where each tensor is kept."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tensormill.ir.graph import Graph
from tensormill.tensors import Array, DType
from tensormill.v1.fpga_pb2 import LayerSchedule
from tensormill_codegen.program import Layer, Program, Step, map_views
from tensormill_codegen.targets.hls import memories
from tensormill_codegen.targets.hls.function import Function
from tensormill_codegen.targets.hls.kernels import Product
from tensormill_codegen.targets.hls.memories import Memory
from tensormill_codegen.traced.base import Kernel
from tensormill_codegen.views import Buffer, View

# Each of the first three is a port of its own, and the next two share one for each type.
INPUT, OUTPUT, LENGTHS, WEIGHTS, SCRATCH = "input", "output", "lengths", "weights", "scratch"
BRAM, ROM, STREAM = "bram", "rom", "stream"
_SMALL_CONSTANT = 4096


def identifier(prefix: str, name: str) -> str:
    """Return a C++ name, which the prefix makes unique and no keyword."""
    words = re.findall("[A-Za-z0-9]+", re.sub(r"_output_\d+", "", name))
    return "_".join([prefix, *words])[:60].rstrip("_")


@dataclass(eq=False)
class Storage:
    name: str
    dtype: DType
    size: int
    kind: str
    content: Array | None = None
    # Elements from the start of its port.
    offset: int = 0
    # Of a stream.
    depth: int = 0

    @property
    def port(self) -> str:
        if self.kind in (WEIGHTS, SCRATCH):
            return f"{self.kind}_{self.dtype}"
        return self.name if self.kind in (INPUT, OUTPUT, LENGTHS) else ""

    @property
    def memory(self) -> Memory:
        kind = memories.AXI if self.port else memories.FIFO if self.depth else memories.BRAM
        return Memory(kind, self.port or self)

    @property
    def brams(self) -> int:
        return 0 if self.port else memories.brams((self.depth or self.size) * self.dtype.itemsize)


@dataclass(eq=False)
class Process:
    name: str
    number: int
    layer: Layer
    kernel: Kernel
    # What the user has fixed.
    schedule: LayerSchedule = field(default_factory=LayerSchedule)
    # For a user's kernel, as in `Function`.
    lanes: int = 1
    function: Function = field(init=False)


class Design:
    def __init__(self, program: Program, graph: Graph) -> None:
        (entry,), self._weights = program.entries, program.weights
        self.storages: dict[Buffer | int, Storage] = {}
        for kind, prefix, buffers, tensors in (
            (INPUT, "in", entry.inputs, {x.name: x for x in graph.inputs}),
            (OUTPUT, "out", entry.outputs, graph.outputs),
        ):
            for n, (buffer, (name, x)) in enumerate(zip(buffers, tensors.items())):
                self.storages[buffer] = Storage(
                    identifier(f"{prefix}{n}", name), x.dtype, x.size, kind
                )
        self._lengths, self.processes = entry.lengths, list[Process]()
        for number, (layer, steps) in enumerate(entry.calls()):
            for n, step in enumerate(steps, 1):
                name = identifier(f"l{number}", layer.main.layer) + f"_{n}" * (len(steps) > 1)
                self.processes.append(Process(name, number, layer, self._bound(step, layer)))
        # Runs of processes. Those of a longer one run at once.
        self.regions = [[process] for process in self.processes]

    def _bound(self, step: Step, layer: Layer) -> Kernel:
        """Return the step's kernel on the buffers themselves."""

        def bind(view: View) -> View:
            assert isinstance(view.buffer, int)
            (buffer, start), item = step.arguments[view.buffer], view.dtype.itemsize
            if buffer not in self.storages:
                size, content = buffer.nbytes // item, self._weights.get(buffer)
                kind = SCRATCH if content is None else WEIGHTS if size > _SMALL_CONSTANT else ROM
                kind = LENGTHS if buffer is self._lengths else kind
                name = identifier(f"t{len(self.storages)}", layer.ops[-1].tensor)
                self.storages[buffer] = Storage(name, view.dtype, size, kind, content)
            return replace(view, buffer=buffer, offset=view.offset + start // item)

        kernel = map_views(step.function.kernel, bind)
        assert isinstance(kernel, Kernel)
        if isinstance(kernel, Product) and kernel.weights and self.of(kernel.weights).kind == ROM:
            self.of(kernel.weights).kind = WEIGHTS  # the product's schedule decides
        return kernel

    def of(self, view: View) -> Storage:
        return self.storages[view.buffer]

    def function(self, kernel: Kernel, lanes: int) -> Function:
        return Function(kernel, lambda view: self.of(view).memory, lanes)

    def used_by(self, process: Process) -> list[Storage]:
        return list(dict.fromkeys(map(self.of, process.function.bound.values())))

    def written_by(self, process: Process) -> set[Storage]:
        bound = process.function.bound
        targets = (store.target.buffer for store, _ in process.function.stores)
        return {self.of(bound[x]) for x in targets if x in bound}

    def on_chip(self) -> Iterator[Storage]:
        """Yield what is stored on the chip. A function has its own copy of a constant."""
        yield from (x for x in self.storages.values() if x.kind in (BRAM, STREAM))
        yield from (x for process in self.processes for x in self.used_by(process) if x.kind == ROM)

    @property
    def dsps(self) -> int:
        return sum(process.function.dsps for process in self.processes)

    @property
    def brams(self) -> int:
        own = sum(process.function.brams for process in self.processes)
        return own + sum(x.brams for x in self.on_chip())

    @property
    def cycles(self) -> int:
        """Estimate the cycles.

        In a region, the slowest function sets the pace, and each other adds the time for two rows.
        """
        total = 0
        for region in self.regions:
            slowest = max(region, key=lambda process: process.function.cycles)
            for process in region:
                shares = [2 * x.depth / x.size for x in self.used_by(process) if x.kind == STREAM]
                total += int(
                    process.function.cycles * (1 if process is slowest else min(max(shares), 1))
                )
        return total
