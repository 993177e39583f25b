"""This module turns a PyTorch model, a repository or a tile kernel into ONNX."""

import gc
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensormill.common.files import open_file, refuse_lfs_pointer
from tensormill.errors import InputError
from tensormill.inputs import hub
from tensormill.inputs.other_formats import check_folder
from tensormill.inputs.shapes import Ranges, shape_lists
from tensormill.inputs.sources import is_module_text

if TYPE_CHECKING:
    from tensormill.inputs.pytorch.exporting import Exported

_Shapes = dict[str, list[Ranges]]


@contextmanager
def as_onnx(model: object, example: object, options: dict[str, Any]) -> Iterator[object]:
    """Yield the model as ONNX, and any kernels as text.

    That fills in the options that it decides.
    """
    model = model.encode() if is_module_text(model) else model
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
    is_module = any(kind.__module__.startswith("torch.") for kind in type(model).__mro__)
    if example is not None and not (is_file or is_module):
        raise InputError("example_inputs is for a PyTorch model", "give any other its `inputs`")
    if isinstance(model, str | os.PathLike) and model:
        check_folder(model)
    if not (is_file or is_module or hub.is_repository(model)):
        yield model
        return
    with tempfile.TemporaryDirectory() as folder:
        shapes = shape_lists(options.get("shapes") or {})
        if is_file or is_module:
            exported = _from_pytorch(model, example, shapes, Path(folder))
        else:
            exported = _from_repository(model, shapes, Path(folder))
        options["shapes"] = exported.shapes
        if options.get("generation") is None:
            options["generation"] = exported.language
        if options.get("inputs") is None and not options.get("input_names"):
            options["inputs"] = exported.inputs
            if options.get("expected") is None and not options.get("output_names"):
                options["expected"] = exported.outputs
        yield exported.path


def _from_pytorch(model: Any, example: object, shapes: _Shapes, folder: Path) -> "Exported":
    if not all(map(find_spec, ("torch", "onnxscript"))):
        raise InputError(
            "a PyTorch model needs the packages torch and onnxscript",
            "install them, as with `pip install torch onnxscript`",
        )
    from tensormill.inputs.pytorch.exporting import export

    if isinstance(model, str | os.PathLike):
        model = hub.download(str(model))[0] if str(model).startswith(hub.SCHEME) else Path(model)
        with open_file(model, "model") as file:
            refuse_lfs_pointer(file.read(64), repr(str(model)))
    return export(model, example, shapes, folder)


def _from_repository(model: Any, shapes: _Shapes, folder: Path) -> "Exported":
    if not all(map(find_spec, ("torch", "onnxscript", "transformers"))):
        raise InputError(
            "a Hugging Face repository needs the packages torch, onnxscript and transformers",
            'install them, as with `pip install ".[language]"`, or name an ONNX file in it',
        )
    repository = hub.repository_folder(model)
    from tensormill.inputs.pytorch.repositories import export_repository

    exported = export_repository(repository, shapes, folder)
    gc.collect()  # the trace holds the weights in cycles, and the stages need that memory
    return exported
