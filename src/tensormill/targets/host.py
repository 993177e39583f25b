"""This module finds what this machine's processor can run."""

import os
import platform
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

TOPOLOGY = Path("/sys/devices/system/cpu")


@cache
def _cpuinfo() -> dict[str, str]:
    """Return the first processor's entry."""
    path = Path("/proc/cpuinfo")
    entry = path.read_text().split("\n\n")[0] if path.exists() else ""
    pairs = (line.partition(":") for line in entry.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def features() -> set[str]:
    info = _cpuinfo()
    # RISC-V gives its one-letter extensions run together, as in "rv64imafdcv_zicsr".
    letters = info.get("isa", "").partition("_")[0].removeprefix("rv64")
    return {*info.get("flags", "").split(), *info.get("Features", "").split(), *letters}


def processors() -> int:
    """Return how many this process may keep busy, by its affinity and its container's quota."""
    from loky import cpu_count  # slow to import, and most commands have no use for it

    return int(cpu_count())


def cores() -> int:
    """Return how many of those are whole cores. A core's threads share its multipliers."""
    lists = {n: TOPOLOGY / f"cpu{n}/topology/thread_siblings_list" for n in os.sched_getaffinity(0)}
    distinct = {path.read_text() if path.exists() else n for n, path in lists.items()}
    return min(len(distinct), processors())


def name() -> str:
    return _cpuinfo().get("model name") or f"{platform.machine()} processor"


def describe() -> str:
    return f"{name()} ({platform.machine()}, {sorted(features())})"


def obstacle(machine: str, needed: Iterable[str]) -> str | None:
    """Return why this machine cannot run a Linux binary that has these needs, if it cannot."""
    if sys.platform != "linux":
        return f"it is for Linux, and this machine runs {platform.system()}"
    if machine != platform.machine():
        return f"it is for {machine}, and this machine is {platform.machine()}"
    missing = [feature for feature in needed if feature not in features()]
    return f"this processor lacks {', '.join(missing)}" if missing else None
