"""This module measures this processor's peak rates of multiply-accumulates and memory reads."""

import ctypes
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensormill.targets.cpus import FAMILY, Cpu
from tensormill_codegen.tools import Zig

_SUMS, _ROUNDS = 12, 1 << 20
_BYTES = 512 << 20
# The empty assembly hides the factors, so that no product can be moved out of the loop.
_SOURCE = """
typedef {element} Vector __attribute__((vector_size({bytes})));
#define EXPORT extern "C" __attribute__((visibility("default"))) int

EXPORT multiply() {{
  Vector sums[{sums}] = {{}}, x = {{}}, y = {{}}, product;
  for (long n = 0; n < {rounds}; n++)
#pragma unroll
    for (auto &sum : sums) {{
      asm volatile("" : "+{register}"(x), "+{register}"(y));
      {step};
    }}
  for (auto &sum : sums) x += sum;
  return x[0];
}}

EXPORT sum_up(const long *data, long count) {{
  long total = 0;
  for (long n = 0; n < count; n++) total += data[n];
  return total;
}}
"""


@dataclass(frozen=True)
class Load:
    """A load is a run that does a known number of multiply-accumulates or byte reads."""

    run: Callable[[], object]
    amount: int


def _step(cpu: Cpu, precision: str) -> tuple[str, str, int]:
    """Return the element type, the quickest exact statement, and its products in 32 bits."""
    if precision != "int8":
        return "float", "sum += x * y", 1
    if not cpu.x86_level:
        raise SystemExit("the peak of int8 is only measured on x86-64")
    operands = ': "+v"(sum), "=&v"(product) : "v"(x), "v"(y)'
    if cpu.has_dot:
        encoding = "%{vex%}" * (cpu.x86_level == 3)
        return "int", f'asm("{encoding} vpdpbusd %2, %3, %0" {operands})', 4
    return "int", f'asm("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" {operands})', 2


def loads(precision: str, threads: int) -> tuple[Load, Load]:
    """Return a load that only multiplies in registers, and one that only reads."""
    cpu = FAMILY.default()
    assert isinstance(cpu, Cpu)
    element, step, products = _step(cpu, precision)
    source = _SOURCE.format(
        element=element,
        bytes=cpu.vector_bits // 8,
        sums=_SUMS,
        rounds=_ROUNDS,
        register="v" if cpu.x86_level else "w",
        step=step,
    )
    with tempfile.TemporaryDirectory() as folder:
        zig = Zig(Path(folder))
        Path(folder, "peak.cpp").write_text(source)
        zig.run("clang", *cpu.clang_flags, "-O2", "-fPIC", "-c", "peak.cpp")
        zig.run("build-lib", "-dynamic", "-fno-compiler-rt", "-femit-bin=peak.so", "peak.o")
        library = ctypes.CDLL(f"{folder}/peak.so")
    library.sum_up.argtypes = ctypes.c_void_p, ctypes.c_long
    pool, parts = ThreadPoolExecutor(threads), np.ones((threads, _BYTES // 8 // threads), np.int64)
    macs = threads * _ROUNDS * _SUMS * products * cpu.vector_bits // 32
    return (
        Load(lambda: [*pool.map(lambda _: library.multiply(), parts)], macs),
        Load(lambda: [*pool.map(lambda x: library.sum_up(x.ctypes.data, x.size), parts)], _BYTES),
    )
