"""Versions of the code and tools that decide what a stage makes."""

import hashlib
import re
from functools import cache
from importlib.metadata import PackageNotFoundError, entry_points, version
from importlib.util import find_spec
from pathlib import Path

from tensormill.errors import InputError
from tensormill.targets import families

# These shape the bytes of a bundle. NumPy does so through constant folding.
_TOOLCHAIN = ("tensormill", "numpy", "onnx", "xtc-mlir-python-bindings", "ziglang")
# These shape what a stage finds.
_READERS = ("onnxruntime", "pillow", "tokenizers")
_SOURCES = (".py", ".c", ".h", ".toml")


@cache
def _installed(name: str) -> str:
    """Empty for a package that is not installed, as the compiler's are not with the client."""
    try:
        return version(name)
    except PackageNotFoundError:
        return ""


def product_version() -> str:
    return _installed("tensormill") or _installed("tensormill-client")


def has_peer() -> bool:
    return bool(_installed("onnxruntime"))


def require_compiler(doing: str, instead: str = "") -> None:
    if not _installed("tensormill"):
        swap = "uninstall tensormill-client and install tensormill"
        raise InputError(
            f"tensormill-client cannot {doing}", f"{instead}, or {swap}" if instead else swap
        )


def toolchain() -> dict[str, str]:
    return {name: _installed(name) for name in _TOOLCHAIN}


@cache
def stage_version(stage: str) -> str:
    """Changes with any edit to the stage's code, so a checkout never sees a stale result."""
    modules = [point.module for point in entry_points(group="tensormill.stages", name=stage)]
    modules += [point.module for point in entry_points(group="tensormill.targets")]
    modules += [x.backend if stage == "codegen" else x.engine for x in families().values()]
    packages = sorted({"tensormill", *(re.split("[.:]", module)[0] for module in modules)})
    parts = (toolchain(), [*map(_installed, _READERS)], [_source_digest(p) for p in packages])
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def _source_digest(package: str) -> str:
    spec = find_spec(package)
    assert spec is not None
    digest = hashlib.sha256(Path(spec.origin).read_bytes() if spec.origin else b"")
    for folder in spec.submodule_search_locations or []:
        for path in sorted(Path(folder).rglob("*")):
            if path.suffix in _SOURCES:
                digest.update(path.read_bytes())
    return digest.hexdigest()
