"""This module describes the processors that the CPU target compiles for."""

from dataclasses import dataclass, replace
from typing import Any

from tensormill.errors import UnsupportedError
from tensormill.targets import NEVER_RUN, Device, Family, Target, host
from tensormill.targets.options import Option

WINOGRAD = Option("winograd", True, "Use Winograd's and Strassen's methods where they are quicker.")


@dataclass(frozen=True, kw_only=True)
class Cpu(Target):
    # As `uname -m` prints it, and the instruction sets as Linux names them.
    machine: str
    features: tuple[str, ...]
    has_fma: bool
    # For Clang, and for Zig, which compiles the runtime for the oldest processor of the kind.
    clang_flags: tuple[str, ...]
    triple: str
    # A low figure for the kind, so that blocks sized by it fit on most chips.
    l2_bytes: int = 512 << 10
    x86_level: int = 0
    winograd: bool = True
    takes_open_sizes: bool = True
    # Whether one instruction adds four products of bytes to a 32-bit sum.
    has_dot: bool = False
    # Whether one adds two products of bfloat16, and the unit that multiplies whole matrices.
    has_bf16: bool = False
    matrix_unit: str = ""
    # The first generation of AMD's Zen that it is tuned for, if any. The code runs on others too.
    zen: int = 0
    options: tuple[Option[Any], ...] = (WINOGRAD,)
    # The processors that one binary has code for, if several. It takes the last that it can run.
    levels: tuple["Cpu", ...] = ()

    @property
    def has_adders(self) -> bool:
        """Tell whether floats are added beside the multipliers, and at the same time."""
        return bool(self.zen)

    @property
    def multipliers(self) -> int:
        """Return the vectors that it multiplies in a cycle. Zen 4 takes each in two halves."""
        return 1 if self.zen == 4 else 2

    @property
    def folds_broadcasts(self) -> bool:
        """Tell whether a broadcast takes an arithmetic unit, unless it is part of an operation.

        Zen 5 has twice the arithmetic for each load, so there the further loads would cost more.
        """
        return self.zen == 4

    @property
    def self_check(self) -> str:
        """Return the runtime's function that tries those two at load, if it has either."""
        return (name := self.matrix_unit or "bf16" * self.has_bf16) and f"check_{name}"

    def is_default_for(self, precision: str) -> bool:
        """Tell whether `cpu` may stand for it. A build needs only what makes it quicker."""
        is_quicker = {"bf16": self.has_bf16, "int8": bool(self.matrix_unit)}.get(precision, False)
        return is_quicker or not self.self_check


# The precisions whose weights are quantized in blocks.
IN_BLOCKS = ("w8", "w4")
_PRECISIONS = ("f32", "f16", "bf16", "int8", *IN_BLOCKS)


def _with_dot(cpu: Cpu, suffix: str, title: str, feature: str, *flags: str) -> Cpu:
    return replace(
        cpu,
        name=f"{cpu.name}-{suffix}",
        summary=f"{cpu.summary}, and {title}",
        features=(*cpu.features, feature),
        clang_flags=(*cpu.clang_flags, *flags),
        has_dot=True,
    )


def _x86(level: int, summary: str, bits: int, features: str, tested: str) -> Cpu:
    return Cpu(
        name=f"cpu:x86-64-v{level}",
        summary=summary,
        precisions=_PRECISIONS,
        vector_bits=bits,
        vector_registers=32 if bits == 512 else 16,
        machine="x86_64",
        features=tuple(features.split()),
        tested=tested,
        has_fma=level >= 3,
        clang_flags=(f"-march=x86-64-v{level}", f"-mprefer-vector-width={bits}"),
        triple="x86_64-linux-gnu",
        x86_level=level,
    )


_V2 = "cx16 lahf_lm popcnt pni ssse3 sse4_1 sse4_2"
_V3 = f"{_V2} avx avx2 bmi1 bmi2 f16c fma abm movbe"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
# Otherwise LLVM splits vpdpwssd in two to shorten its latency, which halves a product's speed.
_WHOLE_DOTS = ("-Xclang", "-target-feature", "-Xclang", "+fast-dpwssd")
# Beside AVX-512, these tell the generations apart. Only AMD has SSE4a.
_SIGNS_OF_ZEN = {4: ("sse4a",), 5: ("sse4a", "avx_vnni")}

