"""This module fixes the dynamic axes of a graph's inputs, or gives them symbols."""

import keyword
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import onnx

from tensormill.errors import InputError
from tensormill.inputs.shapes import ranges_of
from tensormill.ir import sizes
from tensormill.tensors import LONGEST_AXIS, Ints, format_ranges, format_shape, quoted
from tensormill.v1.stages_pb2 import DeclaredInput, Shape
from tensormill_frontend.structure import initializer_names, text

Dimension = onnx.TensorShapeProto.Dimension
# Exporters write these for "any size", so two of them need not be the same size.
_ANONYMOUS = re.compile(r"|\?|\*|-1|none|null|unk|unknown|dynamic", re.IGNORECASE)
# The names of the compiler's own symbols.
_OURS = re.compile(r"[in]\d+|seed|runs|rest|threads|in_session")
_NOT_A_BATCH = re.compile(r"^[tls]$|^(?!.*batch).*(seq|len|time|frame|sample|token)", re.IGNORECASE)
_LENGTH, _IMAGE_SIDE = 128, 224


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


def check_names(shapes: Mapping[str, object], names: list[str]) -> None:
    if unknown := sorted(shapes.keys() - set(names)):
        raise InputError(
            f"the model has no input {quoted(unknown)}",
            f"its inputs are {quoted(names)}: rename or remove any other",
        )


def bind_known_axes(graph: onnx.GraphProto, shapes: Mapping[str, Shape]) -> None:
    """Apply the given shapes. Axes that share a symbolic name follow each other."""
    bound: dict[str, tuple[int, str]] = {}
    for info in real_inputs(graph):
        if info.name in shapes and info.type.HasField("tensor_type"):
            _bind(info, shapes[info.name], bound)
    for info in real_inputs(graph):
        for dim in _dims(info):
            if _symbol(dim) in bound:
                dim.dim_value = bound[_symbol(dim)][0]


def open_shapes(
    graph: onnx.GraphProto, ranges: Mapping[str, Shape], ranks: Mapping[str, int]
) -> dict[str, Ints]:
    """Return the shapes of the inputs that have dynamic axes, with a symbol for each of those."""
    found: dict[object, sizes.Symbol] = {}
    keys: dict[str, list[object]] = {}
    for info in dynamic_inputs(graph):
        given = ranges.get(info.name)
        if not info.type.tensor_type.HasField("shape") and not (given or info.name in ranks):
            continue
        _declare_rank(info, len(given.dims) if given else ranks.get(info.name, 0))
        dims, keys[info.name] = _dims(info), []
        for axis, dim in enumerate(dims):
            key = dim.dim_value if _is_fixed(dim) else _symbol(dim) or (info.name, axis)
            keys[info.name].append(key)
            if not _is_fixed(dim) and key not in found:
                name = _identifier(_symbol(dim) or f"{text(info.name)}_{axis}", found.values())
                found[key] = sizes.Symbol(name, 0, LONGEST_AXIS, _usual_size(dims, axis))
            if given and key in found:
                old = found[key]
                low, high = max(old.low, given.dims[axis]), min(old.high, given.most[axis])
                if low > high:
                    raise InputError(
                        f"the range of axis {old.name!r} in input {info.name!r} has no size in"
                        " common with the one that it is given elsewhere",
                        "give axes of one name the same range",
                    )
                found[key] = replace(old, low=low, high=high)
    return {
        name: tuple(key if isinstance(key, int) else found[key].size for key in listed)
        for name, listed in keys.items()
    }


def like_inputs(
    info: onnx.ValueInfoProto, graph: onnx.GraphProto, shapes: Mapping[str, Ints]
) -> Ints | None:
    """Return a tensor's shape, if each of its dynamic axes has the name of an input's open one."""
    pairs = (pair for x in graph.input for pair in zip(_dims(x), shapes.get(x.name, ())))
    named = {_symbol(dim): size for dim, size in pairs if _symbol(dim)}
    if any(not _is_fixed(dim) and _symbol(dim) not in named for dim in _dims(info)):
        return None
    return tuple(named.get(_symbol(dim), dim.dim_value) for dim in _dims(info))


def _identifier(name: str, taken: Iterable[sizes.Symbol]) -> str:
    """Return a name that can stand in an expression, and that no other symbol has."""
    name, names = re.sub(r"\W+|^(?=\d)", "_", name[:60], flags=re.ASCII), {x.name for x in taken}
    while name in names or keyword.iskeyword(name) or _OURS.fullmatch(name):
        name += "_"
    return name


def _usual_size(dims: Sequence[Dimension], axis: int) -> int:
    """Guess an axis's size: 1 for a batch, and else that of a text or an image."""
    name, others = _symbol(dims[axis]), [n for n in range(1, len(dims)) if not _is_fixed(dims[n])]
    if "batch" in name.lower() or not (axis or len(dims) == 1 or _NOT_A_BATCH.search(name)):
        return 1
    if len(dims) == 4 and len(others) == 2:
        return _IMAGE_SIDE
    return _LENGTH if len(others) < 3 else 16 if len(others) < 5 else 4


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
        example = format_shape(_example_sizes(info)) if dims else "SIZExSIZE"
        flags.append("--shape " + shlex.quote(f"{text(info.name)}={example}"))
    if causes:
        raise InputError("; ".join(causes), f"fix them for this build, as in: {' '.join(flags)}")


def _declare_rank(info: onnx.ValueInfoProto, rank: int) -> None:
    if not (declared := info.type.tensor_type).HasField("shape"):
        declared.shape.CopyFrom(onnx.TensorShapeProto(dim=[Dimension() for _ in range(rank)]))


def _bind(info: onnx.ValueInfoProto, given: Shape, bound: dict[str, tuple[int, str]]) -> None:
    """Fix each axis that is given one size."""
    _declare_rank(info, len(shape := ranges_of(given)))
    dims = _dims(info)
    clash = any(_is_fixed(dim) and dim.dim_value not in span for dim, span in zip(dims, shape))
    if clash or len(dims) != len(shape):
        raise InputError(
            f"input {info.name!r} is [{', '.join(map(_label, dims))}] in the model,"
            f" which {format_ranges(shape)} contradicts",
            "write the sizes with x between them, since a comma starts another shape"
            if len(shape) == 1 < len(dims)
            else "keep the model's rank and fixed sizes, or export it with those axes dynamic",
        )
    for dim, size in ((dim, span[0]) for dim, span in zip(dims, shape) if len(span) == 1):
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
