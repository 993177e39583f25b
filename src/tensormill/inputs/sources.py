"""This module brings a model into a blob store from wherever the user has it."""

import io
import mmap
import os
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, TypeGuard

from google.protobuf.message import DecodeError, EncodeError, Message

from tensormill.common import limits
from tensormill.common.files import PathLike, open_file, refuse_lfs_pointer
from tensormill.errors import InputError, UnsupportedError
from tensormill.inputs import external_data, hub
from tensormill.inputs.frontends import HEAD_BYTES, ONNX, front_end_for
from tensormill.inputs.other_formats import check_format, too_large
from tensormill.store.blobs import Sink
from tensormill.v1.stages_pb2 import SourceModel


def store_model(model: object, blobs: Sink) -> SourceModel:
    """Store a model that is given as a path, an hf:// address, a file's bytes or an object.

    That is an `onnx.ModelProto` or a `jax.export.Exported`.
    """
    if isinstance(model, Message) and model.DESCRIPTOR.name == "ModelProto":
        return _store_proto(model, blobs)
    if (type(model).__module__.partition(".")[0], type(model).__name__) == ("jax", "Exported"):
        model = model.serialize()  # type: ignore[attr-defined]
    if isinstance(model, bytes | bytearray):
        return SourceModel(onnx=blobs.put(io.BytesIO(model)))
    if not isinstance(model, str | os.PathLike):
        raise UnsupportedError(
            f"cannot compile a {type(model).__name__}",
            "give a path, an hf:// address, an onnx.ModelProto, a torch.nn.Module, StableHLO text,"
            " or what jax.export.export returns. For scikit-learn, give"
            " skl2onnx.to_onnx(model, rows[:1])",
        )
    path, external = model_files(model)
    with open_file(path, "model") as file:
        source = SourceModel(onnx=blobs.put(file))
    for location, data in external.items():
        with open_file(data, "external data") as file:
            refuse_lfs_pointer(file.read(64), f"external data {location!r}")
            source.external_data[location].CopyFrom(blobs.put(file))
    return source


def is_module_text(model: object) -> TypeGuard[str]:
    """Tell whether it is a module, as JAX's `as_text` gives it, and not a path."""
    return (
        isinstance(model, str) and "\n" in model and ("func.func" in model or "HloModule" in model)
    )


def model_name(model: object) -> str:
    """Return a name for the model to show to people."""
    if is_module_text(model):
        return ""
    if not isinstance(model, str | os.PathLike):
        return "" if isinstance(model, Message | bytes | bytearray) else type(model).__name__
    return limits.fitted_name(str(model) if str(model).startswith(hub.SCHEME) else Path(model).name)


def model_files(model: PathLike) -> tuple[Path, dict[str, Path]]:
    """Return the model's file on this machine, and its external data by location."""
    if str(model).startswith(("http://", "https://")):
        raise InputError(
            f"{model!r} is a web address", f"download it, or write {hub.SCHEME}owner/repo/file"
        )
    if isinstance(model, str) and model.startswith(hub.SCHEME):
        path, neighbour = hub.download(model)
    else:
        path, neighbour = Path(model), partial(_beside, Path(model))
    with open_file(path, "model") as file:
        if front_end_for(file.read(HEAD_BYTES)) is not ONNX:
            return path, {}
        file.seek(0)
        check_format(file, repr(str(model)))
        locations = _external_locations(file)
    return path, {name: neighbour(external_data.relative_path(name)) for name in locations}


def _store_proto(model: Message, blobs: Sink) -> SourceModel:
    try:
        return SourceModel(onnx=blobs.put(io.BytesIO(model.SerializeToString(deterministic=True))))
    except (EncodeError, ValueError):
        raise too_large("the model") from None


def _external_locations(file: BinaryIO) -> list[str]:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data.find(external_data.LOCATION_MARK) < 0:
            return []
        import onnx

        try:
            return external_data.locations(onnx.ModelProto.FromString(data[:]))
        except DecodeError:
            return []  # the import stage says what is wrong with the file


def _beside(model: Path, relative: PurePosixPath) -> Path:
    path = model.parent / relative
    # A model that is itself a link, as in Hugging Face's cache, keeps its data where it points.
    homes = (model.parent.resolve(), model.resolve().parent)
    if not os.path.exists(path) and os.path.exists(homes[1] / relative):  # noqa: PTH110
        path = homes[1] / relative
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        raise InputError(
            f"external data {str(relative)!r} is missing from {str(homes[0])!r}",
            "copy it there: the model's weights are in that file",
        )
    if not any(map(path.resolve().is_relative_to, homes)) and not hub.is_cached_blob(path):
        raise external_data.escaping(str(relative))
    return path
