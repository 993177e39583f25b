"""This module drives both CUDA and HIP through `ctypes`.

The two APIs differ in little but names, and a worker then needs nothing but the driver.
"""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tensormill.errors import Error
from tensormill.runtime.gpu.drivers import Grid, Recording, Span, Unavailable
from tensormill.targets import Device
from tensormill.tensors import U8, Array
from tensormill.v1.bundle_pb2 import Launches

_INT, _HANDLE = POINTER(c_int), POINTER(c_void_p)
_COPY = [c_void_p, c_void_p, c_size_t, c_void_p]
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
    "stream": ("cuStreamCreate", "hipStreamCreateWithFlags", [_HANDLE, c_uint]),
    "forget_stream": ("cuStreamDestroy_v2", "hipStreamDestroy", [c_void_p]),
    "wait": ("cuStreamSynchronize", "hipStreamSynchronize", [c_void_p]),
    "wait_for_all": ("cuCtxSynchronize", "hipDeviceSynchronize", []),
    "allocate": ("cuMemAlloc_v2", "hipMalloc", [_HANDLE, c_size_t]),
    "free": ("cuMemFree_v2", "hipFree", [c_void_p]),
    "write": ("cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync", _COPY),
    "read": ("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync", _COPY),
    "load": ("cuModuleLoadData", "hipModuleLoadData", [_HANDLE, c_void_p]),
    "unload": ("cuModuleUnload", "hipModuleUnload", [c_void_p]),
    "function": ("cuModuleGetFunction", "hipModuleGetFunction", [_HANDLE, c_void_p, c_char_p]),
    "allow": ("cuFuncSetAttribute", "", [c_void_p, c_int, c_int]),
    "launch": ("", "hipModuleLaunchKernel", [c_void_p, *[c_uint] * 7, c_void_p, _HANDLE, _HANDLE]),
    "launch_with": ("cuLaunchKernelEx", "", [c_void_p, c_void_p, _HANDLE, _HANDLE]),
    "capture": ("cuStreamBeginCapture_v2", "", [c_void_p, c_int]),
    "end_capture": ("cuStreamEndCapture", "", [c_void_p, _HANDLE]),
    "instantiate": ("cuGraphInstantiateWithFlags", "", [_HANDLE, c_void_p, c_ulonglong]),
    "launch_graph": ("cuGraphLaunch", "", [c_void_p, c_void_p]),
    "forget_graph": ("cuGraphDestroy", "", [c_void_p]),
    "forget_runnable": ("cuGraphExecDestroy", "", [c_void_p]),
    "event": ("cuEventCreate", "hipEventCreateWithFlags", [_HANDLE, c_uint]),
    "record": ("", "hipEventRecord", [c_void_p, c_void_p]),
    "record_in_graph": ("cuEventRecordWithFlags", "", [c_void_p, c_void_p, c_uint]),
    "elapsed": (
        "cuEventElapsedTime",
        "hipEventElapsedTime",
        [POINTER(c_float), c_void_p, c_void_p],
    ),
    "forget_event": ("cuEventDestroy_v2", "hipEventDestroy", [c_void_p]),
}
_OUT_OF_MEMORY = 2
# After one of these, every later call of the process gives the same.
_STICKY = (700, 702, 710, *range(714, 720))
_NON_BLOCKING = 1
NAME_BYTES = 256


class Launch(NamedTuple):
    handle: int
    function: Launches.Function
    blocks: int
    # The driver takes the address of each argument, so those must stay alive.
    pointers: Any
    arguments: list[c_void_p]


