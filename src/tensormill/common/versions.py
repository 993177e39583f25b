"""This module says which versions of tensormill and its tools are installed."""

from functools import cache
from importlib.metadata import PackageNotFoundError, version

from tensormill.errors import InputError

# These shape the bytes of a bundle. NumPy does so through constant folding.
_TOOLCHAIN = ("tensormill", "numpy", "onnx", "xtc-mlir-python-bindings", "ziglang")


@cache
def installed(name: str) -> str:
    """Return the package's version, or nothing if it is missing, as MLIR is with the client."""
    try:
        return version(name)
    except PackageNotFoundError:
        return ""


def product_version() -> str:
    return installed("tensormill") or installed("tensormill-client")


def has_peer() -> bool:
    return bool(installed("onnxruntime"))


def require_compiler(doing: str, instead: str = "") -> None:
    if not installed("tensormill"):
        swap = "uninstall tensormill-client and install tensormill"
        raise InputError(
            f"tensormill-client cannot {doing}", f"{instead}, or {swap}" if instead else swap
        )


def toolchain() -> dict[str, str]:
    return {name: installed(name) for name in _TOOLCHAIN}