# Within a machine type, the fastest comes last.
CPUS = (
    _x86(2, "x86-64 with SSE4.2", 128, _V2, "on hardware"),
    _AVX2 := _x86(3, "x86-64 with AVX2 and FMA", 256, _V3, "on hardware"),
    _with_dot(_AVX2, "vnni", "VNNI", "avx_vnni", "-mavxvnni", *_WHOLE_DOTS),
    _AVX512 := _x86(4, "x86-64 with AVX-512", 512, _V4, "on hardware"),
    _VNNI := _with_dot(_AVX512, "vnni", "VNNI", "avx512_vnni", "-mavx512vnni", *_WHOLE_DOTS),
    *(
        replace(
            _VNNI,
            name=f"cpu:x86-64-v4-zen{zen}",
            summary=f"x86-64 with AVX-512 and VNNI, tuned for AMD's Zen {zen}",
            zen=zen,
        )
        for zen in _SIGNS_OF_ZEN
    ),
    _BF16 := replace(
        _VNNI,
        name="cpu:x86-64-v4-bf16",
        summary="x86-64 with AVX-512, VNNI and BF16",
        features=(*_VNNI.features, "avx512_bf16"),
        clang_flags=(*_VNNI.clang_flags, "-mavx512bf16"),
        has_bf16=True,
        multiplies_bf16=True,
    ),
    replace(
        _BF16,
        name="cpu:x86-64-v4-amx",
        summary="x86-64 with AVX-512, VNNI, BF16 and AMX",
        features=(*_BF16.features, "amx_tile", "amx_int8", "amx_bf16"),
        tested=NEVER_RUN,
        l2_bytes=1 << 20,
        matrix_unit="amx",
    ),
    _NEON := Cpu(
        name="cpu:aarch64",
        summary="64-bit Arm with NEON",
        precisions=_PRECISIONS,
        vector_bits=128,
        vector_registers=32,
        machine="aarch64",
        features=("asimd",),
        tested="under qemu-user",
        has_fma=True,
        clang_flags=("-march=armv8-a",),
        triple="aarch64-linux-gnu",
    ),
    _SDOT := _with_dot(_NEON, "dotprod", "dot products", "asimddp", "-march=armv8.2-a+dotprod"),
    replace(
        _SDOT,
        name="cpu:aarch64-i8mm",
        summary="64-bit Arm with NEON, dot products and i8mm",
        features=(*_SDOT.features, "i8mm"),
        matrix_unit="i8mm",
    ),
    Cpu(
        name="cpu:riscv64",
        summary="64-bit RISC-V with the V extension",
        precisions=_PRECISIONS,
        vector_bits=128,
        vector_registers=32,
        machine="riscv64",
        features=("v",),
        tested="under qemu-user",
        has_fma=True,
        clang_flags=("-march=rv64gcv", "-mabi=lp64d"),
        triple="riscv64-linux-gnu",
    ),
)
_ANY_X86 = replace(
    CPUS[0],
    name="cpu:x86-64",
    summary="x86-64 from SSE4.2 to AVX-512, chosen at load",
    levels=tuple(cpu for cpu in CPUS if cpu.x86_level and not cpu.self_check),
)


def devices() -> list[Device]:
    runnable = [
        cpu.name for cpu in (_ANY_X86, *CPUS) if not host.obstacle(cpu.machine, cpu.features)
    ]
    return [Device(host.name(), runnable)] if runnable else []


def _this_processor(precision: str = "f32") -> Cpu:
    for cpu in reversed(CPUS):
        wanted = cpu.features + _SIGNS_OF_ZEN.get(cpu.zen, ())
        if cpu.is_default_for(precision) and not host.obstacle(cpu.machine, wanted):
            return cpu
    raise UnsupportedError(
        "none of the CPU targets runs on this machine",
        f"name one to compile for: {', '.join(cpu.name for cpu in CPUS)}",
    )


FAMILY = Family(
    (_ANY_X86, *CPUS),
    default=_this_processor,
    by_precision=_this_processor,
    common=_ANY_X86.name,
    backend="tensormill_codegen.targets.cpu.backend:lower_graphs",
    engine="tensormill.runtime.cpu:CpuEngine",
    devices=devices,
)


def host_named(name: str) -> str:
    """Return the processor beside an accelerator.

    By default, one that most machines like this have.
    """
    if name in ("", "cpu"):
        is_usual = not name and not host.obstacle(_AVX2.machine, _AVX2.features)
        return (_AVX2 if is_usual else _this_processor()).name
    if name not in (names := [cpu.name for cpu in CPUS]):
        raise UnsupportedError(f"there is no host {name[:80]!r}", f"choose from {', '.join(names)}")
    return name


HOST = Option("host", "", "The CPU target for what an accelerator does not run.", host_named)
