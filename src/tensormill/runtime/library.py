"""This module defines a CPU binary's C interface, as `model.h` declares it."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p

from tensormill.errors import Error, InputError
from tensormill.tensors import Signature, TensorInfo, dtype_named

_OLDEST_API = 2
OBSERVER = ctypes.CFUNCTYPE(None, c_void_p, c_int32, c_void_p)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("bytes", c_size_t),
        ("bounded_axis", c_int32),
    )

    def info(self) -> TensorInfo:
        axis = self.bounded_axis if self.bounded_axis >= 0 else None
        shape = tuple(self.shape[: self.rank]) if self.rank else ()
        return TensorInfo(self.name.decode(), dtype_named(self.dtype.decode()), shape, axis)


class _Signature(ctypes.Structure):
    _fields_ = (("input_count", c_int32), ("output_count", c_int32), ("layer_count", c_int32))


_RUN: list[type] = [c_void_p, c_int32, c_void_p, c_void_p, c_void_p]
_FUNCTIONS: dict[str, tuple[type | None, list[type]]] = {
    "api_version": (c_int32, []),
    "signature_count": (c_int32, []),
    "get_signature": (POINTER(_Signature), [c_int32]),
    "get_input": (POINTER(_Tensor), [c_int32, c_int32]),
    "get_output": (POINTER(_Tensor), [c_int32, c_int32]),
    "create": (c_int32, [c_void_p, c_size_t, c_int32, POINTER(c_void_p)]),
    "destroy": (None, [c_void_p]),
    "run": (c_int32, _RUN),
    "profile": (c_int32, [*_RUN, POINTER(c_double), OBSERVER, c_void_p]),
    "failed_layer": (c_char_p, []),
    "status_text": (c_char_p, [c_int32]),
}


class SharedObject:
    def __init__(self, binary: bytes) -> None:
        # An anonymous file, since /tmp may forbid running code. The loader knows libraries
        # by path, so the descriptor stays open while this one is loaded.
        self._descriptor = os.memfd_create("tensormill-model")
        try:
            with open(self._descriptor, "wb", closefd=False) as file:
                file.write(binary)
            self.c = ctypes.CDLL(f"/proc/self/fd/{self._descriptor}")
        except OSError as error:
            os.close(self._descriptor)
            raise Error(
                f"cannot load the model's binary: {error}",
                "it needs Linux with glibc 2.28 or later",
            ) from None

    def close(self) -> None:
        ctypes.CDLL(None).dlclose(c_void_p(self.c._handle))
        os.close(self._descriptor)


class Library(SharedObject):
    def __init__(self, binary: bytes) -> None:
        super().__init__(binary)
        for name, (result, arguments) in _FUNCTIONS.items():
            function = getattr(self.c, f"tensormill_{name}")
            function.restype, function.argtypes = result, arguments
        c = self.c
        if (version := c.tensormill_api_version()) < _OLDEST_API:
            self.close()
            raise InputError(f"no release has version {version} of the C API", "compile it again")
        self.signatures: list[Signature] = []
        self.layer_counts: list[int] = []
        for number in range(c.tensormill_signature_count()):
            counts = c.tensormill_get_signature(number).contents
            sides = (
                [get(number, index).contents.info() for index in range(count)]
                for get, count in (
                    (c.tensormill_get_input, counts.input_count),
                    (c.tensormill_get_output, counts.output_count),
                )
            )
            self.signatures.append(Signature(*sides))
            self.layer_counts.append(counts.layer_count)
