"""This module is the Ascend back end.

The chip gets a model's tile kernels, and the CPU the rest.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tensormill.ir.evaluator import constant_array
from tensormill.ir.fusion import Group
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.npus import Npu
from tensormill.runtime.tpu import isa
from tensormill.runtime.tpu.binary import Binary
from tensormill.targets import Target
from tensormill.tensors import format_shape
from tensormill.tile.op import Kernel
from tensormill.tile.program import Buffer, KernelError, Program, runs_in
from tensormill.v1.bundle_pb2 import Layer, Partition, Signature
from tensormill.v1.npu_pb2 import Chip, TpuHeader
from tensormill.v1.stages_pb2 import CodegenOptions
from tensormill_codegen.backend import Compiled
from tensormill_codegen.initializing import initialized
from tensormill_codegen.listing import describe
from tensormill_codegen.memory import aligned
from tensormill_codegen.npu.backend import compile_split
from tensormill_codegen.targets.ascend import exporting, planning
from tensormill_codegen.targets.ascend.hivm import NoExport
from tensormill_codegen.targets.ascend.legalizing import Legalized
from tensormill_codegen.targets.ascend.unrolling import Unroller, constant
from tensormill_codegen.targets.tpu import dialect
from tensormill_codegen.targets.tpu.emitting import MAX_INSTRUCTIONS
from tensormill_codegen.targets.tpu.lowering import Constants, tensor_of
from tensormill_codegen.targets.tpu.steps import Step, block_of, immediate, new_view
from tensormill_codegen.targets.tpu.syncs import Stream
from tensormill_codegen.tuning import Tuning
from tensormill_codegen.views import View

_ALIGNMENT = 512


def lower_graphs(
    graphs: Sequence[Graph], target: Target, options: CodegenOptions, tuning: Tuning
) -> Callable[[], Compiled]:
    assert isinstance(target, Npu)
    return partial(_with_notes, graphs, target, options)


def _obstacle(op: Value) -> str | None:
    return None if isinstance(op, Kernel) else "only tile kernels are compiled for this chip"


def _with_notes(graphs: Sequence[Graph], target: Npu, options: CodegenOptions) -> Compiled:
    notes: list[str] = []
    compiled = compile_split(graphs, options, _obstacle, partial(_compile, target, notes))
    compiled.signatures[0].MergeFrom(Signature(notes=dict.fromkeys(notes)))
    return compiled


def _compile(target: Npu, notes: list[str], graphs: list[Graph]) -> Compiled:
    assert target.chip
    constants = Constants(_ALIGNMENT)
    parts = [_Part(graph, target.chip, constants) for graph in graphs]
    header = TpuHeader(
        chip=target.chip, entries=[x.entry for x in parts], constants_bytes=constants.size
    )
    encoded = Binary(header, [x.stream.instructions for x in parts]).encode()
    # The other cores' differ in little but their addresses.
    shown = Binary(header, [[x for x in part.stream.instructions if not x.core] for part in parts])
    exports = []
    for number, program in enumerate(x for part in parts for x in part.programs):
        try:
            exports.append(exporting.to_text(program, number, target.chip.cores))
        except NoExport as error:
            notes.append(f"kernel {program.name} has no AscendNPU IR: {error}")
    partition = Partition(target=target.name, binary="model.tpu", weights="constants.bin")
    return Compiled(
        partition,
        {partition.binary: encoded, partition.weights: constants.chunks()},
        [x.layers for x in parts],
        [x.entry.dram_bytes for x in parts],
        constants.size,
        listings=[
            ("schedule", "txt", "".join(f"{line}\n" for x in parts for line in x.schedule)),
            ("tpu", "mlir", dialect.to_text(shown)),
            ("assembly", "s", "".join(shown.disassemble())),
            *[("npuir", "mlir", "".join(exports))] * bool(exports),
        ],
    )


class _Part:
    """A part holds kernels that run one after another, with their arrays in DRAM."""

    def __init__(self, graph: Graph, chip: Chip, constants: Constants) -> None:
        self._chip, self._constants = chip, constants
        self.entry, self.stream = TpuHeader.Entry(), Stream(chip.cores)
        self.layers, self.programs, self.schedule = list[Layer](), list[Program](), list[str]()
        views: dict[Value, View] = {x: self._array(x) for x in graph.inputs}
        for view in views.values():
            self.stream.hold(block_of(view))
        results: dict[Hashable, list[View]] = {}
        for op in (x for x in graph.values if isinstance(x, Kernel) and not x.is_constant):
            if op.call not in results:
                inputs = [views.get(x) or constant(constant_array(x)) for x in op.inputs]
                results[op.call] = self._kernel(op, inputs)
            views[op] = results[op.call][op.result]
        self.entry.inputs.extend(tensor_of(views[x]) for x in graph.inputs)
        self.entry.outputs.extend(tensor_of(views[x]) for x in graph.outputs.values())

    def _allocate(self, nbytes: int) -> int:
        self.entry.dram_bytes += aligned(nbytes, _ALIGNMENT)
        return self.entry.dram_bytes - aligned(nbytes, _ALIGNMENT)

    def _array(self, like: Value | Buffer) -> View:
        view = new_view(isa.DRAM, like.dtype, like.shape, "")
        block_of(view).address = self._allocate(block_of(view).nbytes)
        return view

    def _fitting(self, op: Kernel) -> tuple[Program, Legalized, dict[Buffer, planning.Place], int]:
        faults = []
        for program in map(initialized, op.candidates):
            try:
                legal = Legalized(program, self._chip)
                # A statement takes a sync or two as well.
                if 3 * program.blocks * runs_in(legal.program.body) > MAX_INSTRUCTIONS:
                    raise KernelError(
                        f"{program.where}: unrolled for the simulator, the kernel is over the limit"
                        f" of {MAX_INSTRUCTIONS:,} instructions",
                        "use larger tiles, or smaller arrays",
                    )
                return program, legal, *planning.plan(legal, self._chip)
            except KernelError as fault:
                faults.append(fault)
        raise faults[0]

    def _kernel(self, op: Kernel, inputs: list[View]) -> list[View]:
        program, legal, places, workspace = self._fitting(op)
        outputs, cores, number = (
            [*map(self._array, program.outputs)],
            self._chip.cores,
            len(self.layers),
        )
        arrays = dict(zip((*program.inputs, *program.outputs), (*inputs, *outputs)))
        unroller = Unroller(legal, places, arrays, number)
        by_core = [
            unroller.core(range(core, program.blocks, cores), self._allocate(workspace))
            for core in range(min(cores, program.blocks))
        ]
        for view in outputs:
            if not _is_covered(view, [step.views[0] for steps in by_core for step in steps]):
                # As an earlier owner of the bytes, so that every core waits for it.
                earlier = replace(view, buffer=replace(block_of(view)))
                zeros = immediate(np.zeros((), view.dtype)).broadcast(view.shape)
                self.stream.add(Step(isa.STORE, "dma", (earlier, zeros), (), number), 0)
        for core, steps in enumerate(by_core):
            for step in steps:
                self._constants.place(block_of(step.views[-1]))
                self.stream.add(step, core)

        self.programs.append(program)
        self.entry.layers.append(op.layer)
        self.layers.append(describe(Group([op], op), f"kernel {program.name}"))
        most = math.ceil(program.blocks / cores)
        self.schedule.append(
            f"kernel {program.name}: {program.blocks} blocks, at most {most} on a core"
        )
        self.schedule += [
            f"  {x.where}: {x.dtype} {format_shape(place.shape)} in {legal.scopes[x]}"
            f" at {', '.join(map(hex, place.addresses))}"
            for x, place in places.items()
        ]
        return outputs


def _is_covered(whole: View, written: Sequence[View]) -> bool:
    marks = np.zeros(whole.size, bool)
    for x in (x for x in written if x.buffer is whole.buffer):
        np.ndarray(x.shape, bool, marks, x.offset, x.strides)[...] = True
    return bool(marks.all())
