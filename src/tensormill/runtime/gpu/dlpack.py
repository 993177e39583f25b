"""This module takes tensors on a GPU from other libraries, and gives them ours, with no copy."""

import ctypes
import math
from contextlib import suppress
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensormill.errors import InputError
from tensormill.tensors import DType, Ints, OnDevice, dtype_named

CUDA, ROCM = 2, 10
# By DLPack's code: what a type's name starts with.
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 6: "bool"}
# The kernels load so many bytes at once.
_ALIGNMENT = 16
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Described(ctypes.Structure):
    """This is a `DLTensor`, with which the content of a capsule starts."""

    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def _inside(capsule: object) -> _Described:
    return _Described.from_address(_capsule_pointer(capsule, b"dltensor"))


@dataclass(frozen=True, eq=False)
class DeviceTensor(OnDevice):
    """This is a dense tensor on a GPU, for `torch.from_dlpack` and the like."""

    dtype: DType
    shape: Ints
    _address: int
    _device: tuple[int, int]
    # The memory is valid while this lives.
    _owner: object

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __array__(self, *_: object, **__: object) -> Any:
        raise TypeError("the tensor is on a GPU: take it with torch.from_dlpack, or the like")

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, *, dl_device: Any = None, copy: bool | None = None, **_: object) -> object:
        """Return a capsule. The run has ended, so no stream has to wait.

        NumPy makes it, of an array that is never read, and so does its counting of references.
        """
        if copy or (dl_device is not None and tuple(dl_device) != self._device):
            raise BufferError("the tensor can only be shared, on its own device")
        typestr = f"<u{self.dtype.itemsize}"
        place = {"version": 3, "shape": self.shape, "typestr": typestr}
        place["data"] = self._address, False
        capsule = np.asarray(SimpleNamespace(__array_interface__=place, kept=self)).__dlpack__()
        described = _inside(capsule)
        described.device[:] = self._device
        described.code = next(n for n, kind in _KINDS.items() if self.dtype.name.startswith(kind))
        return capsule


def is_on_a_gpu(x: Any) -> bool:
    with suppress(AttributeError, ValueError):  # PyTorch's meta device has no code
        return x.__dlpack_device__()[0] in (CUDA, ROCM)
    return False


def taken(name: str, x: Any, device: tuple[int, int], stream: int) -> DeviceTensor:
    """Return an input as our own, and have the stream wait for whatever is still writing it."""
    if (own := tuple(map(int, x.__dlpack_device__()))) != device:
        raise InputError(
            f"input {name!r} is on GPU {own[1]}, and the model on another",
            f"move it to {device[1]}",
        )
    try:
        found = _inside(capsule := x.__dlpack__(stream=stream))
        dtype = dtype_named(f"{_KINDS[found.code]}{found.bits}".replace("bool8", "bool"))
    except (BufferError, RuntimeError, KeyError, TypeError) as error:
        raise InputError(
            f"input {name!r} cannot be shared: {error}", "give a plain tensor of numbers"
        ) from None
    shape, address = tuple(found.shape[: found.rank]), (found.data or 0) + found.byte_offset
    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = found.strides[: found.rank] if found.strides else dense
    is_dense = all(size == 1 or a == b for size, a, b in zip(shape, strides, dense))
    if math.prod(shape) and (not is_dense or address % _ALIGNMENT):
        raise InputError(
            f"input {name!r} is not contiguous, or not aligned to {_ALIGNMENT} bytes",
            "give a copy, as from `x.contiguous().clone()`",
        )
    return DeviceTensor(dtype, shape, address, device, capsule)
