"""This module is the CPU back end: it lowers to kernels, emits them as MLIR, compiles and links."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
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
from tensormill.v1.stages_pb2 import CodegenOptions, KernelUnit
from tensormill_codegen import listing
from tensormill_codegen.backend import Compiled
from tensormill_codegen.lowering import lower
from tensormill_codegen.program import Function, Program
from tensormill_codegen.sharing import share_constants
from tensormill_codegen.slots import Slots
from tensormill_codegen.targets.cpu import half_types, integer_types, pairing, reuse, toolchain
from tensormill_codegen.targets.cpu.addresses import Addresses
from tensormill_codegen.targets.cpu.denormals import Flushing, without_slow_weights
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel
from tensormill_codegen.targets.cpu.lowering import Lowering
from tensormill_codegen.targets.cpu.steps import RUN_SYMBOLS, Emitted, Steps
from tensormill_codegen.targets.cpu.tables import write_index, write_tables
from tensormill_codegen.targets.cpu.weights import WeightsFile
from tensormill_codegen.tools import compilers, run_passes
from tensormill_codegen.tuning import Tuning

# Fixed, and not by the number of processors, so that the binary is the same on every machine.
_FUNCTIONS_IN_A_UNIT = 16
_OPEN_FORMAT = 3


@dataclass(frozen=True)
class _Lowered:
    cpu: Cpu
    program: Program
    flushing: Flushing


@dataclass(frozen=True)
class _Objects:
    """These are one program's object files, and what the bundle says of it."""

    tables: Future[str]
    # By each file's name.
    units: dict[str, Future[KernelUnit]]
    level: bundle_pb2.Level
    schedule: str
    kernels: str


def lower_graphs(
    graphs: Sequence[Graph], target: Target, options: CodegenOptions, tuning: Tuning
) -> Callable[[], Compiled]:
    assert isinstance(target, Cpu)
    graphs = [*map(_untrimmed, graphs)]
    every = [replace(x, winograd=WINOGRAD.of(options)) for x in target.levels or [target]]
    lowered = []
    for cpu in [x for x in every if not target.levels or _gains(graphs, x)]:
        typed = (half_types.fit_to(integer_types.fit_to(x, cpu), cpu) for x in graphs)
        fitted = share_constants([*typed])
        fitted, flushing = (
            without_slow_weights(fitted) if cpu.x86_level else (fitted, Flushing(set(), set()))
        )
        lowering = Lowering(cpu, tuning, fitted)
        if level := cpu.name.removeprefix(target.name):
            tuning.enter(cpu.name)
            lowering.program.suffix = level.replace("-", "_")
        lowered.append(_Lowered(cpu, lower(fitted, lowering), flushing))
    return partial(_compile, graphs, lowered, target, {x.key: x for x in options.earlier_units})


def _gains(graphs: Sequence[Graph], cpu: Cpu) -> bool:
    """Tell whether a level would run the model faster than the one that it extends."""
    ops = (op for graph in graphs for op in graph.values)
    if cpu.has_adders:
        return any(pairing.share_of_time(op, cpu) < 1 for op in ops)
    return not cpu.has_dot or any(op.op.startswith(("int_", "block_")) for op in ops)


def _untrimmed(graph: Graph) -> Graph:
    """Give an open size to each output that is cut to a length, as beside an accelerator."""
    contents, outputs = Contents(), dict(graph.outputs)
    for name, x in graph.outputs.items():
        if isinstance(x, top.Trim):
            outputs[name] = top.narrow(
                x.x, x.axis, 0, contents.measure(x.length, 0, x.shape[x.axis])
            )
            label(outputs[name], Source(name, "output", False, layer=x.layer))
    return Graph(graph.inputs, outputs, {**graph.measures, **contents.measures})


