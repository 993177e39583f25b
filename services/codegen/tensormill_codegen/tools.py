"""This module runs MLIR's passes, and the Clang and the linker that the Zig wheel holds."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ziglang
from mlir.passmanager import PassManager

from tensormill.errors import Error
from tensormill.targets import host, toolchains

ZIG = Path(ziglang.__file__).parent
_MAX_COMPILERS = 8


def run_passes(module: Any, *passes: str) -> None:
    manager = PassManager.parse(f"builtin.module({','.join(passes)})")
    manager.enable_verifier(False)  # once at the end is enough, and a tenth quicker
    manager.run(module.operation)
    module.operation.verify()


def compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(host.processors(), _MAX_COMPILERS))


@dataclass(frozen=True)
class Zig:
    """This runs Zig in `folder`, by relative names, so that no path gets into the output."""

    folder: Path

    def run(self, *arguments: str, is_reused: bool = False) -> None:
        """Run a command. With `is_reused`, what it compiles is kept for later processes too."""
        for kept in _kept_cache(), Path(tempfile.gettempdir(), f"zig-{os.getpid()}"):
            if not (done := self._attempt(arguments, kept, is_reused)).returncode:
                return
        raise Error(
            f"the native compiler failed: {done.stderr.decode(errors='replace')[-2000:]}",
            "check the free space for temporary files; if there is enough, please report it",
        )

    def _attempt(
        self, arguments: Sequence[str], kept: Path, is_reused: bool
    ) -> subprocess.CompletedProcess[bytes]:
        caches = {
            "ZIG_GLOBAL_CACHE_DIR": str(kept),
            "ZIG_LOCAL_CACHE_DIR": str(kept if is_reused else self.folder / "cache"),
        }
        # The user's compiler settings must not change the build.
        environment = {"PATH": os.defpath, "TMPDIR": str(self.folder), **caches}
        return subprocess.run(
            [str(ZIG / "zig"), *arguments],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )


@cache
def _kept_cache() -> Path:
    """Return where Zig keeps its stubs of the C library, and our runtime's objects.

    They take most of a second to build. If that folder is read-only or damaged, each process has
    its own.
    """
    return toolchains.folder() / f"zig-{version('ziglang')}"