class Modules:
    """This is a `Driver` whose work goes, in order, through a stream of its own."""

    libraries: ClassVar[tuple[str, ...]]
    column: ClassVar[int]
    dlpack_kind: ClassVar[int]

    def __init__(self, target: str) -> None:
        library = self._library()
        self._names = {key: (cuda, hip)[self.column] for key, (cuda, hip, _) in CALLS.items()}
        # An old driver lacks some, and is refused by its version before they are needed.
        found = ((key, getattr(library, name, None)) for key, name in self._names.items() if name)
        self._calls = {key: call for key, call in found if call}
        for key, call in self._calls.items():
            call.restype, call.argtypes = c_int, CALLS[key][2]
        if status := self._calls["init"](0):
            raise Unavailable(f"the driver finds no device (its error {status})")
        self._version: int = self._get("version", c_int)
        others = []
        for ordinal in range(self._get("count", c_int)):
            self._number = self._get("device", c_int, ordinal)
            text = ctypes.create_string_buffer(NAME_BYTES)
            self._call("name", text, len(text), self._number)
            self.device = Device(
                text.value.decode(errors="replace"), self._targets(), driver=str(self._version)
            )
            if target in self.device.targets:
                self.dlpack_device = self.dlpack_kind, ordinal
                break
            others.append(self.device.name)
        else:
            raise Unavailable(f"it is not for any GPU here: {', '.join(others) or 'there is none'}")
        self._modules: dict[str, int] = {}
        # The arrays that copies may still be reading.
        self._sources: list[Array] = []
        # Each handle, with the call that releases it, in the order in which they were made.
        self._owned: list[tuple[str, int]] = []

    def _library(self) -> Any:
        for name in self.libraries:
            with suppress(OSError):
                return ctypes.CDLL(name)
        raise Unavailable(f"the driver's {self.libraries[0]} is not installed")

    def _targets(self) -> list[str]:
        raise NotImplementedError

    def _launch(self, launch: Launch, follows_a_kernel: bool) -> None:
        raise NotImplementedError

    def _mark(self, event: int) -> None:
        """Have the event note when all that is before it has ended."""
        raise NotImplementedError

    def _replay(self, enqueue: Callable[[], None]) -> Recording:
        """Prepare to start what `enqueue` does."""
        return Recording(enqueue)

    def _call(self, name: str, *arguments: object) -> None:
        if (status := self._calls[name](*arguments)) == _OUT_OF_MEMORY:
            raise Error("the GPU is out of memory", "free some, or compile for smaller shapes")
        if status in _STICKY:
            raise Error(
                f"a kernel failed or timed out on the GPU: {self._names[name]} gave error {status}",
                "this process cannot use the GPU again; please report it with the model",
            )
        if status:
            raise Error(
                f"the GPU's driver failed: {self._names[name]} gave error {status}",
                "check that the driver is up to date; if it is, please report it with the model",
            )

    def _get(self, name: str, kind: Any, *arguments: object) -> Any:
        self._call(name, byref(result := kind()), *arguments)
        return result.value

    def _own(self, release: str, handle: int) -> int:
        self._owned.append((release, handle))
        return handle

    def _release(self, kept: int) -> None:
        """Release all but the first so many handles. After a fault, those calls may fail too."""
        while len(self._owned) > kept:
            release, handle = self._owned.pop()
            self._calls[release](handle)

    @cached_property
    def stream(self) -> int:
        """Create a stream that does not wait for the default one, which other libraries use."""
        stream = self._get("stream", c_void_p, _NON_BLOCKING)
        self._owned.insert(0, ("forget_stream", stream))
        return int(stream)

    def wait(self) -> None:
        self._call("wait", self.stream)
        self._sources.clear()

    def wait_for_all(self) -> None:
        """Wait for other libraries' streams too."""
        self._call("wait_for_all")

    def _disown(self, release: str, handle: int) -> None:
        self.wait()
        self._owned.remove((release, handle))
        self._call(release, handle)

    def allocate(self, size: int) -> int:
        return self._own("free", self._get("allocate", c_void_p, size))

    def free(self, memory: int) -> None:
        self._disown("free", memory)

    def write(self, span: Span, data: Array) -> None:
        self._call("write", span.memory + span.offset, data.ctypes.data, data.size, self.stream)
        self._sources.append(data)

    def read(self, span: Span) -> Array:
        data = np.empty(span.size, U8)
        self._call("read", data.ctypes.data, span.memory + span.offset, span.size, self.stream)
        self.wait()
        return data

    def load(self, function: Launches.Function, code: bytes, arguments: int) -> Any:
        if function.member not in self._modules:  # bytes end in a NUL, as PTX must
            self._modules[function.member] = self._own("unload", self._get("load", c_void_p, code))
        module = self._modules[function.member]
        return self._get("function", c_void_p, module, function.name.encode()), function

    def bind(self, function: Any, arguments: Sequence[Span], grid: Grid) -> Launch:
        (handle, described), values = function, [c_void_p(x.memory + x.offset) for x in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        return Launch(handle, described, grid.blocks, pointers, values)

    def start(self, launches: Sequence[Launch]) -> None:
        for launch in launches:
            self._launch(launch, follows_a_kernel=False)

    def record(self, launches: Sequence[Launch]) -> Recording:
        def enqueue() -> None:
            for number, launch in enumerate(launches):
                self._launch(launch, follows_a_kernel=number > 0)

        return self._replay(enqueue)

    def time(self, launches: Sequence[Launch]) -> list[float]:
        def enqueue() -> None:
            self._mark(events[0])
            for launch, event in zip(launches, events[1:]):
                self.start([launch])
                self._mark(event)

        kept = len(self._owned)
        try:
            made = (self._get("event", c_void_p, 0) for _ in range(len(launches) + 1))
            events = [self._own("forget_event", event) for event in made]
            self._replay(enqueue).start()
            self.wait()
            return [self._get("elapsed", c_float, *x) / 1000 for x in itertools.pairwise(events)]
        finally:
            self._release(kept)

    def close(self) -> None:
        self._release(kept=0)