def _objects(
    graphs: Sequence[Graph],
    lowered: _Lowered,
    weights: WeightsFile,
    tools: toolchain.Toolchain,
    pool: Executor,
    earlier: Mapping[str, KernelUnit],
) -> _Objects:
    cpu, program = lowered.cpu, lowered.program
    addresses = Addresses.of(program, weights.offsets)
    emitted: dict[str, Emitted] = {}
    functions, steps = [*program.functions.values()], Steps(addresses, emitted, Slots(*RUN_SYMBOLS))
    texts, units, key = [], {}, reuse.first_key(cpu)
    for start in range(0, len(functions), _FUNCTIONS_IN_A_UNIT):
        some = functions[start : start + _FUNCTIONS_IN_A_UNIT]
        name, key = f"kernels{start}{program.suffix}", reuse.next_key(key, some)
        if unit := earlier.get(key):
            emitted |= reuse.replay(unit, steps.slots)
            units[name] = pool.submit(_placed, tools, name, unit)
        else:
            count, own = len(steps.slots), dict[str, Emitted]()
            text, llvm_ir = emit(some, cpu, steps.slots, own)
            reuse.record(unit := KernelUnit(key=key, mlir=text), own, steps.slots.since(count))
            emitted |= own
            units[name] = pool.submit(_compiled, tools, name, unit, llvm_ir)
        texts.append(unit.mlir)
    source = write_tables(graphs, program, steps, lowered.flushing, cpu, weights)
    tables = pool.submit(tools.compile_tables, f"tables{program.suffix}", source)
    level = bundle_pb2.Level(target=cpu.name)
    for layers, arena in zip(listing.layers(program), addresses.typical_bytes):
        level.signatures.add(
            layers=layers, arena_bytes=arena, constants_bytes=addresses.constants_bytes
        )
    kernels = listing.with_callers("".join(texts), program, "//")
    return _Objects(tables, units, level, listing.schedule(program), kernels)


def _compiled(tools: toolchain.Toolchain, name: str, unit: KernelUnit, llvm_ir: str) -> KernelUnit:
    unit.assembly = tools.compile_kernels(name, llvm_ir)
    unit.object_file = (tools.folder / f"{name}.o").read_bytes()
    return unit


def _placed(tools: toolchain.Toolchain, name: str, unit: KernelUnit) -> KernelUnit:
    (tools.folder / f"{name}.o").write_bytes(unit.object_file)
    return unit


def _compile(
    graphs: Sequence[Graph],
    lowered: Sequence[_Lowered],
    target: Cpu,
    earlier: Mapping[str, KernelUnit],
) -> Compiled:
    weights = WeightsFile(programs := [x.program for x in lowered])
    with tempfile.TemporaryDirectory() as folder, compilers() as pool:
        every = [
            _objects(graphs, x, weights, toolchain.Toolchain(Path(folder), x.cpu), pool, earlier)
            for x in lowered
        ]
        tools = toolchain.Toolchain(Path(folder), target)
        index = tools.compile_tables("index", write_index(programs))
        units = [[unit.result() for unit in x.units.values()] for x in every]
        assembly = [
            listing.with_callers("".join(unit.assembly for unit in own), program, "#")
            for own, program in zip(units, programs)
        ]
        binary = tools.link(
            [*(name for x in every for name in (*x.units, x.tables.result())), index]
        )

    def joined(comment: str, texts: Iterable[str]) -> str:
        headings = (f"{comment} {x.cpu.name}\n" * bool(target.levels) for x in lowered)
        return "".join(reversed([*map(str.__add__, headings, texts)]))

    first = every[0].level.signatures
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
            partition.weights: weights.chunks(),
            partition.binary: binary,
            "model.h": (toolchain.RUNTIME / "model.h").read_bytes(),
        },
        layers=[[*x.layers] for x in first],
        arena_bytes=[x.arena_bytes for x in first],
        constants_bytes=first[0].constants_bytes,
        listings=[
            ("schedule", "txt", joined("#", (x.schedule for x in every))),
            ("kernels", "mlir", joined("//", (x.kernels for x in every))),
            ("assembly", "s", joined("#", assembly)),
        ],
        levels=[x.level for x in every if target.levels],
        units=[unit for own in units for unit in own if unit.key],
        format_version=1 if all(graph.is_fixed for graph in graphs) else _OPEN_FORMAT,
    )


def emit(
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
        run_passes(module, "cse")  # LLVM would only repeat what `canonicalize` does
        return dialect.text_of(module.operation), toolchain.to_llvm_ir(module)
