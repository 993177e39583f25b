"""This module installs and runs vendors' tools.

Each has an environment of its own, since their dependencies clash with ours.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tensormill.errors import Error, InputError, UnsupportedError

VARIABLE = "TENSORMILL_TOOLCHAIN_DIR"
# Written last, with the pins.
_MARK = "installed.txt"


def folder() -> Path:
    default = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "tensormill", "toolchains")
    return Path(os.environ.get(VARIABLE) or default).expanduser().absolute()


@dataclass(frozen=True)
class Toolchain:
    name: str
    summary: str
    # Installed without their own dependencies. The vendor's packages come first.
    pins: tuple[str, ...]
    # The versions that it runs on.
    pythons: tuple[str, ...]
    # Patterns of its files that must not be loaded.
    harmful: tuple[str, ...] = ()
    # Patterns of its programs that pip does not put into `bin`.
    programs: tuple[str, ...] = ()

    @property
    def home(self) -> Path:
        return folder() / self.name

    def installed(self) -> str:
        """Return its pins, or nothing if it is absent or another release has installed it."""
        pins = " ".join(self.pins)
        try:
            is_whole = (self.home / _MARK).read_text() == pins
            return pins if is_whole and (self.home / "bin" / "python").exists() else ""
        except OSError:
            return ""

    @property
    def advice(self) -> str:
        return f"run `tensormill toolchain install {self.name}` there"

    def require(self) -> None:
        if not self.installed():
            raise UnsupportedError(
                f"the {self.name} toolchain is not installed where the code is generated",
                self.advice,
            )

    def install(self, python: str | None = None) -> None:
        try:
            folder().mkdir(parents=True, exist_ok=True)
            with (folder() / f"{self.name}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not self.installed():
                    self._install(self._interpreter(python))
        except OSError as error:
            raise Error(
                f"cannot install into {folder()}: {error}", f"free space, or set {VARIABLE}"
            ) from None

    def _install(self, python: str) -> None:
        pip = [str(self.home / "bin" / "python"), "-I", "-m", "pip", "install", "--quiet"]
        for command in (
            [python, "-I", "-m", "venv", "--clear", str(self.home)],
            [*pip, "--disable-pip-version-check", "--no-deps", "--no-compile", *self.pins],
        ):
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if done.returncode:
                shutil.rmtree(self.home, ignore_errors=True)
                raise Error(
                    f"cannot install {self.name}: {(done.stderr or done.stdout).strip()[-1000:]}",
                    "check that pip reaches its index, and that this is Linux on x86-64",
                )
        for path in (path for pattern in self.harmful for path in self.home.glob(pattern)):
            path.unlink()
        for path in (path for pattern in self.programs for path in self.home.glob(pattern)):
            (self.home / "bin" / path.name).symlink_to(".." / path.relative_to(self.home))
        (self.home / _MARK).write_text(" ".join(self.pins))

    def _interpreter(self, given: str | None) -> str:
        pyenv = Path(os.environ.get("PYENV_ROOT") or "~/.pyenv").expanduser()
        usual = [sys.executable, *(f"python{version}" for version in self.pythons)]
        usual += [str(x) for v in self.pythons for x in pyenv.glob(f"versions/{v}.*/bin/python")]
        ask = "import sys; print('%d.%d' % sys.version_info[:2])"
        for path in filter(None, map(shutil.which, [given] if given else usual)):
            done = subprocess.run([path, "-I", "-c", ask], capture_output=True, text=True)
            if done.stdout.strip() in self.pythons:
                return path
        found = f"{given!r} is not" if given else "this machine has no"
        raise InputError(
            f"{found} Python {' or '.join(self.pythons)}, which {self.name} needs",
            f"install it, as `uv python install {self.pythons[0]}` does, and name it with --python",
        )

    def packages(self) -> Path:
        return next(self.home.glob("lib/python*/site-packages"))

    def run(
        self, command: Sequence[str | Path], where: Path, variables: Mapping[str, str] | None = None
    ) -> str:
        """Run one of its programs in a folder that it may litter, and return what it printed."""
        environment = {"PATH": os.defpath, "HOME": str(where), "TMPDIR": str(where)}
        done = subprocess.run(
            [self.home / "bin" / command[0], *command[1:]],
            cwd=where,
            env=environment | {"OMP_NUM_THREADS": "1", **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        printed = done.stdout.decode(errors="replace")
        if done.returncode:
            printed = re.sub(
                r"(?m)^( *#?\d+ .*|.*\[0x\w+\])\n", "", printed
            )  # the frames of a stack dump
            raise Error(
                f"{Path(command[0]).name} of the {self.name} toolchain failed with status"
                f" {done.returncode}: {printed.strip()[-1500:]}",
                "give the layer that it stumbles on to the CPU with --on-cpu, and please report it",
            )
        return printed


SOPHGO = Toolchain(
    "sophgo",
    "Sophgo's TPU-MLIR back end and simulator",
    ("tpu-mlir==1.30.2", "numpy==1.24.3"),
    ("3.10",),
    # It bundles another system's C library, which this system's loader cannot use.
    tuple(f"lib/*/*/tpu_mlir/lib/third_party/lib{name}.so.*" for name in ("c", "m", "pthread")),
)
ETHOS_U = Toolchain(
    "ethos-u",
    "Arm's Vela and the TOSA tools",
    (
        *("ethos-u-vela==5.2.0", "tosa-tools==2026.11.0", "flatbuffers==25.2.10"),
        *("ml-dtypes==0.5.3", "numpy==2.1.3"),
    ),
    ("3.12", "3.11", "3.13"),
)
ASCEND = Toolchain(
    "ascend",
    "Huawei's bishengir-opt, for AscendNPU IR",
    ("ascendnpu-ir==1.2.0",),
    ("3.11", "3.10", "3.12"),
    programs=("lib/*/*/ascendnpuir/bin/bishengir-*",),
)
TOOLCHAINS = {toolchain.name: toolchain for toolchain in (ASCEND, ETHOS_U, SOPHGO)}
