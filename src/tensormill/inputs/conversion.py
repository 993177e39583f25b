"""This module turns a PyTorch model or a tile kernel into ONNX."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tensormill.common.files import open_file, refuse_lfs_pointer
from tensormill.errors import InputError
from tensormill.inputs import hub
from tensormill.inputs.shapes import shape_lists


@contextmanager
def as_onnx(model: object, example: object, options: dict[str, Any]) -> Iterator[object]:
    """Yield the model as ONNX, and any kernels as text.

    That fills in the options that it decides.
    """
    is_kernel = type(model).__module__.startswith("tensormill.tile")
    with _exported(model, example, options) as source:
        if is_kernel or not isinstance(options.get("kernels"), str | os.PathLike | None):
            from tensormill.inputs import kernels

            if is_kernel:
                source, options["kernels"] = kernels.as_model(model)
            else:
                options["kernels"] = kernels.for_model(source, options)
        yield source


@contextmanager
def _exported(model: object, example: object, options: dict[str, Any]) -> Iterator[object]:
    is_file = isinstance(model, str | os.PathLike) and str(model).lower().endswith(".pt2")
    if not is_file and not any(
        kind.__module__.startswith("torch.") for kind in type(model).__mro__
    ):
        if example is not None:
            raise InputError("example_inputs is for a PyTorch model", "give ONNX its `inputs`")
        yield model
        return
    if not all(map(find_spec, ("torch", "onnxscript"))):
        raise InputError(
            "a PyTorch model needs the packages torch and onnxscript",
            "install them, as with `pip install torch onnxscript`",
        )
    from tensormill.inputs.pytorch.exporting import export

    if is_file:
        assert isinstance(model, str | os.PathLike)
        model = hub.download(str(model))[0] if str(model).startswith(hub.SCHEME) else Path(model)
        with open_file(model, "model") as file:
            refuse_lfs_pointer(file.read(64), repr(str(model)))
    with tempfile.TemporaryDirectory() as folder:
        exported = export(model, example, shape_lists(options.get("shapes") or {}), Path(folder))
        options["shapes"] = exported.shapes
        if options.get("inputs") is None and not options.get("input_names"):
            options["inputs"] = exported.inputs
            if options.get("expected") is None and not options.get("output_names"):
                options["expected"] = exported.outputs
        yield exported.path
