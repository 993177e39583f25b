"""The CPU back end: lower to kernels, emit them as MLIR, compile and link."""

import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from mlir import ir

from tensormill.cpus import Cpu
from tensormill.ir import dialect, work
from tensormill.ir.graph import Graph
from tensormill.targets import Target
from tensormill.tensors import format_shape
from tensormill.v1 import bundle_pb2
from tensormill.v1.stages_pb2 import CodegenOptions
from tensormill_codegen.backend import Compiled
from tensormill_codegen.sharing import share_constants
from tensormill_codegen.targets.cpu import integer_types, toolchain
from tensormill_codegen.targets.cpu.addresses import Addresses, weights_file, weights_fingerprint
from tensormill_codegen.targets.cpu.kernels.base import Code
from tensormill_codegen.targets.cpu.lowering import lower
from tensormill_codegen.targets.cpu.program import Function, Layer, Program, Step
from tensormill_codegen.targets.cpu.tables import Emitted, write_tables

# Fixed, and not by the number of processors, so that the binary is the same on every machine.
_FUNCTIONS_IN_A_UNIT = 16
_MAX_COMPILERS = 8


def compile_graph(graphs: Sequence[Graph], target: Target, options: CodegenOptions) -> Compiled:
    assert isinstance(target, Cpu)
    target = replace(target, winograd=not options.no_winograd)
    program = lower(
        share_constants([integer_types.fit_to(graph, target) for graph in graphs]), target
    )
    addresses = Addresses.of(program)
    functions = list(program.functions.values())
    emitted: dict[str, Emitted] = {}
    texts, units = [], {}
    compilers = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_COMPILERS))
    with tempfile.TemporaryDirectory() as folder, compilers:
        tools = toolchain.Toolchain(target, Path(folder))
        warming = compilers.submit(tools.warm_up)
        for start in range(0, len(functions), _FUNCTIONS_IN_A_UNIT):
            text, llvm_ir = _emit(functions[start : start + _FUNCTIONS_IN_A_UNIT], target, emitted)
            texts.append(text)
            name = f"kernels{start}"
            units[name] = compilers.submit(tools.compile_kernels, name, llvm_ir)
        fingerprint = weights_fingerprint(program)
        tools.compile_tables(
            "tables", write_tables(graphs, program, addresses, emitted, target, fingerprint)
        )
        assembly = [unit.result() for unit in units.values()]
        warming.result()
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
        layers=[[*map(_describe, entry.layers)] for entry in program.entries],
        arena_bytes=addresses.arena_bytes,
        constants_bytes=addresses.constants_bytes,
        listings=[
            ("schedule", "txt", _schedule(program)),
            ("kernels", "mlir", "".join(texts)),
            ("assembly", "s", "".join(assembly)),
        ],
    )


def _emit(functions: Sequence[Function], cpu: Cpu, emitted: dict[str, Emitted]) -> tuple[str, str]:
    """The functions as MLIR and as LLVM IR."""
    with dialect.context(), ir.Location.unknown():
        module = ir.Module.create()
        for function in functions:
            code = Code(module, function.name, cpu, function.arguments)
            with code.body():
                function.kernel.emit(code)
            emitted[function.name] = Emitted(code.tasks, code.scratch_offsets)
        module.operation.verify()
        toolchain.run_passes(module, "canonicalize", "cse")
        return str(module), toolchain.to_llvm_ir(module)


def _describe(layer: Layer) -> bundle_pb2.Layer:
    source, view = layer.ops[-1].source, layer.result
    result = bundle_pb2.StridedTensor(dtype=view.dtype.name, shape=view.shape, strides=view.strides)
    return bundle_pb2.Layer(
        name=layer.ops[-1].layer,
        op=layer.main.source.op if layer.main.source else "",
        kernel=layer.method,
        fused=[op.op for op in layer.ops],
        precision=work.precision(layer.main),
        main=layer.main.layer,
        result=result if source and source.exact else None,
    )


def _schedule(program: Program) -> str:
    def names(steps: Sequence[Step]) -> str:
        return ", ".join(step.function.name for step in steps) or "nothing"

    lines = [f"at load: {names(program.preparing)}"]
    for number, entry in enumerate(program.entries):
        lines += [f"// signature {number}"] * (len(program.entries) > 1)
        start = 0
        for layer in entry.layers:
            view, ops = layer.result, ", ".join(op.op for op in layer.ops)
            lines += [
                f"{layer.ops[-1].layer!r} = {ops} by {layer.method}",
                f"  {view.dtype} {format_shape(view.shape)}, strides {list(view.strides)}",
                f"  calls {names(entry.running[start : layer.end])}",
            ]
            start = layer.end
    return "\n".join(lines) + "\n"
