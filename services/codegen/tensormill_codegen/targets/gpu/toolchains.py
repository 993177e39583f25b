"""This module compiles MLIR's `gpu` dialect to PTX, an AMD code object or SPIR-V.

It needs no vendor's tools.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import gpu as gpu_dialect
from mlir.dialects import llvm

from tensormill.targets.gpus import Gpu
from tensormill_codegen.tools import Zig, run_passes

_MODULE = "kernels"
_SPIRV_NEEDS = (
    "#spirv.target_env<#spirv.vce<v1.3, [Shader, Int64], [SPV_KHR_storage_buffer_storage_class]>,"
    " #spirv.resource_limits<>>"
)
_BARE = "use-bare-ptr-memref-call-conv index-bitwidth=32"


@dataclass(frozen=True)
class Binary:
    content: bytes
    suffix: str
    assembly: str


def new_module(gpu: Gpu) -> tuple[Any, Any]:
    """Return a module, and the one inside it for the kernels."""
    module = ir.Module.create()
    module.operation.attributes["gpu.container_module"] = ir.UnitAttr.get()
    if gpu.api == "vulkan":
        module.operation.attributes["spirv.target_env"] = ir.Attribute.parse(_SPIRV_NEEDS)
    name = {"sym_name": ir.StringAttr.get(_MODULE)}
    inner = ir.Operation.create(
        "gpu.module", attributes=name, regions=1, ip=ir.InsertionPoint(module.body)
    )
    inner.regions[0].blocks.append()
    return module, inner


def translate(module: Any, gpu: Gpu, zig: Zig, name: str) -> Callable[[], Binary]:
    """Lower the module in place, and return a function that finishes the binary.

    Any thread may call the result, which needs no MLIR.
    """
    if gpu.api == "vulkan":
        binary = _spirv(module)
        return lambda: binary
    to = (
        f"nvvm{{{_BARE}}}"
        if gpu.api == "cuda"
        else f"rocdl{{chipset={gpu.chip} runtime=HIP {_BARE}}}"
    )
    passes = "scf-to-cf", f"gpu-to-{to}", "vector-to-llvm"
    inside = ",".join(f"convert-{name}" for name in passes)
    run_passes(module, f"gpu.module({inside},reconcile-unrealized-casts)")
    (zig.folder / f"{name}.ll").write_text(
        str(llvm.translate_module_to_llvmir(module.body.operations[0].operation))
    )
    return lambda: _ptx(gpu, zig, name) if gpu.api == "cuda" else _code_object(gpu, zig, name)


def _ptx(gpu: Gpu, zig: Zig, name: str) -> Binary:
    # The oldest PTX that has the chip, so that old drivers take it.
    version = "+ptx80" if gpu.has_warpgroups else "+ptx78"
    chip = "--target=nvptx64-nvidia-cuda", f"-march={gpu.chip}", f"--cuda-feature={version}"
    zig.run(
        "clang", *chip, "-w", "-O2", "-fno-unroll-loops", "-S", f"{name}.ll", "-o", f"{name}.ptx"
    )
    text = (zig.folder / f"{name}.ptx").read_text()
    return Binary(text.encode(), "ptx", text)


def _code_object(gpu: Gpu, zig: Zig, name: str) -> Binary:
    chip = (
        "--target=amdgcn-amd-amdhsa",
        f"-mcpu={gpu.chip}",
        "-nogpulib",
        "-mcode-object-version=5",
        "-w",
    )
    zig.run("clang", *chip, "-O2", "-fno-unroll-loops", "-S", f"{name}.ll")
    zig.run("clang", *chip, "-c", f"{name}.s")
    zig.run("ld.lld", "-shared", "--no-undefined", f"{name}.o", "-o", f"{name}.hsaco")
    made = zig.folder / name
    return Binary(
        made.with_suffix(".hsaco").read_bytes(), "hsaco", made.with_suffix(".s").read_text()
    )


def _spirv(module: Any) -> Binary:
    run_passes(
        module,
        "gpu.module(convert-math-to-spirv)",
        "convert-gpu-to-spirv",
        "spirv.module(spirv-lower-abi-attrs,spirv-update-vce)",
        "spirv-attach-target",
    )
    by_name = {op.operation.name: op.operation for op in module.body.operations}
    text, block = str(by_name["spirv.module"]) + "\n", by_name["gpu.module"].regions[0].blocks[0]
    for op in list(block.operations):
        op.erase()
    block.append(by_name["spirv.module"])
    run_passes(module, "gpu-module-to-binary")
    (made,) = module.body.operations[0].attributes["objects"]
    return Binary(bytes(gpu_dialect.ObjectAttr(made).object), "spv", text)
