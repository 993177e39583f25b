"""This module defines a CPU binary's C interface, as `model.h` declares it."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p

from tensormill.common import limits
from tensormill.common.files import memory_file
from tensormill.errors import Error
from tensormill.tensors import Axis, Signature, TensorInfo, dtype_named

OBSERVER = ctypes.CFUNCTYPE(None, c_void_p, c_int32, c_void_p)


LAYOUT_OBSERVER = ctypes.CFUNCTYPE(
    None, c_void_p, c_int32, c_void_p, c_int32, *[POINTER(c_int64)] * 2
)
POLL = ctypes.CFUNCTYPE(c_int32, c_void_p)


class Result(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t), ("shape", c_int64 * limits.MAX_RANK))


class _Axis(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("least", c_int64), ("most", c_int64))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("bytes", c_size_t),
        ("bounded_axis", c_int32),
        ("axes", POINTER(_Axis)),
    )

    def info(self, is_open: bool) -> TensorInfo:
        axis = self.bounded_axis if self.bounded_axis >= 0 else None
        shape = tuple(self.shape[: self.rank]) if self.rank else ()
        listed = self.axes[: self.rank] if is_open else ()
        axes = tuple(Axis(x.name.decode(), range(x.least, x.most + 1)) for x in listed)
        return TensorInfo(self.name.decode(), dtype_named(self.dtype.decode()), shape, axis, axes)


class _Signature(ctypes.Structure):
    _fields_ = tuple(
        (name, c_int32) for name in ("input_count", "output_count", "layer_count", "is_open")
    )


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
_SINCE_API_3: dict[str, tuple[type | None, list[type]]] = {
    "seed": (None, [c_void_p, ctypes.c_uint64]),
    "profile_shaped": (c_int32, [*_RUN, POINTER(c_double), LAYOUT_OBSERVER, POLL, c_void_p]),
    "target": (c_char_p, []),
    "choose_target": (c_int32, [c_char_p]),
    "failure": (c_char_p, []),
    "get_state": (c_int32, [c_int32, POINTER(c_int32)]),
    "session_create": (c_int32, [c_void_p, POINTER(c_void_p)]),
    "session_run": (c_int32, [c_void_p] * 4),
    "session_length": (c_int64, [c_void_p]),
    "session_rewind": (c_int32, [c_void_p, c_int64]),
    "session_destroy": (None, [c_void_p]),
}


class SharedObject:
    def __init__(self, binary: bytes) -> None:
        # An anonymous file, since /tmp may forbid running code. The loader knows libraries
        # by path, so the descriptor stays open while this one is loaded.
        self._descriptor = memory_file("tensormill-model")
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
    def __init__(self, binary: bytes, level: str = "") -> None:
        """Load a binary. Of code for several processors, it takes `level` if that runs here."""
        super().__init__(binary)
        c = self.c
        version = c.tensormill_api_version()
        for name, (result, arguments) in (
            _FUNCTIONS | (_SINCE_API_3 if version >= 3 else {})
        ).items():
            function = getattr(c, f"tensormill_{name}")
            function.restype, function.argtypes = result, arguments
        if level:
            c.tensormill_choose_target(level.encode())
        self.signatures: list[Signature] = []
        self.layer_counts: list[int] = []
        # For each signature: whether it has open sizes or loops.
        self.is_open: list[bool] = []
        for number in range(c.tensormill_signature_count()):
            counts = c.tensormill_get_signature(number).contents
            self.is_open.append(is_open := version >= 3 and bool(counts.is_open))
            sides = (
                [get(number, index).contents.info(is_open) for index in range(count)]
                for get, count in (
                    (c.tensormill_get_input, counts.input_count),
                    (c.tensormill_get_output, counts.output_count),
                )
            )
            self.signatures.append(Signature(*sides))
            self.layer_counts.append(counts.layer_count)
