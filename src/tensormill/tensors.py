"""This module defines element types, and the check that arrays fit a signature."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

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
LONGEST_AXIS = 2**31 - 1
_INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPE_NAMES = ("bool", *_INTEGERS, "float16", "bfloat16", "float32", "float64")
# What the functions in a formula for an open size do with numbers.
SIZE_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "div": lambda x, y: x // max(y, 1),
    "min": min,
    "max": max,
    "broadcast": lambda x, y: y if x == 1 else x,
}


def dtype_named(name: str) -> DType:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401 (registers the name)

    return np.dtype(name)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype.type.__name__ == "bfloat16"


def format_shape(shape: Iterable[object]) -> str:
    """Format a shape as `--shape` takes it."""
    sizes = [*map(str, shape)]
    is_named = any(size[:1].isalpha() or "*" in size for size in sizes)
    return (f"[{', '.join(sizes)}]" if is_named else "x".join(sizes)) or "scalar"


def format_ranges(spans: Iterable[range]) -> str:
    """Format each axis's sizes as `--shape` takes them."""

    def sizes(span: range) -> str:
        last = "" if span.stop > LONGEST_AXIS else span.stop - 1
        return str(span.start) if span.stop == span.start + 1 else f"{span.start}..{last}"

    return format_shape(map(sizes, spans))


def parse_range(text: str) -> range | None:
    """Read `1..512`, which includes both ends. Either may be left out."""
    found = re.fullmatch(r"\s*([0-9]{0,18})\s*\.\.\s*([0-9]{0,18})\s*", text)
    return found and range(int(found[1] or 0), int(found[2] or LONGEST_AXIS) + 1)


def describe_shape(info: "TensorInfo") -> str:
    """Describe a tensor's shape to the user, with the names and the limits of its open axes."""
    if not info.is_open or (
        info.bounded_axis is not None and sum(bool(x.name) for x in info.axes) == 1
    ):
        sizes = enumerate(info.shape)
        return format_shape(f"(up to {n})" if axis == info.bounded_axis else n for axis, n in sizes)

    def described(axis: Axis) -> str:
        is_limited = axis.name and (axis.range.start > 1 or axis.range.stop <= LONGEST_AXIS)
        limits = f" in {format_ranges([axis.range])}" * bool(is_limited)
        return axis.name + limits or str(axis.range[0])

    return f"[{', '.join(map(described, info.axes))}], typically {format_shape(info.shape)}"


def ceil_div(x: int, y: int) -> int:
    return (x + y - 1) // y


def quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


class Axis(NamedTuple):
    """An axis has a name if it is open. Inputs' axes of one name must have one size."""

    name: str
    range: range


@dataclass(frozen=True)
class TensorInfo:
    """This describes an input or output of a model."""

    name: str
    dtype: DType
    # An open axis has its typical size here.
    shape: Ints
    # For an output: the axis whose length depends on the data. `shape` has its greatest length.
    bounded_axis: int | None = None
    axes: tuple[Axis, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        fixed = tuple(Axis("", range(size, size + 1)) for size in self.shape)
        object.__setattr__(self, "axes", self.axes or fixed)

    @property
    def is_open(self) -> bool:
        return any(axis.name for axis in self.axes)

    def takes(self, shape: Ints) -> bool:
        ranges = [axis.range for axis in self.axes]
        return len(shape) == len(ranges) and all(map(range.__contains__, ranges, shape))


@dataclass(frozen=True)
class Signature:
    """A signature is one set of shapes that a model takes, and those that it then gives."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


def format_shapes(shapes: Iterable[tuple[str, Iterable[int]]]) -> str:
    return " ".join(f"{name}={format_shape(shape)}" for name, shape in shapes)


def fit_inputs(given: Mapping[str, object], wanted: Sequence[TensorInfo]) -> Tensors:
    """Return the arrays in signature order and native layout. Values are never converted."""
    if type(given) is dict and len(given) == len(wanted):  # the usual case, with less to test
        arrays = {}
        for info in wanted:
            x = given.get(info.name)
            if type(x) is np.ndarray and x.dtype is info.dtype and x.flags.carray:
                arrays[info.name] = x if x.shape == info.shape else _fit(x, info)
        if len(arrays) == len(wanted):
            return arrays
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


class OnDevice:
    """This is a dense tensor that the host cannot read. It has an array's type and shape."""


def as_array(name: str, value: object) -> Array:
    """Return an aligned, row-major array in this machine's byte order."""
    if isinstance(value, OnDevice):
        return cast(Array, value)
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
        may_be_quantized = is_float(array.dtype) and info.dtype in (I8, U8, I16)
        raise InputError(
            f"input {info.name!r} has type {array.dtype}, but the model takes {info.dtype}",
            "if the input is quantized, first compute round(value / scale) + zero_point, and clip"
            " that. Then " * may_be_quantized + f"convert it: numpy.asarray(value, '{info.dtype}')",
        )
    if array.shape != info.shape and not info.takes(array.shape):
        taken = describe_shape(info).partition(", typically")[0]
        given = format_shape(array.shape)
        cause = f"input {info.name!r} has shape {given}, but this build takes {taken}"
        for number, (size, axis) in enumerate(zip(array.shape, info.axes)):
            if info.is_open and array.ndim == len(info.axes) and size not in axis.range:
                cause += f": axis {number}{f' ({axis.name})' * bool(axis.name)} cannot be {size}"
                break
        raise InputError(
            cause,
            "reshape or pad the input, or compile for that shape if the model takes it",
        )
    return array


def not_finite(arrays: Mapping[str, Array]) -> list[str]:
    """Return the names of the arrays that hold NaN or an infinity."""
    return [
        name for name, x in arrays.items() if not (isinstance(x, OnDevice) or np.isfinite(x).all())
    ]
