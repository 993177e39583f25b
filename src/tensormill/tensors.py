"""This module defines element types, and the check that arrays fit a signature."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.errors import InputError

Array = NDArray[Any]
Tensors = dict[str, Array]
DType = np.dtype[Any]
Ints = tuple[int, ...]

BOOL = np.dtype(np.bool_)
I8, U8, I16 = np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int16)
I32, I64 = np.dtype(np.int32), np.dtype(np.int64)
F16, F32, F64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
_INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPE_NAMES = ("bool", *_INTEGERS, "float16", "bfloat16", "float32", "float64")


def dtype_named(name: str) -> DType:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401 (registers the name)

    return np.dtype(name)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype.type.__name__ == "bfloat16"


def format_shape(shape: Iterable[object]) -> str:
    """Format a shape as `--shape` takes it."""
    return "x".join(map(str, shape)) or "scalar"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


@dataclass(frozen=True)
class TensorInfo:
    """This describes an input or output of a model."""

    name: str
    dtype: DType
    shape: Ints
    # For an output: the axis whose length depends on the data. `shape` has its greatest length.
    bounded_axis: int | None = None


@dataclass(frozen=True)
class Signature:
    """A signature is one set of shapes that a model takes, and those that it then gives."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


def format_shapes(shapes: Iterable[tuple[str, Iterable[int]]]) -> str:
    return " ".join(f"{name}={format_shape(shape)}" for name, shape in shapes)


def fit_inputs(given: Mapping[str, object], wanted: Sequence[TensorInfo]) -> Tensors:
    """Return the arrays in signature order and native layout. Values are never converted."""
    names = [info.name for info in wanted]
    if not isinstance(given, Mapping):
        raise InputError(
            f"inputs must map names to arrays, but a {type(given).__name__} was given",
            f"the model's inputs are {quoted(names)}",
        )
    if given.keys() != set(names):
        missing = [name for name in names if name not in given]
        unknown = [name for name in given if name not in names]
        causes = [f"missing input {quoted(missing)}"] if missing else []
        causes += [f"unknown input {quoted(unknown)}"] if unknown else []
        raise InputError(" and ".join(causes), f"give exactly these inputs: {quoted(names)}")
    return {info.name: _fit(as_array(info.name, given[info.name]), info) for info in wanted}


def as_array(name: str, value: object) -> Array:
    """Return an aligned, row-major array in this machine's byte order."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"input {name!r} is not an array: {error}", "pass a NumPy array") from None
    if array.dtype.kind == "V" and array.dtype.itemsize == 2 and array.dtype.names is None:
        array = array.view(dtype_named("bfloat16"))  # which is how bfloat16 comes back from an .npz
    if not (array.dtype.isnative and array.flags.c_contiguous and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return array


def numeric_arrays(given: object) -> Tensors:
    """Return a user's inputs, in the order of their names."""
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError("inputs must map names to arrays", "write {'input': array}, or a path")
    arrays = {name: as_array(name, given[name]) for name in sorted(given)}
    for name, array in arrays.items():
        if array.dtype.name not in DTYPE_NAMES:
            raise InputError(
                f"the array {name!r} has type {array.dtype}", "give only the inputs, as numbers"
            )
    return arrays


def _fit(array: Array, info: TensorInfo) -> Array:
    if array.dtype != info.dtype:
        raise InputError(
            f"input {info.name!r} has type {array.dtype}, but the model takes {info.dtype}",
            f"convert it: numpy.asarray(value, '{info.dtype}')",
        )
    if array.shape != info.shape:
        raise InputError(
            f"input {info.name!r} has shape {format_shape(array.shape)},"
            f" but this build takes {format_shape(info.shape)}",
            "reshape or pad the input, or compile for its shape with --shape",
        )
    return array


def not_finite(arrays: Mapping[str, Array]) -> list[str]:
    """Return the names of the arrays that hold NaN or an infinity."""
    return [name for name, x in arrays.items() if not np.isfinite(x).all()]
