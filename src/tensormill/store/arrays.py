"""This module stores named arrays as safetensors blobs.

The `safetensors` package copies each tensor on both writing and reading. Weights are the
largest thing in a build, so this writes them one at a time and reads them as views of a
memory map.
"""

import json
import math
import mmap
import string
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from tensormill.common.files import read_npz
from tensormill.store.blobs import BlobStore, Sink
from tensormill.tensors import DTYPE_NAMES, Array, DType, Ints, Tensors, dtype_named, numeric_arrays
from tensormill.v1.stages_pb2 import Blob

# "float32" is "F32", "uint8" is "U8", and so on.
_CODES = {name: name[0].upper() + name.lstrip(string.ascii_lowercase) for name in DTYPE_NAMES}
_CODES |= {"bool": "BOOL", "bfloat16": "BF16"}
_NAMES = {code: name for name, code in _CODES.items()}
_ALIGNMENT = 64


@dataclass(frozen=True)
class Deferred:
    """This is an array that is read only when its turn to be written comes."""

    dtype: DType
    shape: Ints
    read: Callable[[], Array]


def raw_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def put_arrays(blobs: Sink, arrays: Mapping[str, Array | Deferred]) -> Blob:
    # The format allows no gaps, so wide types go first to keep every tensor aligned.
    ordered = sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize)
    header, offset = {}, 0
    for name, array in ordered:
        end = offset + math.prod(array.shape) * array.dtype.itemsize
        code = _CODES[array.dtype.name]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(len(text) + 8) % _ALIGNMENT)

    def fill(file: BinaryIO) -> None:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, array in ordered:
            file.write(raw_bytes(array.read() if isinstance(array, Deferred) else array))

    return blobs.write(fill)


@dataclass(frozen=True)
class Located:
    """This is a read-only array, and where it starts in its blob."""

    array: Array
    offset: int


def locate_arrays(blobs: BlobStore, digest: str) -> dict[str, Located]:
    with blobs.path(digest).open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = 8 + int.from_bytes(data[:8], "little")
    found = {}
    for name, entry in json.loads(data[8:start]).items():
        offset, shape = start + entry["data_offsets"][0], entry["shape"]
        flat = np.frombuffer(data, dtype_named(_NAMES[entry["dtype"]]), math.prod(shape), offset)
        found[name] = Located(flat.reshape(shape), offset)
    return found


def get_arrays(blobs: BlobStore, blob: Blob) -> Tensors:
    return {name: found.array for name, found in locate_arrays(blobs, blob.sha256).items()}


def get_inputs(blobs: BlobStore, blob: Blob) -> Tensors:
    """Read the arrays of a blob that a user gave, which is safetensors, an .npz, or neither."""
    with blobs.path(blob.sha256).open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if is_safetensors:
        with suppress(AttributeError, LookupError, OverflowError, TypeError, ValueError):
            return numeric_arrays(get_arrays(blobs, blob))
    return numeric_arrays(read_npz(blobs.path(blob.sha256), "the inputs file"))
