"""GPUs for the tests: lavapipe, and a stand-in for the CUDA and HIP libraries over the lane model.

So the product's own runtime is what loads and launches, through C calls.
"""

import bisect
import ctypes
import itertools
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from lane_model import Launch, functions_in
from tensormill import targets
from tensormill.runtime.gpu import cuda, engine, modules

# One target for each matrix instruction.
MODELLED = ["cuda:sm_80", "cuda:sm_90a", "rocm:gfx90a", "rocm:gfx1100"]


def require_vulkan():
    if not targets.device_for("vulkan"):
        pytest.skip("there is no Vulkan device: install mesa-vulkan-drivers and libvulkan1")


class StandIn:
    """Its methods have the product's names for the calls. A fault of a kernel is in `faults`."""

    driver_version, waits = 12030, 0

    def __init__(self, target, listing, faults, results):
        self.chip, self.faults = target.partition(":")[2], faults
        self.captured, self.allowed, self.results = None, {}, results
        self.module, self.kernels = functions_in(listing)
        self.memories, self.handles, self.depth, self.numbers = {}, {}, 0, itertools.count(1)

    def library(self):
        def exported(key, arguments):
            def call(*given):
                try:
                    assert self.depth or key in WITHOUT_CONTEXT, f"{key} has no context"
                    getattr(self, key)(*given)
                except Exception as fault:
                    self.faults.append(fault)
                    return 1
                return 0

            kinds = [ctypes.c_void_p if x is ctypes.c_char_p else x for x in arguments]
            return Exported(ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(call))

        calls = modules.CALLS.items()
        return SimpleNamespace(
            **{name: exported(key, row[2]) for key, row in calls for name in row[:2]}
        )

    def new(self, out, thing=None):
        out[0] = next(self.numbers)
        self.handles[out[0]] = thing

    def init(self, flags):
        assert flags == 0

    def version(self, out):
        out[0] = self.driver_version

    def count(self, out):
        out[0] = 1

    def device(self, out, ordinal):
        out[0] = ordinal

    def name(self, out, length, device):
        ctypes.memmove(out, b"lane model\0", 11)

    def attribute(self, out, which, device):
        out[0] = int(self.chip[{75: 3, 76: 4}[which]])

    def properties(self, out, device):
        ctypes.memmove(out + 400, text := f"{self.chip}:sramecc+:xnack-".encode(), len(text))

    def retain(self, out, device):
        self.new(out)

    def push(self, context):
        self.depth += context in self.handles

    def pop(self, out):
        self.depth -= 1

    def current(self, out):
        out[0] = -1  # some other device

    def select(self, device):
        self.depth = int(device == 0)

    def stream(self, out, flags):
        self.new(out)

    def wait(self, stream):
        """Each launch has ended already."""

    def wait_for_all(self):
        self.waits += 1

    def allocate(self, out, size):
        assert size > 0
        memory = np.full(size, 0xFF, np.uint8)
        self.memories[memory.ctypes.data], out[0] = memory, memory.ctypes.data

    def free(self, address):
        del self.memories[address]

    def room(self, address):
        starts = sorted(self.memories)
        start = starts[bisect.bisect(starts, address) - 1]
        assert 0 <= address - start < self.memories[start].size, "an address is not allocated"
        return start + self.memories[start].size - address

    def write(self, to, source, size, stream):
        assert size <= self.room(to)
        ctypes.memmove(to, source, size)

    def read(self, to, source, size, stream):
        assert size <= self.room(source)
        ctypes.memmove(to, source, size)

    def load(self, out, image):
        assert ctypes.string_at(image, 4) in (b"\x7fELF", b"//\n/")
        self.new(out)

    def function(self, out, module, name):
        self.new(out, self.kernels[ctypes.string_at(name).decode()])

    def allow(self, function, which, size):
        assert which == 8
        self.allowed[function] = size

    def enqueue(self, work):
        self.captured.append(work) if self.captured is not None else work()

    def launch(
        self,
        function,
        blocks,
        y,
        z,
        threads,
        high,
        deep,
        shared,
        stream,
        pointers,
        extra,
        unready=(),
    ):
        assert blocks > 0, "a driver refuses an empty grid"
        assert (y, z, high, deep) == (1, 1, 1, 1) and stream in self.handles and not extra
        assert shared <= self.allowed.get(function, 48 << 10)
        kernel = self.handles[function]
        count = len(kernel.regions[0].blocks[0].arguments)
        addresses = [ctypes.c_void_p.from_address(pointers[n]).value for n in range(count)]
        self.enqueue(lambda: self.run(kernel, (blocks, threads, shared), addresses, unready))

    def run(self, kernel, sizes, addresses, unready):
        """A build runs each kernel many times on the same bytes, which is modelled only once."""
        facts = kernel.attributes["arg_attrs"] if "arg_attrs" in kernel.attributes else ()  # noqa: SIM401
        lengths = [
            x["llvm.dereferenceable"].value if "llvm.dereferenceable" in x else self.room(address)
            for x, address in zip(facts or [()] * len(addresses), addresses)
        ]
        assert all(length <= self.room(address) for address, length in zip(addresses, lengths))
        spans = [
            np.ctypeslib.as_array((ctypes.c_uint8 * length).from_address(address))
            for address, length in zip(addresses, lengths)
        ]
        is_ready = tuple(address not in unready for address in addresses)
        key = kernel.attributes["sym_name"].value, is_ready, *(span.tobytes() for span in spans)
        if key not in self.results:
            Launch(kernel, *sizes, spans, is_ready)
            self.results[key] = [span.copy() for span in spans]
        for span, result in zip(spans, self.results[key]):
            span[...] = result

    def launch_with(self, config, function, pointers, extra):
        config = cuda.LaunchConfig.from_address(config)
        arena, _, size = self.engine._launcher.arena
        sizes = *config.grid, *config.block, config.shared_bytes
        self.launch(
            function,
            *sizes,
            config.stream,
            pointers,
            extra,
            range(arena, arena + size) if config.count else (),
        )

    def capture(self, stream, mode):
        self.captured = []

    def end_capture(self, stream, out):
        self.new(out, self.captured)
        self.captured = None

    def instantiate(self, out, graph, flags):
        self.new(out, self.handles[graph])

    def launch_graph(self, graph, stream):
        for work in self.handles[graph]:
            work()

    def event(self, out, flags):
        self.new(out)

    def record(self, event, stream, flags=0):
        assert flags == (self.captured is not None)
        self.enqueue(lambda: self.handles.update({event: time.perf_counter()}))

    record_in_graph = record

    def elapsed(self, out, start, end):
        out[0] = (self.handles[end] - self.handles[start]) * 1000

    def forget(self, handle):
        del self.handles[handle]

    unload = forget_event = forget_stream = forget_graph = forget_runnable = forget


