"""This module compiles MLIR to a shared library."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlir.dialects import llvm

from tensormill.targets.cpus import Cpu
from tensormill_codegen.tools import ZIG, Zig, run_passes

RUNTIME = Path(__file__).parent / "runtime"
RUNTIME_FLAGS = ["-std=gnu11", "-fvisibility=hidden"]
_SOURCES = "model.c", "run.c", "memory.c", "pool.c", "processor.c", "session.c"
_OLDEST_GLIBC = "2.28"
_TO_LLVM = "convert-scf-to-cf", "convert-to-llvm", "reconcile-unrealized-casts"
# The kernels come vectorized and unrolled to fit the registers.
_KERNEL_FLAGS = (
    "-O2",
    "-fno-unroll-loops",
    "-fno-vectorize",
    "-fno-slp-vectorize",
    "-falign-loops=32",
    # It finds nothing in them, and takes a twentieth of the time.
    *("-mllvm", "-opt-disable=loop-load-elim"),
)


def to_llvm_ir(module: Any) -> str:
    """Lower the module in place, and return its LLVM IR."""
    run_passes(module, *_TO_LLVM)
    return str(llvm.translate_module_to_llvmir(module.operation))


@dataclass(frozen=True)
class Toolchain(Zig):
    cpu: Cpu

    def compile_kernels(self, name: str, llvm_ir: str) -> str:
        """Make `name.o`, and return its assembly."""
        (self.folder / f"{name}.ll").write_text(llvm_ir)
        self._clang(*self.cpu.clang_flags, *_KERNEL_FLAGS, "-S", f"{name}.ll")
        self._clang(*self.cpu.clang_flags, "-c", f"{name}.s")
        return (self.folder / f"{name}.s").read_text()

    def compile_tables(self, name: str, source: str) -> str:
        """Make `name.o`, and return that name."""
        (self.folder / f"{name}.c").write_text(source)
        headers = "-ffreestanding", "-nostdinc", f"-I{ZIG / 'lib' / 'include'}", f"-I{RUNTIME}"
        self._clang("-O1", "-fvisibility=hidden", *headers, "-c", f"{name}.c")
        return name

    def link(self, objects: list[str]) -> bytes:
        """Link the objects with the runtime.

        That is built for the oldest processor, so that it can refuse one.
        """
        sources = (*_SOURCES, "units.c") if self.cpu.self_check else _SOURCES
        return self._shared(
            "model.so",
            *("-cflags", *RUNTIME_FLAGS),
            *("--", *(str(RUNTIME / source) for source in sources)),
            *(f"{object_name}.o" for object_name in objects),
            is_reused=True,
        )

    def library(self, source: str, flags: Sequence[str]) -> bytes:
        """Build a shared library from C++ that needs only the C library."""
        (self.folder / "library.cpp").write_text(source)
        plain = "-fno-exceptions", "-fno-rtti", "-fvisibility=hidden", "-w", "-O2"
        return self._shared("library.so", "-cflags", *plain, *flags, "--", "library.cpp")

    def _shared(self, name: str, *arguments: str, is_reused: bool = False) -> bytes:
        self.run(
            *("build-lib", "-dynamic", "-target", f"{self.cpu.triple}.{_OLDEST_GLIBC}"),
            *("-mcpu", "baseline", "-OReleaseFast", "-fstrip", "-lc", "-fsoname=model.so"),
            # Or its calls to its own functions could reach another model's.
            "-Bsymbolic",
            # Building Zig's support library would take seconds, and the kernels need none of it.
            *("-fno-compiler-rt", f"-femit-bin={name}", "-z", "defs", *arguments),
            is_reused=is_reused,
        )
        return (self.folder / name).read_bytes()

    def _clang(self, *arguments: str) -> None:
        self.run("clang", f"--target={self.cpu.triple}", "-fPIC", "-w", *arguments)
