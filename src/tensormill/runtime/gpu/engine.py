"""This module follows a bundle's `Launches` on any driver.

The weights and the arena stay on the device.
"""

import itertools
import json
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import json_format

from tensormill.errors import Error
from tensormill.runtime.bundle import Bundle
from tensormill.runtime.engine import CannotRun, LayerObserver, signatures_of
from tensormill.runtime.gpu import discovery
from tensormill.runtime.gpu.drivers import Driver, Span, Unavailable
from tensormill.runtime.statuses import failure
from tensormill.tensors import I32, I64, U8, Tensors
from tensormill.v1.bundle_pb2 import Launches

# Each step that can fail has a status of its own, at an offset that any driver can bind.
_STATUS_BYTES = 256


def _release(driver: Driver, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(Error), driver.active():
            driver.close()


class GpuEngine:
    """This engine runs a GPU bundle. Runs take turns, since they share the arena."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        manifest, self._lock, self._owner = bundle.manifest, threading.Lock(), os.getpid()
        try:
            self._driver = discovery.open_driver(manifest.partitions[0].target)
            self.device = self._driver.device
            weakref.finalize(self, _release, self._driver, self._owner).atexit = False
            self.signatures = signatures_of(manifest)
            self._layers = [[layer.name for layer in x.layers] for x in manifest.signatures]
            with self._driver.active():
                self._load(bundle)
        except Unavailable as error:
            advice = "run it where there is such a device, or compile it for another target"
            raise CannotRun(bundle.label, manifest.target, str(error), advice) from None
        except (LookupError, TypeError, ValueError, json_format.ParseError) as error:
            raise bundle.damaged(error) from None

    def _load(self, bundle: Bundle) -> None:
        driver, partition = self._driver, bundle.manifest.partitions[0]
        fields = json.loads(bundle.read(partition.binary))
        plan = self._plan = json_format.ParseDict(fields, Launches(), ignore_unknown_fields=True)
        bundle.verify(skip=[partition.weights])
        self._check_places()
        weights = np.frombuffer(bundle.map(partition.weights), U8)
        self._memories = [driver.allocate(max(x.bytes, 1)) for x in plan.allocations]
        for memory, allocation in zip(self._memories, plan.allocations):
            if allocation.HasField("weights_offset") and allocation.bytes:
                driver.write(
                    Span(memory, 0, allocation.bytes),
                    weights[allocation.weights_offset :][: allocation.bytes],
                )
        every = [plan.preparing, *(entry.steps for entry in plan.entries)]
        # The layer of each step that can fail.
        self._fallible = [
            [x.layer for x in steps if plan.functions[x.function].can_fail] for steps in every
        ]
        size = _STATUS_BYTES * max(1, *map(len, self._fallible))
        self._statuses = Span(driver.allocate(size), 0, size)
        driver.write(self._statuses, np.zeros(size, U8))
        code = cache(bundle.read)
        load = cache(
            lambda n, count: driver.load(plan.functions[n], code(plan.functions[n].member), count)
        )
        preparing, *self._launches = (self._bind(steps, load) for steps in every)
        driver.start(preparing)
        self._starts = [driver.record(launches) for launches in self._launches]
        self._check(self._fallible.pop(0), ["a constant"])
        for memory, allocation in zip(self._memories, plan.allocations):
            if allocation.temporary:
                driver.free(memory)

    def _check_places(self) -> None:
        """Check the signatures against the launches.

        The manifest has no digest of its own, and it sizes the caller's arrays.
        """
        for signature, layers, entry in zip(
            self.signatures, self._layers, self._plan.entries, strict=True
        ):
            infos = *signature.inputs, *signature.outputs
            sizes = [np.broadcast_to(np.zeros((), x.dtype), x.shape).nbytes for x in infos]
            if sizes != [x.bytes for x in (*entry.inputs, *entry.outputs)] or len(layers) != len(
                entry.results
            ):
                raise ValueError("its signature does not fit its code")

    def _span(self, place: Launches.Place) -> Span:
        return Span(self._memories[place.allocation], place.offset, place.bytes)

    def _bind(self, steps: Sequence[Launches.Step], load: Callable[[int, int], Any]) -> list[Any]:
        launches, offsets = [], itertools.count(0, _STATUS_BYTES)
        for step in steps:
            spans = list(map(self._span, step.arguments))
            if self._plan.functions[step.function].can_fail:
                spans.append(Span(self._statuses.memory, next(offsets), I32.itemsize))
            launches.append(self._driver.bind(load(step.function, len(spans)), spans))
        return launches

    def _check(self, layers: list[int], names: list[str]) -> None:
        if not layers:
            return
        statuses = self._driver.read(self._statuses).view(I32)[:: _STATUS_BYTES // I32.itemsize]
        for layer, status in zip(layers, statuses.tolist()):
            if status:
                self._driver.write(self._statuses, np.zeros(self._statuses.size, U8))
                raise failure(names[layer], status)

    def _call(self, number: int, inputs: Tensors, work: Callable[[list[Any]], None]) -> Tensors:
        if os.getpid() != self._owner:
            raise Error("a model on a GPU cannot be used after a fork", "load it in this process")
        driver, entry, outputs = self._driver, self._plan.entries[number], {}
        with self._lock, driver.active():
            for place, array in zip(entry.inputs, inputs.values()):
                if array.size:
                    driver.write(self._span(place), array.reshape(-1).view(U8))
            work(self._launches[number])
            self._check(self._fallible[number], self._layers[number])
            for n, (place, info) in enumerate(zip(entry.outputs, self.signatures[number].outputs)):
                data = driver.read(self._span(place)) if place.bytes else np.empty(0, U8)
                outputs[info.name] = array = data.view(info.dtype).reshape(info.shape)
                if info.bounded_axis is not None:
                    length = driver.read(self._span(entry.lengths)).view(I64)[n]
                    outputs[info.name] = array[*[slice(None)] * info.bounded_axis, :length].copy()
        return outputs

    def run(self, signature: int, inputs: Tensors) -> Tensors:
        return self._call(signature, inputs, lambda _: self._starts[signature]())

    def profile(
        self, signature: int, inputs: Tensors, observe: LayerObserver | None
    ) -> tuple[Tensors, list[float]]:
        driver, entry = self._driver, self._plan.entries[signature]
        seconds = [0.0] * len(entry.results)

        def timed(launches: list[Any]) -> None:
            for step, taken in zip(entry.steps, driver.time(launches)):
                seconds[step.layer] += taken

        def observed(launches: list[Any]) -> None:
            assert observe
            for layer, own in itertools.groupby(zip(entry.steps, launches), lambda x: x[0].layer):
                seconds[layer] = sum(driver.time([launch for _, launch in own]))
                if (span := self._span(entry.results[layer])).size:
                    # With the rest of its last word, which `write` would overwrite.
                    before = driver.read(
                        span._replace(size=span.size + -(span.offset + span.size) % 4)
                    )
                    observe(layer, (after := before.copy()).ctypes.data)
                    if not np.array_equal(before, after):
                        driver.write(span, after)

        return self._call(signature, inputs, observed if observe else timed), seconds
