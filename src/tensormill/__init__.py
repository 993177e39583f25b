"""tensormill compiles machine-learning models to fast, checked binaries.

The names here are the public interface. Every submodule is internal.
"""

from tensormill.api import Build, compile
from tensormill.client.job import Job
from tensormill.client.service import Client
from tensormill.errors import AccuracyError, Error, InputError, MismatchError, UnsupportedError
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
    "Signature",
    "TensorInfo",
    "UnsupportedError",
    "compile",
    "load",
]
