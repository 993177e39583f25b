"""This module fixes the dynamic axes of a graph's inputs."""

import re
import shlex
from collections.abc import Mapping

import onnx

from tensormill.errors import InputError
from tensormill.tensors import Ints, format_shape, quoted
from tensormill.v1.stages_pb2 import DeclaredInput, Shape
from tensormill_frontend.structure import initializer_names, text

Dimension = onnx.TensorShapeProto.Dimension
# Exporters write these for "any size", so two of them need not be the same size.
_ANONYMOUS = re.compile(r"|\?|\*|-1|none|null|unk|unknown|dynamic", re.IGNORECASE)
_NOT_A_BATCH = re.compile(r"^[tls]$|^(?!.*batch).*(seq|len|time|frame|sample|token)", re.IGNORECASE)


def real_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that are not weights, which older exporters list as inputs too."""
    weights = initializer_names(graph)
    return [info for info in graph.input if info.name not in weights]


def static_shape(info: onnx.ValueInfoProto) -> Ints | None:
    if not info.type.tensor_type.HasField("shape") or not all(map(_is_fixed, _dims(info))):
        return None
    return tuple(dim.dim_value for dim in _dims(info))


def declared(info: onnx.ValueInfoProto) -> DeclaredInput:
    tensor, types = info.type.tensor_type, onnx.TensorProto.DataType
    kind = types.Name(tensor.elem_type).lower() if tensor.elem_type in types.values() else "unknown"
    return DeclaredInput(
        name=text(info.name),
        dtype={"float": "float32", "double": "float64"}.get(kind, kind),
        axes=map(_label, _dims(info)),
        dynamic=static_shape(info) is None,
        example=Shape(dims=_example_sizes(info)) if tensor.HasField("shape") else None,
    )


def check_names(shapes: Mapping[str, Ints], names: list[str]) -> None:
    if unknown := sorted(shapes.keys() - set(names)):
        raise InputError(
            f"the model has no input {quoted(unknown)}",
            f"its inputs are {quoted(names)}: rename or remove any other",
        )


def bind_known_axes(graph: onnx.GraphProto, shapes: Mapping[str, Ints]) -> None:
    """Apply the given shapes. Axes that share a symbolic name follow each other."""
    bound: dict[str, tuple[int, str]] = {}
    for info in real_inputs(graph):
        if info.name in shapes and info.type.HasField("tensor_type"):
            _bind(info, shapes[info.name], bound)
    for info in real_inputs(graph):
        for dim in _dims(info):
            if _symbol(dim) in bound:
                dim.dim_value = bound[_symbol(dim)][0]


def default_batch(graph: onnx.GraphProto) -> list[str]:
    """Make the batch axis 1, if only it is still dynamic. Return the inputs that have it."""
    inputs = dynamic_inputs(graph)
    if not inputs or not all(_only_first_is_open(info) for info in inputs):
        return []
    symbols = [_symbol(_dims(info)[0]) for info in inputs]
    has_batch = any(len(_dims(info)) > 1 for info in inputs) or "batch" in symbols[0].lower()
    if not has_batch or any(map(_NOT_A_BATCH.search, symbols)):
        return []
    for info in inputs:
        _dims(info)[0].dim_value = 1
    return [info.name for info in inputs]


def dynamic_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    tensors = [info for info in real_inputs(graph) if info.type.HasField("tensor_type")]
    return [info for info in tensors if static_shape(info) is None]


def with_example_sizes(model: onnx.ModelProto) -> onnx.ModelProto:
    example = onnx.ModelProto()
    example.CopyFrom(model)
    for info in dynamic_inputs(example.graph):
        for dim, size in zip(_dims(info), _example_sizes(info)):
            dim.dim_value = size
    return example


def _example_sizes(info: onnx.ValueInfoProto) -> list[int]:
    return [d.dim_value if _is_fixed(d) else 128 if i else 1 for i, d in enumerate(_dims(info))]


def require_static(graph: onnx.GraphProto) -> None:
    causes, flags = [], []
    for info in dynamic_inputs(graph):
        dims = _dims(info)
        axes = ", ".join(_label(dim) for dim in dims if not _is_fixed(dim))
        causes.append(
            f"input {info.name!r} has " + (f"dynamic axes [{axes}]" if dims else "no shape")
        )
        sizes = format_shape(_example_sizes(info)) if dims else "SIZExSIZE"
        flags.append("--shape " + shlex.quote(f"{text(info.name)}={sizes}"))
    if causes:
        raise InputError("; ".join(causes), f"fix them for this build, as in: {' '.join(flags)}")


def _bind(info: onnx.ValueInfoProto, shape: Ints, bound: dict[str, tuple[int, str]]) -> None:
    declared = info.type.tensor_type
    if not declared.HasField("shape"):
        declared.shape.CopyFrom(onnx.TensorShapeProto(dim=[Dimension() for _ in shape]))
    dims = _dims(info)
    clash = any(_is_fixed(dim) and dim.dim_value != size for dim, size in zip(dims, shape))
    if clash or len(dims) != len(shape):
        raise InputError(
            f"input {info.name!r} is [{', '.join(map(_label, dims))}] in the model,"
            f" which {format_shape(shape)} contradicts",
            "write the sizes with x between them, since a comma starts another shape"
            if len(shape) == 1 < len(dims)
            else "keep the model's rank and fixed sizes, or export it with those axes dynamic",
        )
    for dim, size in zip(dims, shape):
        if symbol := _symbol(dim):
            earlier, owner = bound.setdefault(symbol, (size, info.name))
            if earlier != size:
                raise InputError(
                    f"axis {symbol!r} is {earlier} in input {owner!r} but {size} in {info.name!r}",
                    "give axes of one name the same size",
                )
        dim.dim_value = size


def _dims(info: onnx.ValueInfoProto) -> list[Dimension]:
    return list(info.type.tensor_type.shape.dim)


def _is_fixed(dim: Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def _only_first_is_open(info: onnx.ValueInfoProto) -> bool:
    return bool(_dims(info)) and all(map(_is_fixed, _dims(info)[1:]))


def _symbol(dim: Dimension) -> str:
    return "" if _ANONYMOUS.fullmatch(text(dim.dim_param)) else text(dim.dim_param)


def _label(dim: Dimension) -> str:
    return str(dim.dim_value) if _is_fixed(dim) else _symbol(dim) or "?"
