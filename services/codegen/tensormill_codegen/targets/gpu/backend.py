"""The GPU back end lowers to tile programs, maps them to threads, and compiles those."""

import json
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mlir import ir

from tensormill.common.messages import to_dict
from tensormill.ir import dialect, sizes
from tensormill.ir.graph import Graph
from tensormill.runtime.bundle import FORMAT_VERSION, Content
from tensormill.targets import Target
from tensormill.targets.gpus import Gpu
from tensormill.v1.bundle_pb2 import Launches, Partition
from tensormill.v1.stages_pb2 import CodegenOptions
from tensormill_codegen import listing
from tensormill_codegen.backend import Compiled
from tensormill_codegen.lowering import lower
from tensormill_codegen.program import Function, Program
from tensormill_codegen.sharing import share_constants
from tensormill_codegen.targets.gpu import emitting, toolchains
from tensormill_codegen.targets.gpu.code import Code
from tensormill_codegen.targets.gpu.cuda import CudaCode
from tensormill_codegen.targets.gpu.half_precision import with_fusible_casts
from tensormill_codegen.targets.gpu.launches import Planner, constant_arguments, weights_file
from tensormill_codegen.targets.gpu.llvm_code import RocmCode
from tensormill_codegen.targets.gpu.lowering import Lowering
from tensormill_codegen.targets.gpu.mapping import Mapping
from tensormill_codegen.targets.gpu.merging import with_merged_products
from tensormill_codegen.targets.gpu.vulkan import VulkanCode
from tensormill_codegen.tools import Zig, compilers, run_passes
from tensormill_codegen.traced.base import Arrays, Kernel
from tensormill_codegen.tuning import Tuning

# By target and tuning key: the tilings that were measured to beat the estimate's on a chip.
MEASURED = Path(__file__).with_name("measured.json")
_FUNCTIONS_IN_A_UNIT = 8
_BUILDERS: dict[str, type[Code]] = {"cuda": CudaCode, "rocm": RocmCode, "vulkan": VulkanCode}
# A listing's suffix, and how a comment starts in it.
_ASSEMBLY = {"cuda": ("ptx", "//"), "rocm": ("s", ";"), "vulkan": ("mlir", "//")}


def lower_graphs(
    graphs: Sequence[Graph], target: Target, options: CodegenOptions, tuning: Tuning
) -> Callable[[], Compiled]:
    assert isinstance(target, Gpu)
    tuning.defaults = json.loads(MEASURED.read_bytes()).get(target.name, {})
    graphs = [with_merged_products(with_fusible_casts(graph)) for graph in graphs]
    return partial(
        _compile, graphs, lower(share_constants(graphs), Lowering(target, tuning)), target
    )


def _compile(graphs: Sequence[Graph], program: Program, gpu: Gpu) -> Compiled:
    functions, described = list(program.functions.values()), dict[str, Launches.Function]()
    constants, planner = constant_arguments(program), Planner(program)
    # A SPIR-V module has one entry point.
    size, texts, units = 1 if gpu.api == "vulkan" else _FUNCTIONS_IN_A_UNIT, [], []
    with tempfile.TemporaryDirectory() as folder, compilers() as pool:
        for start in range(0, len(functions), size):
            with dialect.context(), ir.Location.unknown():
                module, inner = toolchains.new_module(gpu)
                inside = [
                    _emit(function, inner, gpu, constants[function.name], planner)
                    for function in functions[start : start + size]
                ]
                module.operation.verify()
                run_passes(module, "canonicalize", "cse")
                texts.append(dialect.text_of(module.operation))
                finish = toolchains.translate(module, gpu, Zig(Path(folder)), f"kernels{start}")
            units.append((inside, pool.submit(finish)))
        members: dict[str, Content] = {"weights.bin": weights_file(program)}
        for number, (inside, unit) in enumerate(units):
            members[member := f"kernels{number}.{unit.result().suffix}"] = unit.result().content
            for function in inside:
                function.member, described[function.name] = member, function

    members["launches.json"] = json.dumps(to_dict(planner.finish(graphs, described))).encode()
    suffix, comment = _ASSEMBLY[gpu.api]
    assembly = "".join(unit.result().assembly for _, unit in units)
    return Compiled(
        Partition(target=gpu.name, binary="launches.json", weights="weights.bin"),
        members,
        listing.layers(program),
        planner.arena_bytes,
        planner.constants_bytes,
        format_version=FORMAT_VERSION,
        listings=[
            ("schedule", "txt", listing.schedule(program)),
            ("kernels", "mlir", listing.with_callers("".join(texts), program, "//")),
            ("assembly", suffix, listing.with_callers(assembly, program, comment)),
        ],
    )


def _emit(
    function: Function, module: Any, gpu: Gpu, constants: set[int], planner: Planner
) -> Launches.Function:
    assert isinstance(function.kernel, Kernel)
    program, bound = function.kernel.trace(Arrays())
    code = _BUILDERS[gpu.api](module, function.name, gpu, program.threads, planner.slots)
    with code.body():
        emitting.emit(code, Mapping(program, gpu, bound), function.arguments, constants)
    described = Launches.Function(
        name=function.name,
        threads=program.threads,
        can_fail=code.can_fail,
        shared_bytes=code.dynamic_shared_bytes,
        awaits_inputs=gpu.overlaps_launches,
        sizes=[planner.slots[size] for size in code.sizes],
    )
    planner.set(described, blocks=program.blocks, rounds=sizes.smaller(code.iterations, 2**62))
    return described
