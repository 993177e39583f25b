"""The `hls` back end lowers, fits budgets, writes the project, and compiles its C simulation."""

import json
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tensormill import targets
from tensormill.common.messages import to_dict
from tensormill.errors import InputError
from tensormill.ir.graph import Graph
from tensormill.runtime.bundle import Content
from tensormill.runtime.hls import PORTS
from tensormill.targets import Target, fpgas
from tensormill.targets.cpus import HOST, Cpu, host_named
from tensormill.tensors import dtype_named
from tensormill.v1.bundle_pb2 import Partition, Signature
from tensormill.v1.fpga_pb2 import FpgaEstimate, FpgaOptions
from tensormill.v1.stages_pb2 import CodegenOptions
from tensormill_codegen import listing
from tensormill_codegen.backend import Compiled
from tensormill_codegen.lowering import lower
from tensormill_codegen.program import Program
from tensormill_codegen.targets.cpu.toolchain import Toolchain
from tensormill_codegen.targets.hls import dataflow, fitting
from tensormill_codegen.targets.hls.design import SCRATCH, WEIGHTS, Design
from tensormill_codegen.targets.hls.lowering import Lowering, without_attention
from tensormill_codegen.targets.hls.project import FLAGS, FOLDER, Project
from tensormill_codegen.tuning import Tuning


def lower_graphs(
    graphs: Sequence[Graph], target: Target, options: CodegenOptions, tuning: Tuning
) -> Callable[[], Compiled]:
    if len(graphs) > 1:
        raise InputError("an FPGA design takes one set of shapes", "make a build for each")
    graph = without_attention(graphs[0])
    # A kernel's first candidate that can be met is taken, since nothing here can time the others.
    return partial(
        _compile, lower([graph], Lowering(Program(), Tuning({}))), graph, target, options
    )


def _compile(program: Program, graph: Graph, target: Target, given: CodegenOptions) -> Compiled:
    options, host = fpgas.options_in(given), targets.resolve(host_named(HOST.of(given)))
    assert isinstance(host, Cpu)
    fitting.fit(design := Design(program, graph), options)
    if options.dataflow:
        dataflow.connect(design, options.brams)
    project, estimate = Project(design, graph, options), _estimate(design, options)
    members: dict[str, Content] = {f"{FOLDER}/{name}": x for name, x in project.files.items()}
    members[PORTS] = json.dumps(to_dict(project.ports)).encode()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, content in project.files.items():
            if not file.startswith("data/"):
                (folder / file).parent.mkdir(exist_ok=True)
                (folder / file).write_bytes(content)
        members["simulation.so"] = Toolchain(folder, host).library(project.simulation(), FLAGS)

    def bytes_of(role: str) -> int:
        return sum(
            x.size * dtype_named(x.dtype).itemsize for x in project.ports.ports if x.role == role
        )

    return Compiled(
        Partition(
            target=target.name, binary="simulation.so", machine=host.machine, features=host.features
        ),
        members,
        listing.layers(program),
        [bytes_of(SCRATCH)],
        bytes_of(WEIGHTS),
        listings=[
            ("schedule", "txt", _schedule(design, estimate)),
            ("hls", "cpp", project.files["model.cpp"].decode()),
        ],
        signatures=[Signature(fpga_estimate=estimate)],
    )


def _estimate(design: Design, options: FpgaOptions) -> FpgaEstimate:
    found = FpgaEstimate(part=options.part, clock_mhz=options.clock_mhz)
    found.dsps, found.brams, found.cycles = design.dsps, design.brams, design.cycles
    found.dsp_budget, found.bram_budget = options.dsps, options.brams
    for process in design.processes:
        own, layer = process.function, process.layer.main.layer
        costs = {"dsps": own.dsps, "brams": own.brams, "cycles": own.cycles}
        found.functions.add(
            name=process.name, layer=layer, schedule=fitting.describe(process), **costs
        )
    return found


def _schedule(design: Design, estimate: FpgaEstimate) -> str:
    lines = []
    for process, x in zip(design.processes, estimate.functions):
        places = ", ".join(sorted(storage.kind for storage in design.written_by(process)))
        lines += [
            f"{x.layer!r}: {x.name}, with {x.schedule}, to {places}",
            f"  an estimated {x.cycles:,} cycles, {x.dsps:,} DSP slices and {x.brams:,} block RAMs",
        ]
    return "\n".join(lines) + "\n"
