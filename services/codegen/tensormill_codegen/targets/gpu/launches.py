"""This module places a program's buffers on the device, and writes the steps for the runtime."""

from collections.abc import Iterator, Mapping, Sequence

from tensormill.store.arrays import raw_bytes
from tensormill.v1.bundle_pb2 import Launches
from tensormill_codegen.memory import aligned, plan_arena
from tensormill_codegen.program import Entry, Program, Step
from tensormill_codegen.targets.gpu.lowering import ALIGNMENT
from tensormill_codegen.views import Buffer, View

_WORD = 4
_ARENA, _ARENA_AT_LOAD = range(2)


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

    Each constant has its own allocation, so that those which only loading needs can go.
    """

    def __init__(self, program: Program) -> None:
        self._program, self._places = program, dict[Buffer, tuple[int, int]]()
        self.launches = Launches(allocations=[{}, {"temporary": True}])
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
        self._in_arena(_ARENA_AT_LOAD, _buffers(program.preparing))
        self.arena_bytes = [self._in_arena(_ARENA, _lifetimes(entry)) for entry in program.entries]

    def _allocate(self, buffer: Buffer) -> Launches.Allocation:
        self._places[buffer] = len(self.launches.allocations), 0
        return self.launches.allocations.add(bytes=aligned(buffer.nbytes, _WORD))

    def _in_arena(self, number: int, steps: list[list[Buffer]]) -> int:
        unplaced = [[x for x in step if x not in self._places] for step in steps]
        offsets, size = plan_arena(unplaced, ALIGNMENT)
        self._places |= {buffer: (number, offset) for buffer, offset in offsets.items()}
        self.launches.allocations[number].bytes = max(self.launches.allocations[number].bytes, size)
        return size

    def _place(
        self, buffer: Buffer | int, offset: int = 0, size: int | None = None
    ) -> Launches.Place:
        assert isinstance(buffer, Buffer)
        number, start = self._places[buffer]
        return Launches.Place(
            allocation=number, offset=start + offset, bytes=buffer.nbytes if size is None else size
        )

    def _spanned(self, view: View) -> Launches.Place:
        return self._place(view.buffer, view.bounds[0] * view.dtype.itemsize, view.nbytes_spanned)

    def finish(self, functions: Mapping[str, Launches.Function]) -> Launches:
        numbers = {name: number for number, name in enumerate(functions)}

        def describe(step: Step, layer: int = -1) -> Launches.Step:
            sizes = (
                aligned(x.bounds[1] * x.dtype.itemsize, _WORD) for x in step.function.arguments
            )
            arguments = [
                self._place(*argument, size) for argument, size in zip(step.arguments, sizes)
            ]
            return Launches.Step(
                function=numbers[step.function.name], arguments=arguments, layer=layer
            )

        self.launches.functions.extend(functions.values())
        self.launches.preparing.extend(map(describe, self._program.preparing))
        for entry in self._program.entries:
            starts = [0, *(layer.end for layer in entry.layers)]
            self.launches.entries.add(
                inputs=map(self._place, entry.inputs),
                outputs=map(self._place, entry.outputs),
                lengths=self._place(entry.lengths),
                steps=[
                    describe(step, number)
                    for number, layer in enumerate(entry.layers)
                    for step in entry.running[starts[number] : layer.end]
                ],
                results=[self._spanned(layer.result) for layer in entry.layers],
            )
        return self.launches


def _lifetimes(entry: Entry) -> list[list[Buffer]]:
    return [entry.inputs, *_buffers(entry.running), [*entry.outputs, entry.lengths]]
