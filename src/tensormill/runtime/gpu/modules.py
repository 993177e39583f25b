"""The CUDA driver API and HIP, which differ in little but their names."""

import ctypes
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from typing import Any, ClassVar

import numpy as np

from tensormill.errors import Error
from tensormill.runtime.gpu.drivers import Span, Unavailable
from tensormill.targets import Device
from tensormill.targets.gpus import GPUS
from tensormill.tensors import U8, Array
from tensormill.v1.bundle_pb2 import Launches

_INT, _HANDLE = POINTER(c_int), POINTER(c_void_p)
# By our name: CUDA's, HIP's, and the arguments. A device's address is as wide as the host's.
CALLS: dict[str, tuple[str, str, list[Any]]] = {
    "init": ("cuInit", "hipInit", [c_uint]),
    "version": ("cuDriverGetVersion", "hipDriverGetVersion", [_INT]),
    "count": ("cuDeviceGetCount", "hipGetDeviceCount", [_INT]),
    "device": ("cuDeviceGet", "hipDeviceGet", [_INT, c_int]),
    "name": ("cuDeviceGetName", "hipDeviceGetName", [c_char_p, c_int, c_int]),
    "attribute": ("cuDeviceGetAttribute", "", [_INT, c_int, c_int]),
    "properties": ("", "hipGetDeviceProperties", [c_void_p, c_int]),
    "retain": ("cuDevicePrimaryCtxRetain", "", [_HANDLE, c_int]),
    "push": ("cuCtxPushCurrent_v2", "", [c_void_p]),
    "pop": ("cuCtxPopCurrent_v2", "", [_HANDLE]),
    "current": ("", "hipGetDevice", [_INT]),
    "select": ("", "hipSetDevice", [c_int]),
    "wait": ("cuCtxSynchronize", "hipDeviceSynchronize", []),
    "allocate": ("cuMemAlloc_v2", "hipMalloc", [_HANDLE, c_size_t]),
    "free": ("cuMemFree_v2", "hipFree", [c_void_p]),
    "write": ("cuMemcpyHtoD_v2", "hipMemcpyHtoD", [c_void_p, c_void_p, c_size_t]),
    "read": ("cuMemcpyDtoH_v2", "hipMemcpyDtoH", [c_void_p, c_void_p, c_size_t]),
    "load": ("cuModuleLoadData", "hipModuleLoadData", [_HANDLE, c_void_p]),
    "unload": ("cuModuleUnload", "hipModuleUnload", [c_void_p]),
    "function": ("cuModuleGetFunction", "hipModuleGetFunction", [_HANDLE, c_void_p, c_char_p]),
    "launch": (
        "cuLaunchKernel",
        "hipModuleLaunchKernel",
        [c_void_p, *[c_uint] * 7, c_void_p, _HANDLE, _HANDLE],
    ),
    "event": ("cuEventCreate", "hipEventCreateWithFlags", [_HANDLE, c_uint]),
    "record": ("cuEventRecord", "hipEventRecord", [c_void_p, c_void_p]),
    "elapsed": (
        "cuEventElapsedTime",
        "hipEventElapsedTime",
        [POINTER(c_float), c_void_p, c_void_p],
    ),
    "forget": ("cuEventDestroy_v2", "hipEventDestroy", [c_void_p]),
}
_OUT_OF_MEMORY = 2
_MAJOR, _MINOR = 75, 76
_NAME_BYTES = 256


