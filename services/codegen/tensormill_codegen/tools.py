"""MLIR's passes, and the Clang and the linker that the Zig wheel holds."""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ziglang
from mlir.passmanager import PassManager

from tensormill.errors import Error
from tensormill.targets import host

ZIG = Path(ziglang.__file__).parent
_MAX_COMPILERS = 8


def run_passes(module: Any, *passes: str) -> None:
    PassManager.parse(f"builtin.module({','.join(passes)})").run(module.operation)


def compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(host.processors(), _MAX_COMPILERS))


@dataclass(frozen=True)
class Zig:
    """Works in `folder`, by relative names, so that no path gets into the output."""

    folder: Path

    def run(self, *arguments: str) -> None:
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(cache_folder()))
        # The user's compiler settings must not change the build.
        environment = {"PATH": os.defpath, "TMPDIR": str(self.folder), **caches}
        done = subprocess.run(
            [str(ZIG / "zig"), *arguments],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if done.returncode:
            raise Error(
                f"the native compiler failed: {done.stderr.decode(errors='replace')[-2000:]}",
                "check the free space for temporary files; if there is enough, please report it",
            )


def cache_folder() -> Path:
    return Path(tempfile.gettempdir(), f"zig-{os.getpid()}")
