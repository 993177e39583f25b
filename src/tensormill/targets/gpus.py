"""This module describes the GPUs that tensormill compiles for."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, partial

from tensormill.targets import NEVER_RUN, Device, Family, Int8Rules, Target

_DISCOVERY_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class Gpu(Target):
    api: str
    chip: str
    # The most that a block can have, on every chip that runs this target's code.
    shared_bytes: int
    warp: int
    # Its kind of instruction for products of narrow matrices, if it has one.
    matrix_unit: str
    # Multiprocessors or compute units in a typical chip, to judge if a grid fills it.
    units: int

    @property
    def has_warpgroups(self) -> bool:
        """Tell whether it has wgmma, which no later chip does."""
        return self.chip == "sm_90a"

    @property
    def overlaps_launches(self) -> bool:
        """Tell whether a kernel can start before the one before it has ended."""
        return self.chip.startswith("sm_90")


def _gpu(name: str, summary: str, kib: int, warp: int, matrix_unit: str, units: int) -> Gpu:
    api, _, chip = name.partition(":")
    return Gpu(
        name=name,
        summary=summary,
        precisions=("f32", "f16", "bf16", "int8"),
        int8=Int8Rules(signed=True),
        tested="on lavapipe, in software" if api == "vulkan" else NEVER_RUN,
        vector_bits=32 * warp,
        vector_registers=256,
        api=api,
        chip=chip,
        shared_bytes=kib << 10,
        warp=warp,
        matrix_unit=matrix_unit,
        units=units,
        takes_open_axes=True,
        has_doubles=api != "vulkan",
        multiplies_f16=bool(matrix_unit),
        keeps_f16=bool(matrix_unit),
    )


GPUS = (
    _gpu("cuda:sm_80", "NVIDIA Ampere or later", 99, 32, "mma", 108),
    _gpu("cuda:sm_89", "NVIDIA Ada or later", 99, 32, "mma", 76),
    _gpu("cuda:sm_90", "NVIDIA Hopper or later", 99, 32, "mma", 132),
    _gpu("cuda:sm_90a", "NVIDIA Hopper only, with wgmma", 227, 32, "mma", 132),
    _gpu("rocm:gfx908", "AMD Instinct MI100", 64, 64, "mfma", 120),
    _gpu("rocm:gfx90a", "AMD Instinct MI200", 64, 64, "mfma", 104),
    _gpu("rocm:gfx942", "AMD Instinct MI300", 64, 64, "mfma", 304),
    _gpu("rocm:gfx1100", "AMD Radeon RX 7900", 64, 32, "wmma", 96),
    _gpu("vulkan", "any Vulkan device with 64-bit integers", 32, 32, "", 32),
)


@cache
def _discovered() -> list[Device]:
    """Find the GPUs in another process, since a driver can crash and forbids a later fork."""
    command = [sys.executable, "-P", "-m", "tensormill.runtime.gpu.discovery"]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_DISCOVERY_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    lines = (line for line in done.stdout.splitlines() if line.startswith(b'{"name"'))
    return [Device(**json.loads(line)) for line in lines]


def _devices(api: str) -> list[Device]:
    return [x for x in _discovered() if x.targets[0].partition(":")[0] == api]


def _family(api: str, common: str) -> Family:
    own = {gpu.name: gpu for gpu in GPUS if gpu.api == api}

    def default() -> Target:
        here = _devices(api) if len(own) > 1 else []
        return own[here[0].targets[-1] if here else common]

    return Family(
        list(own.values()),
        default,
        common,
        backend="tensormill_codegen.targets.gpu.backend:lower_graphs",
        engine="tensormill.runtime.gpu.engine:GpuEngine",
        devices=partial(_devices, api),
    )


CUDA, ROCM, VULKAN = map(
    _family, ("cuda", "rocm", "vulkan"), ("cuda:sm_80", "rocm:gfx942", "vulkan")
)
