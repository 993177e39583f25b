"""This module wraps NVIDIA's driver.

A run is one launch of a graph, in which kernels may overlap.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_uint, c_void_p
from functools import partial
from typing import Any

from tensormill.runtime.gpu import dlpack
from tensormill.runtime.gpu.drivers import Recording, Unavailable
from tensormill.runtime.gpu.modules import Launch, Modules
from tensormill.targets.gpus import GPUS, Gpu
from tensormill.v1.bundle_pb2 import Launches

_MAJOR, _MINOR = 75, 76
_MOST_SHARED_BYTES = 8
# Other threads may call the driver during a capture, and a graph's events can be timed.
_RELAXED_CAPTURE, _EXTERNAL_EVENT = 2, 1
_PROGRAMMATIC_SERIALIZATION = 6
# The driver's versions: for any target, for wgmma, and for overlapping launches in a graph.
_OLDEST, _OLDEST_FOR_WARPGROUPS, _OLDEST_FOR_OVERLAP = 11080, 12000, 12030


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_int * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(LaunchAttribute)),
        ("count", c_uint),
    )


class Cuda(Modules):
    libraries, column = ("libcuda.so.1",), 0
    dlpack_kind = dlpack.CUDA
    _context: int | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make the device's context current for the block.

        The caller's thread gets its own context back, and the device's is never released.
        """
        self._context = self._context or self._get("retain", c_void_p, self._number)
        self._call("push", self._context)
        try:
            yield
        finally:
            self._calls["pop"](byref(c_void_p()))

    def _targets(self) -> list[str]:
        """Return the targets that the device runs.

        The driver compiles PTX for any later chip, unless that has one chip's instructions.
        """
        if self._version < _OLDEST:
            raise Unavailable(
                f"the driver is for CUDA {self._version // 1000}.{self._version % 1000 // 10},"
                " and 11.8 is the oldest that works"
            )
        major, minor = (self._get("attribute", c_int, n, self._number) for n in (_MAJOR, _MINOR))

        def runs(gpu: Gpu) -> bool:
            if gpu.has_warpgroups:
                return (major, minor) == (9, 0) and self._version >= _OLDEST_FOR_WARPGROUPS
            return bool(int(gpu.chip[3:]) <= 10 * major + minor)

        return [x.name for x in GPUS if x.api == "cuda" and runs(x)]

    def load(self, function: Launches.Function, code: bytes, arguments: int) -> Any:
        handle, _ = loaded = super().load(function, code, arguments)
        self._call("allow", handle, _MOST_SHARED_BYTES, function.shared_bytes)
        return loaded

    def _launch(self, launch: Launch, follows_a_kernel: bool) -> None:
        function = launch.function
        overlaps = (
            follows_a_kernel and function.awaits_inputs and self._version >= _OLDEST_FOR_OVERLAP
        )
        config = LaunchConfig(
            (launch.blocks, 1, 1),
            (function.threads, 1, 1),
            function.shared_bytes,
            self.stream,
            ctypes.pointer(LaunchAttribute(_PROGRAMMATIC_SERIALIZATION, 0, (1,))),
            overlaps,
        )
        self._call("launch_with", byref(config), launch.handle, launch.pointers, None)

    def _mark(self, event: int) -> None:
        self._call("record_in_graph", event, self.stream, _EXTERNAL_EVENT)

    def _replay(self, enqueue: Callable[[], None]) -> Recording:
        """Capture the calls as a graph, so that one call starts them all with no gaps."""
        self._call("capture", self.stream, _RELAXED_CAPTURE)
        try:
            enqueue()
        finally:
            self._calls["end_capture"](self.stream, byref(graph := c_void_p()))
        try:
            runnable = self._own("forget_runnable", self._get("instantiate", c_void_p, graph, 0))
        finally:
            self._calls["forget_graph"](graph)
        start = partial(self._call, "launch_graph", runnable, self.stream)
        return Recording(start, partial(self._disown, "forget_runnable", runnable))
