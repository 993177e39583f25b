"""This module is the CPU back end: it lowers to kernels, emits them as MLIR, compiles and links."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from mlir import ir

from tensormill.ir import dialect, top
from tensormill.ir.contents import Contents
from tensormill.ir.graph import Graph, label
from tensormill.ir.value import Source
from tensormill.targets import Target
from tensormill.targets.cpus import WINOGRAD, Cpu
from tensormill.v1 import bundle_pb2
from tensormill.v1.stages_pb2 import CodegenOptions
from tensormill_codegen import listing
from tensormill_codegen.backend import Compiled
from tensormill_codegen.lowering import lower
from tensormill_codegen.program import Function, Program
from tensormill_codegen.sharing import share_constants
from tensormill_codegen.slots import Slots
from tensormill_codegen.targets.cpu import integer_types, toolchain
from tensormill_codegen.targets.cpu.addresses import Addresses, weights_file, weights_fingerprint
from tensormill_codegen.targets.cpu.denormals import Flushing, without_slow_weights
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel
from tensormill_codegen.targets.cpu.lowering import Lowering
from tensormill_codegen.targets.cpu.steps import Emitted, Steps
from tensormill_codegen.targets.cpu.tables import write_tables
from tensormill_codegen.tools import compilers, run_passes
from tensormill_codegen.tuning import Tuning

# Fixed, and not by the number of processors, so that the binary is the same on every machine.
_FUNCTIONS_IN_A_UNIT = 16
_OPEN_FORMAT = 3


def lower_graphs(
    graphs: Sequence[Graph], target: Target, options: CodegenOptions, tuning: Tuning
) -> Callable[[], Compiled]:
    assert isinstance(target, Cpu)
    target = replace(target, winograd=WINOGRAD.of(options))
    graphs = [*map(_untrimmed, graphs)]
    fitted = share_constants([integer_types.fit_to(graph, target) for graph in graphs])
    fitted, flushing = (
        without_slow_weights(fitted) if target.x86_level else (fitted, Flushing(set(), set()))
    )
    program = lower(fitted, Lowering(target, tuning, fitted))
    return partial(_compile, graphs, program, flushing, target)


def _untrimmed(graph: Graph) -> Graph:
    """Give an open size to each output that is cut to a length, as beside an accelerator."""
    contents, outputs = Contents(), dict(graph.outputs)
    for name, x in graph.outputs.items():
        if isinstance(x, top.Trim):
            outputs[name] = top.narrow(
                x.x, x.axis, 0, contents.measure(x.length, 0, x.shape[x.axis])
            )
            label(outputs[name], Source(name, "output", exact=False))
    return Graph(graph.inputs, outputs, {**graph.measures, **contents.measures})


def _compile(
    graphs: Sequence[Graph], program: Program, flushing: Flushing, target: Cpu
) -> Compiled:
    addresses = Addresses.of(program)
    functions = list(program.functions.values())
    emitted: dict[str, Emitted] = {}
    steps = Steps(addresses, emitted, Slots())
    texts, units = [], {}
    with tempfile.TemporaryDirectory() as folder, compilers() as pool:
        tools = toolchain.Toolchain(Path(folder), target)
        for start in range(0, len(functions), _FUNCTIONS_IN_A_UNIT):
            text, llvm_ir = _emit(
                functions[start : start + _FUNCTIONS_IN_A_UNIT], target, steps.slots, emitted
            )
            texts.append(text)
            name = f"kernels{start}"
            units[name] = pool.submit(tools.compile_kernels, name, llvm_ir)
        fingerprint = weights_fingerprint(program)
        tools.compile_tables(
            "tables", write_tables(graphs, program, steps, flushing, target, fingerprint)
        )
        assembly = [unit.result() for unit in units.values()]
        binary = tools.link([*units, "tables"])

    partition = bundle_pb2.Partition(
        target=target.name,
        binary="model.so",
        weights="weights.bin",
        machine=target.machine,
        features=target.features,
    )
    return Compiled(
        partition,
        members={
            partition.weights: weights_file(program, fingerprint),
            partition.binary: binary,
            "model.h": (toolchain.RUNTIME / "model.h").read_bytes(),
        },
        layers=listing.layers(program),
        arena_bytes=addresses.typical_bytes,
        constants_bytes=addresses.constants_bytes,
        listings=[
            ("schedule", "txt", listing.schedule(program)),
            ("kernels", "mlir", "".join(texts)),
            ("assembly", "s", "".join(assembly)),
        ],
        format_version=1 if all(graph.is_fixed for graph in graphs) else _OPEN_FORMAT,
    )


def _emit(
    functions: Sequence[Function], cpu: Cpu, slots: Slots, emitted: dict[str, Emitted]
) -> tuple[str, str]:
    """Return the functions as MLIR and as LLVM IR."""
    with dialect.context(), ir.Location.unknown():
        module = ir.Module.create()
        for function in functions:
            code = Code(module, function.name, cpu, function.arguments, slots)
            assert isinstance(function.kernel, Kernel)
            with code.body():
                function.kernel.emit(code)
            emitted[function.name] = Emitted(code.tasks, code.scratch_bytes, code.more_arguments)
        module.operation.verify()
        run_passes(module, "canonicalize", "cse")
        return str(module), toolchain.to_llvm_ir(module)