WITHOUT_CONTEXT = [
    "init",
    "version",
    "count",
    "device",
    "name",
    "attribute",
    "properties",
    "retain",
    "current",
    "select",
    "push",
]


class Exported:
    """A callback that is called as a library's function is, by the types that it is given."""

    def __init__(self, callback):
        self.callback = callback

    def __call__(self, *arguments):
        address = ctypes.cast(self.callback, ctypes.c_void_p).value
        return ctypes.CFUNCTYPE(self.restype, *self.argtypes)(address)(*arguments)


def use(target, monkeypatch):
    """Make the target's bundles run in this process. Gives the stand-ins, as they are made."""
    made, faults, results, start = [], [], {}, engine.GpuEngine.__init__
    if target == "vulkan":
        require_vulkan()
    if not target.startswith(("cuda", "rocm")):
        return made

    def with_stand_in(self, bundle, threads):
        listing = bundle.read("stages/kernels.mlir").decode()
        made.append(StandIn(target, listing, faults, results.setdefault(listing, {})))
        made[-1].engine = weakref.proxy(self)
        start(self, bundle, threads)

    def call(self, *arguments, real=modules.Modules._call):
        try:
            real(self, *arguments)
        finally:
            if faults:
                raise faults.pop()

    monkeypatch.setattr(engine.GpuEngine, "__init__", with_stand_in)
    monkeypatch.setattr(modules.Modules, "_library", lambda self: made[-1].library())
    monkeypatch.setattr(modules.Modules, "_call", call)
    return made
