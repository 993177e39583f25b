"""This module finds the files that an ONNX model names as its external data."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from tensormill.errors import InputError

if TYPE_CHECKING:  # importing onnx takes longer than a cached build
    import onnx

# How the key of an external location is encoded. A file without it has no external data.
LOCATION_MARK = b"\n\x08location"


def all_tensors(model: "onnx.ModelProto") -> Iterator["onnx.TensorProto"]:
    """Yield every tensor in the model: in its graph, branches, functions and attributes."""
    graphs = [model.graph]
    attributes = [a for f in model.functions for node in f.node for a in node.attribute]
    attributes += [a for function in model.functions for a in function.attribute_proto]
    while graphs or attributes:
        if graphs:
            graph = graphs.pop()
            yield from graph.initializer
            sparse = list(graph.sparse_initializer)
            attributes += [attribute for node in graph.node for attribute in node.attribute]
        else:
            attribute = attributes.pop()
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            sparse = [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
            graphs += [attribute.g] if attribute.HasField("g") else attribute.graphs
        for tensor in sparse:
            yield from (tensor.values, tensor.indices)


def external_info(tensor: "onnx.TensorProto") -> dict[str, str] | None:
    """Return the `location`, `offset` and `length` of a tensor that is stored outside the model."""
    if tensor.data_location != tensor.EXTERNAL:
        return None
    return {"location": ""} | {entry.key: entry.value for entry in tensor.external_data}


def locations(model: "onnx.ModelProto") -> list[str]:
    infos = filter(None, map(external_info, all_tensors(model)))
    return list(dict.fromkeys(info["location"] for info in infos))


def relative_path(location: str) -> PurePosixPath:
    """Return where a location points from the model's folder, with either kind of separator."""
    path = PurePosixPath(location.replace("\\", "/") if isinstance(location, str) else "")
    if not path.parts or path.is_absolute() or ".." in path.parts or path.parts[0].endswith(":"):
        raise escaping(location)
    return path


def escaping(location: str) -> InputError:
    return InputError(
        f"external data {location!r} is not inside the model's folder",
        "keep the data beside the model, under a relative name, as onnx.save does",
    )
