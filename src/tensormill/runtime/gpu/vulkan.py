"""This module drives Vulkan, through wgpu."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tensormill.errors import Error
from tensormill.runtime.gpu.drivers import Grid, Recording, Span, Unavailable
from tensormill.targets import Device
from tensormill.tensors import U8, Array, ceil_div
from tensormill.v1.bundle_pb2 import Launches

# The most blocks that Vulkan promises along one axis. More go into a second.
GRID_WIDTH = 65535
_WORD = 4
# Even an empty array is bound with room for one element.
_WIDEST_ELEMENT = 8
_BEST_FIRST = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
# Mesa's software driver ends a thread's loops after this many iterations in all, and says nothing.
_LAVAPIPE_ITERATIONS = 65535
# An iteration is up to some hundred multiply-adds, so a slow GPU takes under a second for these.
_SUBMITTED_WORK = 1 << 25
_SHARED_BYTES = 32 << 10
# All models share one device, whose queue wgpu does not guard.
_LOCK = threading.RLock()


@cache
def _find() -> tuple[Any, Any]:
    """Return wgpu, and the best adapter."""
    try:
        import wgpu
        from wgpu.backends.wgpu_native import extras
    except ImportError:
        raise Unavailable("the package wgpu is not installed") from None
    with suppress(RuntimeError):  # the caller may have started wgpu already
        extras.set_instance_extras(backends=["Vulkan"])
    adapters = [
        adapter
        for adapter in wgpu.gpu.enumerate_adapters_sync()
        if adapter.info["backend_type"] == "Vulkan"
        and "shader-int64" in adapter.features
        and adapter.limits["max-compute-workgroup-storage-size"] >= _SHARED_BYTES
    ]
    if not adapters:
        raise Unavailable("there is no Vulkan device with 64-bit integers and 32 KiB for a block")
    return wgpu, min(adapters, key=lambda adapter: _BEST_FIRST.index(adapter.info["adapter_type"]))


@cache
def _open(adapter: Any) -> Any:
    return adapter.request_device_sync(
        required_features=["shader-int64"], required_limits=adapter.limits
    )


def _words(size: int) -> int:
    return ceil_div(size, _WORD) * _WORD


class Dispatch(NamedTuple):
    pipeline: Any
    bound: Any
    grid: tuple[int, int]
    # The iterations of all its threads.
    work: int


def submissions(launches: Sequence[Dispatch]) -> list[list[Dispatch]]:
    """Group the launches, since a desktop resets a GPU that spends some seconds on one group."""
    groups, work = [list[Dispatch]()], 0
    for launch in launches:
        if groups[-1] and work + launch.work > _SUBMITTED_WORK:
            groups, work = [*groups, []], 0
        groups[-1].append(launch)
        work += launch.work
    return groups


class Vulkan:
    def __init__(self, target: str) -> None:
        with _LOCK:
            self._wgpu, self._adapter = _find()
        info = self._adapter.info
        ran_on = "emulator" if info["adapter_type"] == "CPU" else "hardware"
        self.device = Device(info["device"], [target], ran_on, info["description"])
        self._memories: set[Any] = set()

    @property
    def _device(self) -> Any:
        """Open the device.

        That takes half a second, which a list of the devices need not wait for.
        """
        return _open(self._adapter)

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with _LOCK:
                yield
        except self._wgpu.GPUOutOfMemoryError:
            raise Error(
                "the GPU is out of memory", "free some, or compile for smaller shapes"
            ) from None
        except self._wgpu.GPUError as error:
            cause = " ".join(str(error).split())[:1000]
            raise Error(
                f"the Vulkan driver failed: {cause}", "please report it with the model"
            ) from None

    def _within(self, limit: str, wanted: int, what: str) -> None:
        if wanted > (most := self._device.limits[limit]):
            raise Unavailable(f"it needs {wanted} {what}, and {self.device.name} has {most}")

    def allocate(self, size: int) -> Any:
        self._within("max-buffer-size", size, "bytes in one buffer")
        memory = self._device.create_buffer(
            size=_words(max(size, _WIDEST_ELEMENT)), usage="STORAGE|COPY_SRC|COPY_DST"
        )
        self._memories.add(memory)
        return memory

    def free(self, memory: Any) -> None:
        self.wait()
        self._memories.remove(memory)
        memory.destroy()

    def write(self, span: Span, data: Array) -> None:
        if lead := span.offset % _WORD:
            data = np.concatenate([self.read(Span(span.memory, span.offset - lead, lead)), data])
        padded = np.pad(data, (0, -data.size % _WORD)) if data.size % _WORD else data
        self._device.queue.write_buffer(span.memory, span.offset - lead, padded)

    def read(self, span: Span) -> Array:
        lead = span.offset % _WORD
        data = self._device.queue.read_buffer(
            span.memory, span.offset - lead, _words(lead + span.size)
        )
        return np.frombuffer(data, U8)[lead : lead + span.size]

    def load(self, function: Launches.Function, code: bytes, arguments: int) -> Any:
        self._within("max-storage-buffers-per-shader-stage", arguments, "arrays in a kernel")
        self._within("max-compute-invocations-per-workgroup", function.threads, "threads")
        slot = {"visibility": "COMPUTE", "buffer": {"type": "storage"}}
        device = self._device
        group = device.create_bind_group_layout(
            entries=[{"binding": n, **slot} for n in range(arguments)]
        )
        pipeline = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[group]),
            compute={
                "module": device.create_shader_module(code=code),
                "entry_point": function.name,
            },
        )
        return pipeline, group, function.threads

    def bind(self, function: Any, arguments: Sequence[Span], grid: Grid) -> Dispatch:
        (pipeline, group, threads), entries = function, []
        if "llvmpipe" in self.device.name and grid.iterations >= _LAVAPIPE_ITERATIONS:
            raise Unavailable(
                f"a thread makes {grid.iterations} iterations of loops, and lavapipe stops at"
                f" {_LAVAPIPE_ITERATIONS}"
            )
        for n, (memory, offset, size) in enumerate(arguments):
            self._within("max-storage-buffer-binding-size", size, "bytes in one tensor")
            resource = {"buffer": memory, "offset": offset, "size": _words(size or _WIDEST_ELEMENT)}
            entries.append({"binding": n, "resource": resource})
        return Dispatch(
            pipeline,
            self._device.create_bind_group(layout=group, entries=entries),
            (min(grid.blocks, GRID_WIDTH), ceil_div(grid.blocks, GRID_WIDTH)),
            grid.blocks * threads * max(grid.iterations, 1),
        )

    def start(self, launches: Sequence[Dispatch]) -> None:
        for submission in submissions(launches):
            encoder = self._device.create_command_encoder()
            recording = encoder.begin_compute_pass()
            for pipeline, bound, grid, _ in submission:
                recording.set_pipeline(pipeline)
                recording.set_bind_group(0, bound)
                recording.dispatch_workgroups(*grid)
            recording.end()
            self._device.queue.submit([encoder.finish()])

    def record(self, launches: Sequence[Dispatch]) -> Recording:
        return Recording(partial(self.start, launches))

    def wait(self) -> None:
        self._device.queue.on_submitted_work_done_sync()

    def time(self, launches: Sequence[Any]) -> list[float]:
        """Time the launches by the host's clock, so that each includes a submission."""
        self.start([])
        self.wait()
        seconds = []
        for launch in launches:
            start = time.perf_counter()
            self.start([launch])
            self.wait()
            seconds.append(time.perf_counter() - start)
        return seconds

    def close(self) -> None:
        for memory in self._memories:
            memory.destroy()
