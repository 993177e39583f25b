"""This module loads a bundle's `Launches` onto a device, and binds them to a run's memory."""

import json
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import json_format

from tensormill.runtime.bundle import Bundle
from tensormill.runtime.gpu.drivers import Driver, Grid, Recording, Span
from tensormill.runtime.gpu.sizing import Sizes
from tensormill.runtime.statuses import failure
from tensormill.tensors import I32, U8, Array
from tensormill.v1.bundle_pb2 import Launches

# Each step that can fail has a status of its own, at an offset that any driver can bind.
_STATUS_BYTES = 256
# Launches stay recorded for so many sets of shapes and of a caller's addresses.
_KEPT = 256


@dataclass
class Bound:
    """These are an entry's launches for one set of sizes, and of places for its tensors."""

    sizes: Sizes
    # By slab: the caller's memory that takes its place.
    outside: Mapping[int, int]
    table: Span | None = None
    launches: list[Any] = field(default_factory=list)
    # The layer of each launch, and of each one that can fail.
    layers: list[int] = field(default_factory=list)
    fallible: list[int] = field(default_factory=list)
    recording: Recording | None = None


class Launcher:
    """A launcher keeps the weights and one arena on the device. The arena grows with the sizes."""

    def __init__(self, bundle: Bundle, driver: Driver) -> None:
        partition, self._driver = bundle.manifest.partitions[0], driver
        fields = json.loads(bundle.read(partition.binary))
        plan = self.plan = json_format.ParseDict(fields, Launches(), ignore_unknown_fields=True)
        bundle.verify(skip=[partition.weights])
        weights = np.frombuffer(bundle.map(partition.weights), U8)
        self._memories = [driver.allocate(max(x.bytes, 1)) for x in plan.allocations]
        for memory, allocation in zip(self._memories, plan.allocations):
            if allocation.HasField("weights_offset") and allocation.bytes:
                data = weights[allocation.weights_offset :][: allocation.bytes]
                driver.write(Span(memory, 0, allocation.bytes), data)
        every = [plan.preparing, *(entry.steps for entry in plan.entries)]
        most = max(sum(plan.functions[x.function].can_fail for x in steps) for steps in every)
        self._statuses = self._holding(np.zeros(_STATUS_BYTES * max(most, 1), U8))
        code, self._functions = cache(bundle.read), dict[int, Any]()
        for step in (step for steps in every for step in steps):
            if step.function not in self._functions:
                function = plan.functions[step.function]
                count = len(step.arguments) + bool(function.sizes) + function.can_fail
                self._functions[step.function] = driver.load(function, code(function.member), count)
        self.arena = Span(None, 0, 0)
        self._bound: OrderedDict[object, Bound] = OrderedDict()

    def prepare(self, sizes: Sizes) -> None:
        """Compute the constants, and free what only that needs."""
        self._driver.start((bound := self._bind(self.plan.preparing, sizes, {})).launches)
        self.check(bound, ["a constant"])
        for memory, allocation in zip(self._memories, self.plan.allocations):
            if allocation.temporary:
                self._driver.free(memory)

    def _holding(self, data: Array) -> Span:
        self._driver.write(span := Span(self._driver.allocate(data.nbytes), 0, data.nbytes), data)
        return span

    def span(self, place: Launches.Place, bound: Bound) -> Span:
        size = bound.sizes.field(place, "bytes")
        if not place.HasField("slab"):
            return Span(self._memories[place.allocation], place.offset, size)
        if place.slab in bound.outside:
            return Span(bound.outside[place.slab], place.offset, size)
        return Span(self.arena.memory, bound.sizes.starts[place.slab] + place.offset, size)

    def bound(self, number: int, sizes: Sizes, outside: Mapping[int, int]) -> Bound:
        """Return an entry's launches, which are recorded when they are first asked for."""
        if (key := (number, sizes, *outside.items())) in self._bound:
            self._bound.move_to_end(key)
            return self._bound[key]
        if sizes.arena_bytes > self.arena.size:
            self._forget(kept=0)
            old, self.arena = self.arena, Span(None, 0, 0)
            if old.size:
                self._driver.free(old.memory)
            self.arena = Span(self._driver.allocate(sizes.arena_bytes), 0, sizes.arena_bytes)
        self._forget(kept=_KEPT - 1)
        bound = self._bind(self.plan.entries[number].steps, sizes, outside)
        bound.recording, self._bound[key] = self._driver.record(bound.launches), bound
        return bound

    def _forget(self, kept: int) -> None:
        while len(self._bound) > kept:
            bound = self._bound.popitem(last=False)[1]
            if bound.recording:
                bound.recording.release()
            if bound.table:
                self._driver.free(bound.table.memory)

    def _bind(
        self, steps: Sequence[Launches.Step], sizes: Sizes, outside: Mapping[int, int]
    ) -> Bound:
        bound = Bound(sizes, outside)
        for step in filter(sizes.runs, steps):
            function = self.plan.functions[step.function]
            grid = Grid(sizes.field(function, "blocks"), sizes.field(function, "rounds"))
            if not grid.blocks:  # which CUDA would refuse
                continue
            arguments = [self.span(place, bound) for place in step.arguments]
            if function.sizes:
                bound.table = bound.table or self._holding(sizes.words)
                arguments.append(bound.table)
            if function.can_fail:
                offset = _STATUS_BYTES * len(bound.fallible)
                arguments.append(Span(self._statuses.memory, offset, I32.itemsize))
                bound.fallible.append(step.layer)
            bound.launches.append(
                self._driver.bind(self._functions[step.function], arguments, grid)
            )
            bound.layers.append(step.layer)
        return bound

    def check(self, bound: Bound, names: Sequence[str]) -> None:
        """Raise the first failure of the launches that have run, with its layer's name."""
        if not bound.fallible:
            return
        statuses = self._driver.read(self._statuses).view(I32)[:: _STATUS_BYTES // I32.itemsize]
        for layer, status in zip(bound.fallible, statuses.tolist()):
            if status:
                self._driver.write(self._statuses, np.zeros(self._statuses.size, U8))
                raise failure(names[layer], status)
