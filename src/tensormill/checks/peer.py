"""This module wraps ONNX Runtime, which serves as an oracle and as a benchmark peer only."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tensormill.common.files import PathLike
from tensormill.errors import InputError
from tensormill.tensors import Array, Tensors

SAME_MODEL = "give the model that the bundle was compiled from; a cut bundle has none to race"


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, at import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class PeerError(Exception):
    """The engine that a build is compared with cannot run the model."""


def start(
    model: PathLike | bytes,
    threads: int,
    weights_folder: PathLike | None = None,
    configure: Callable[[Any], None] = lambda options: None,
) -> Callable[[Mapping[str, Array]], Tensors]:
    """Return a function that runs the model. Both raise `PeerError`."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if weights_folder:
        setting = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(setting, os.fspath(weights_folder))
    configure(options)
    try:
        engine = runtime.InferenceSession(
            os.fspath(model), options, ["CPUExecutionProvider"], enable_fallback=False
        )
        names = list(dict.fromkeys(output.name for output in engine.get_outputs()))
    except Exception as error:  # its errors share no base class
        raise PeerError(_one_line(error)) from None

    def run(inputs: Mapping[str, Array]) -> Tensors:
        try:
            return dict(zip(names, engine.run(names, inputs), strict=True))
        except Exception as error:
            raise PeerError(_one_line(error)) from None

    return run


def peer_run(model: PathLike, inputs: Tensors, threads: int) -> Callable[[], Tensors]:
    """Return a function that runs a user's file once, with ONNX Runtime's default optimizations."""
    try:
        (run := partial(start(model, threads), inputs))()
    except PeerError as error:
        raise InputError(
            f"ONNX Runtime cannot run {str(model)!r} on the bundle's inputs: {error}", SAME_MODEL
        ) from None
    return run


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