class _Modules:
    libraries: ClassVar[tuple[str, ...]]
    column: ClassVar[int]

    def __init__(self, target: str) -> None:
        library = self._library()
        self._names = {key: (cuda, hip)[self.column] for key, (cuda, hip, _) in CALLS.items()}
        self._calls = {key: getattr(library, name) for key, name in self._names.items() if name}
        for key, call in self._calls.items():
            call.restype, call.argtypes = c_int, CALLS[key][2]
        if status := self._calls["init"](0):
            raise Unavailable(f"the driver finds no device (its error {status})")
        others = []
        for ordinal in range(self._get("count", c_int)):
            self._number = self._get("device", c_int, ordinal)
            text = ctypes.create_string_buffer(_NAME_BYTES)
            self._call("name", text, len(text), self._number)
            version = str(self._get("version", c_int))
            self.device = Device(
                text.value.decode(errors="replace"), self._targets(), driver=version
            )
            if target in self.device.targets:
                break
            others.append(self.device.name)
        else:
            raise Unavailable(f"it is not for any GPU here: {', '.join(others) or 'there is none'}")
        self._modules: dict[str, int] = {}
        self._memories: set[int] = set()
        self._events: list[int] = []

    def _library(self) -> Any:
        for name in self.libraries:
            with suppress(OSError):
                return ctypes.CDLL(name)
        raise Unavailable(f"the driver's {self.libraries[0]} is not installed")

    def _targets(self) -> list[str]:
        raise NotImplementedError

    def _call(self, name: str, *arguments: object) -> None:
        if (status := self._calls[name](*arguments)) == _OUT_OF_MEMORY:
            raise Error("the GPU is out of memory", "free some, or compile for smaller shapes")
        if status:
            raise Error(
                f"the GPU's driver failed: {self._names[name]} gave error {status}",
                "check that the driver is up to date; if it is, please report it with the model",
            )

    def _get(self, name: str, kind: Any, *arguments: object) -> Any:
        self._call(name, byref(result := kind()), *arguments)
        return result.value

    def allocate(self, size: int) -> int:
        self._memories.add(address := self._get("allocate", c_void_p, size))
        return int(address)

    def free(self, memory: int) -> None:
        self._call("wait")
        self._memories.remove(memory)
        self._call("free", memory)

    def write(self, span: Span, data: Array) -> None:
        self._call("write", span.memory + span.offset, data.ctypes.data, data.size)

    def read(self, span: Span) -> Array:
        data = np.empty(span.size, U8)
        self._call("read", data.ctypes.data, span.memory + span.offset, span.size)
        return data

    def load(self, function: Launches.Function, code: bytes, arguments: int) -> Any:
        if function.member not in self._modules:  # bytes end in a NUL, as PTX must
            self._modules[function.member] = self._get("load", c_void_p, code)
        handle = self._get(
            "function", c_void_p, self._modules[function.member], function.name.encode()
        )
        return handle, function.blocks, 1, 1, function.threads, 1, 1, 0, None

    def bind(self, function: Any, arguments: Sequence[Span]) -> Any:
        """The driver takes the address of each argument, so those must stay alive."""
        values = [c_void_p(span.memory + span.offset) for span in arguments]
        return (*function, (c_void_p * len(values))(*map(ctypes.addressof, values)), None), values

    def start(self, launches: Sequence[Any]) -> None:
        for arguments, _ in launches:
            self._call("launch", *arguments)

    def time(self, launches: Sequence[Any]) -> list[float]:
        while len(self._events) <= len(launches):
            self._events.append(self._get("event", c_void_p, 0))
        self._call("record", self._events[0], None)
        for launch, event in zip(launches, self._events[1:]):
            self.start([launch])
            self._call("record", event, None)
        self._call("wait")
        pairs = itertools.pairwise(self._events[: len(launches) + 1])
        return [self._get("elapsed", c_float, *pair) / 1000 for pair in pairs]

    def close(self) -> None:
        handles = {"free": self._memories, "unload": self._modules.values(), "forget": self._events}
        for name, each in handles.items():
            for handle in each:
                self._calls[name](handle)


class Cuda(_Modules):
    libraries, column = ("libcuda.so.1",), 0
    _context: int | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        """The caller's thread gets its own context back, and the device's is never released."""
        self._context = self._context or self._get("retain", c_void_p, self._number)
        self._call("push", self._context)
        try:
            yield
        finally:
            self._calls["pop"](byref(c_void_p()))

    def _targets(self) -> list[str]:
        """The driver compiles PTX for any later chip."""
        major, minor = (self._get("attribute", c_int, n, self._number) for n in (_MAJOR, _MINOR))
        return [x.name for x in GPUS if x.api == "cuda" and int(x.chip[3:]) <= 10 * major + minor]


class Hip(_Modules):
    libraries = (
        "libamdhip64.so",
        "libamdhip64.so.7",
        "libamdhip64.so.6",
        "/opt/rocm/lib/libamdhip64.so",
    )
    column = 1

    @contextmanager
    def active(self) -> Iterator[None]:
        earlier = self._get("current", c_int)
        self._call("select", self._number)
        try:
            yield
        finally:
            self._calls["select"](earlier)

    def _targets(self) -> list[str]:
        """The record's layout changes between releases, but it always holds the chip's name."""
        self._call("properties", record := ctypes.create_string_buffer(1 << 14), self._number)
        found = re.search(rb"gfx[0-9a-f]+", record.raw[_NAME_BYTES:])
        return [x.name for x in GPUS if found and x.chip == found[0].decode()]
