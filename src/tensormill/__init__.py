"""tensormill compiles machine-learning models to fast, checked binaries.

The names here are the public interface. docs/usage.md says which submodules are too.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensormill.api import Build, compile
    from tensormill.client.job import Job
    from tensormill.client.service import Client
    from tensormill.errors import AccuracyError, Error, InputError, MismatchError, UnsupportedError
    from tensormill.runtime.language import Session
    from tensormill.runtime.model import Model, load
    from tensormill.tensors import Signature, TensorInfo

__all__ = [
    "AccuracyError",
    "Build",
    "Client",
    "Error",
    "InputError",
    "Job",
    "MismatchError",
    "Model",
    "Session",
    "Signature",
    "TensorInfo",
    "UnsupportedError",
    "compile",
    "load",
]
# Each is imported on first use, so that the command can answer Ctrl-C while it starts.
_MODULES = {
    "api": ("Build", "compile"),
    "client.job": ("Job",),
    "client.service": ("Client",),
    "errors": ("AccuracyError", "Error", "InputError", "MismatchError", "UnsupportedError"),
    "runtime.language": ("Session",),
    "runtime.model": ("Model", "load"),
    "tensors": ("Signature", "TensorInfo"),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
