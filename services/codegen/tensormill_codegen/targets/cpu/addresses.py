"""This module gives every buffer of a program its place in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensormill.ir.sizes import is_open
from tensormill_codegen.memory import aligned, plan_arena
from tensormill_codegen.program import Grow, Item, Layer, Loop, Measure, Move, Program, Step
from tensormill_codegen.views import Buffer

# As program.h numbers them.
ARENA, CONSTANTS, WEIGHTS, SCRATCH, FIRST_INPUT = range(5)


def _touched(item: Item) -> list[Buffer]:
    """Return the buffers that a step uses. A loop uses those of its body."""
    match item:
        case Step():
            return [buffer for buffer, _ in item.arguments]
        case Grow():
            return [item.buffer]
        case Move():
            return [item.source, item.to]
        case Loop():
            return [buffer for inner in item.body for buffer in _touched(inner)]
        case Measure(_, view) | Layer(result=view) if isinstance(view.buffer, Buffer):
            return [view.buffer]
    return []


class Lifetimes:
    """This finds the steps before which each buffer is allocated, and after which it is free.

    Those are in the innermost body that holds all its uses.
    """

    def __init__(self, steps: Sequence[Item]) -> None:
        self._starts: dict[Item, list[Buffer]] = {}
        self._ends: dict[Item, list[Buffer]] = {}
        # The buffers that start or end, step by step.
        self.order: list[list[Buffer]] = []
        self.buffers: dict[Buffer, None] = {}
        self._walk(steps)

    def _walk(self, items: Sequence[Item]) -> None:
        users: dict[Buffer, list[Item]] = {}
        for item in items:
            for buffer in dict.fromkeys(_touched(item)):
                users.setdefault(buffer, []).append(item)
        for buffer, own in users.items():
            if buffer not in self.buffers and (len(own) > 1 or not isinstance(own[0], Loop)):
                self.buffers[buffer] = None
                self._starts.setdefault(own[0], []).append(buffer)
                self._ends.setdefault(own[-1], []).append(buffer)
        for item in items:
            if isinstance(item, Loop):
                self.order.append(self.starting(item))
                self._walk(item.body)
                self.order.append(self.ending(item))
            else:
                self.order.append(self.starting(item) + self.ending(item))

    def starting(self, item: Item) -> list[Buffer]:
        return self._starts.get(item, [])

    def ending(self, item: Item) -> list[Buffer]:
        return self._ends.get(item, [])


@dataclass(frozen=True)
class Addresses:
    # A base and an offset.
    places: dict[Buffer, tuple[int, int]]
    # Those that the runtime allocates, since their sizes are open. Each has a base of its own.
    on_heap: set[Buffer]
    preparing_arena_bytes: int
    # For each entry: the arena's size, and with the heap's at typical sizes.
    arena_bytes: list[int]
    typical_bytes: list[int]
    constants_bytes: int

    @property
    def base_count(self) -> int:
        return max([FIRST_INPUT, *(base + 1 for base, _ in self.places.values())])

    @classmethod
    def of(cls, program: Program, weights: Mapping[Buffer, int]) -> "Addresses":
        places = {
            buffer: (FIRST_INPUT + index, 0)
            for entry in program.entries
            for index, buffer in enumerate([*entry.inputs, *entry.outputs])
        }

        def unplaced(steps: Sequence[Item]) -> list[list[Buffer]]:
            return [[x for x in step if x not in places] for step in Lifetimes(steps).order]

        def in_arena(steps: Sequence[Item]) -> int:
            offsets, size = plan_arena(unplaced(steps))
            places.update((buffer, (ARENA, offset)) for buffer, offset in offsets.items())
            return size

        places.update((buffer, (WEIGHTS, weights[buffer])) for buffer in program.weights)
        prepared = {buffer for step in unplaced(program.preparing) for buffer in step}
        running = (x for entry in program.entries for item in entry.steps for x in _touched(item))
        # The constants lie in the order that a run reads them, so fetching past the end of one
        # fetches the start of the next.
        constants_bytes = 0
        for buffer in {x: None for x in running if x in prepared}:
            places[buffer] = CONSTANTS, constants_bytes
            constants_bytes += aligned(buffer.nbytes)
        preparing_bytes, on_heap = in_arena(program.preparing), set[Buffer]()
        typical_bytes = [plan_arena(unplaced(entry.steps))[1] for entry in program.entries]
        for entry in program.entries:
            used = {x: None for step in unplaced(entry.steps) for x in step}
            own = [x for x in used if x.is_movable or is_open(x.nbytes)]
            first = FIRST_INPUT + len(entry.inputs) + len(entry.outputs)
            places.update((buffer, (base, 0)) for base, buffer in enumerate(own, first))
            on_heap.update(own)
        arena_bytes = [in_arena(entry.steps) for entry in program.entries]
        return cls(places, on_heap, preparing_bytes, arena_bytes, typical_bytes, constants_bytes)
