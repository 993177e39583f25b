"""This module places a program's buffers on the device, and writes the steps for the runtime."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from google.protobuf.message import Message

from tensormill.ir.graph import Graph
from tensormill.ir.sizes import is_open, symbols_in, typical
from tensormill.runtime.gpu.sizing import ALIGNMENT
from tensormill.store.arrays import raw_bytes
from tensormill.v1.bundle_pb2 import Launches
from tensormill_codegen.memory import aligned, plan_arena, plan_slabs
from tensormill_codegen.program import Check, Entry, Program, Step
from tensormill_codegen.slots import Slots
from tensormill_codegen.views import Buffer, View

_WORD = 4
_ARENA_AT_LOAD = 0


def weights_file(program: Program) -> Iterator[bytes | memoryview]:
    for array in program.weights.values():
        yield raw_bytes(array)
        yield bytes(-array.nbytes % _WORD)


def _buffers(steps: Sequence[Step]) -> list[list[Buffer]]:
    return [[buffer for buffer, _ in step.arguments] for step in steps]


def constant_arguments(program: Program) -> dict[str, set[int]]:
    """Return by function the numbers of the arguments that are constants in every call."""
    constants = {*program.weights, *(x for step in _buffers(program.preparing) for x in step)}
    found = {x.name: set(range(len(x.arguments))) for x in program.functions.values()}
    for entry in program.entries:
        for step in entry.running:
            varying = (n for n, (x, _) in enumerate(step.arguments) if x not in constants)
            found[step.function.name].difference_update(varying)
    return found


class Planner:
    """A planner places buffers.

    Each constant has its own allocation, so that those which only loading needs can go. The rest
    are in slabs, which a run lays out once it knows its sizes.
    """

    def __init__(self, program: Program) -> None:
        self._program, self._places = program, dict[Buffer, dict[str, Any]]()
        self.slots = Slots()
        self.launches = Launches(allocations=[{"temporary": True}])
        kept = {x for entry in program.entries for step in _buffers(entry.running) for x in step}
        offset = 0
        for buffer in program.weights:
            allocation = self._allocate(buffer)
            allocation.weights_offset, allocation.temporary = offset, buffer not in kept
            offset += aligned(buffer.nbytes, _WORD)
        for step in _buffers(program.preparing):
            for buffer in step:
                if buffer in kept and buffer not in self._places:
                    self._allocate(buffer)
        self.constants_bytes = sum(x.bytes for x in self.launches.allocations if not x.temporary)
        unplaced = self._unplaced(_buffers(program.preparing))
        offsets, self.launches.allocations[_ARENA_AT_LOAD].bytes = plan_arena(unplaced, ALIGNMENT)
        self._places |= {x: {"allocation": _ARENA_AT_LOAD, "offset": n} for x, n in offsets.items()}
        self._slabs = [*map(self._in_slabs, program.entries)]
        self.arena_bytes = [
            sum(aligned(max(map(typical, slab)), ALIGNMENT) for slab in slabs)
            for slabs in self._slabs
        ]

    def _allocate(self, buffer: Buffer) -> Launches.Allocation:
        self._places[buffer] = {"allocation": len(self.launches.allocations)}
        return self.launches.allocations.add(bytes=aligned(buffer.nbytes, _WORD))

    def _unplaced(self, steps: list[list[Buffer]]) -> list[list[Buffer]]:
        return [[x for x in step if x not in self._places] for step in steps]

    def _in_slabs(self, entry: Entry) -> list[list[int]]:
        """Place an entry's buffers, and return the sizes that each slab must hold."""
        slabs = [[x] for x in (*entry.inputs, *entry.outputs, entry.lengths)]
        steps = self._unplaced(_buffers(entry.running))
        own = {x for slab in slabs for x in slab}
        fixed, varying = (
            [[x for x in step if x not in own and is_open(x.nbytes) == kind] for step in steps]
            for kind in (False, True)
        )
        slabs += plan_slabs(varying)
        offsets, size = plan_arena(fixed, ALIGNMENT)
        self._places |= {x: {"slab": n} for n, slab in enumerate(slabs) for x in slab}
        self._places |= {x: {"slab": len(slabs), "offset": n} for x, n in offsets.items()}
        return [*([x.nbytes for x in slab] for slab in slabs), [size]]

    def set(self, message: Message, **fields: int) -> None:
        """Set fields of numbers. An open one goes, as its slot, into the field `open_NAME`."""
        for name, size in fields.items():
            if is_open(size):
                name, size = f"open_{name}", self.slots[size]
            setattr(message, name, size)

    def _place(
        self, buffer: Buffer | int, offset: int = 0, size: int | None = None
    ) -> Launches.Place:
        assert isinstance(buffer, Buffer)
        place = Launches.Place(**self._places[buffer])
        place.offset += offset
        self.set(place, bytes=buffer.nbytes - offset if size is None else size)
        return place

    def _step(self, step: Step, numbers: Mapping[str, int], layer: int = -1) -> Launches.Step:
        lengths = (
            None if x.is_open else x.bounds[1] * x.dtype.itemsize for x in step.function.arguments
        )
        arguments = [self._place(*x, size) for x, size in zip(step.arguments, lengths)]
        described = Launches.Step(
            function=numbers[step.function.name], arguments=arguments, layer=layer
        )
        if is_open(step.elements):
            described.elements = self.slots[step.elements]
        return described

    def _layout(self, view: View) -> Launches.Layout:
        shape, strides = ([self.slots[n] for n in sizes] for sizes in (view.shape, view.strides))
        offset = self.slots[view.offset * view.dtype.itemsize]
        return Launches.Layout(shape=shape, strides=strides, offset=offset)

    def _result(self, view: View, is_whole: bool) -> Launches.Place:
        if is_whole:
            return self._place(view.buffer)
        return self._place(view.buffer, view.bounds[0] * view.dtype.itemsize, view.nbytes_spanned)

    def finish(
        self, graphs: Sequence[Graph], functions: Mapping[str, Launches.Function]
    ) -> Launches:
        numbers, slots = {name: number for number, name in enumerate(functions)}, self.slots
        self.launches.functions.extend(functions.values())
        self.launches.preparing.extend(self._step(x, numbers) for x in self._program.preparing)
        for graph, entry, slabs in zip(graphs, self._program.entries, self._slabs):
            described = self.launches.entries.add(
                inputs=map(self._place, entry.inputs),
                outputs=map(self._place, entry.outputs),
                lengths=self._place(entry.lengths),
                steps=[
                    self._step(step, numbers, number)
                    for number, (_, steps) in enumerate(entry.calls())
                    for step in steps
                ],
                results=[self._result(x.result, bool(graph.axes)) for x in entry.layers],
                slabs=[{"bytes": sorted({slots[size] for size in slab})} for slab in slabs],
            )
            if graph.axes:
                self._add_sizes(described, graph, entry)
        self.launches.sizes.extend(slots.constants())
        for function, result, x, y, _ in slots.formulas:
            self.launches.formulas.add(function=function, result=result, x=x, y=y)
        return self.launches

    def _add_sizes(self, described: Launches.Entry, graph: Graph, entry: Entry) -> None:
        slots = self.slots
        described.axes.extend(slots[size] for x in graph.inputs for size in x.shape)
        described.output_axes.extend(slots[n] for x in graph.outputs.values() for n in x.shape)
        described.layouts.extend(self._layout(layer.result) for layer in entry.layers)
        for check in (item for item in entry.steps if isinstance(item, Check)):
            named = {x.name: slots[x.size] for x in symbols_in([check.slack])}
            described.checks.add(slack=slots[check.slack], message=check.message, symbols=named)
