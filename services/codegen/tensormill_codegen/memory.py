"""This module packs buffers into one arena, where those not live together share space."""

import bisect
from collections.abc import Iterable, Sequence

from tensormill.ir.sizes import typical
from tensormill.tensors import ceil_div
from tensormill_codegen.views import Buffer

ALIGNMENT = 64


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return ceil_div(size, alignment) * alignment


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def plan_arena(
    steps: Sequence[Iterable[Buffer]], alignment: int = ALIGNMENT
) -> tuple[dict[Buffer, int], int]:
    """Return offsets and the arena's size.

    A buffer lives from the first step that has it to the last.
    """
    touched = [list(dict.fromkeys(step)) for step in steps]
    last = {buffer: index for index, step in enumerate(touched) for buffer in step}
    offsets: dict[Buffer, int] = {}
    space = _FreeSpace()
    for index, step in enumerate(touched):
        for buffer in step:
            if buffer not in offsets:
                offsets[buffer] = space.take(aligned(max(typical(buffer.nbytes), 0), alignment))
        for buffer in step:
            if last[buffer] == index:
                space.give_back(offsets[buffer], aligned(max(typical(buffer.nbytes), 0), alignment))
    return offsets, space.end


class _FreeSpace:
    """This allocates by best fit, and merges neighbouring gaps."""

    def __init__(self) -> None:
        self.end = 0
        self._by_size: list[tuple[int, int]] = []
        self._size_at: dict[int, int] = {}
        self._start_before: dict[int, int] = {}

    def take(self, size: int) -> int:
        found = bisect.bisect_left(self._by_size, (size, 0))
        if found < len(self._by_size):
            start = self._by_size[found][1]
        else:
            start = self._start_before.get(self.end, self.end)
        gap = self._remove(start) if start in self._size_at else 0
        self.end = max(self.end, start + size)
        if gap > size:
            self.give_back(start + size, gap - size)
        return start

    def give_back(self, start: int, size: int) -> None:
        if not size:
            return
        if start + size in self._size_at:
            size += self._remove(start + size)
        if start in self._start_before:
            start = self._start_before[start]
            size += self._remove(start)
        bisect.insort(self._by_size, (size, start))
        self._size_at[start], self._start_before[start + size] = size, start

    def _remove(self, start: int) -> int:
        size = self._size_at.pop(start)
        del self._start_before[start + size]
        del self._by_size[bisect.bisect_left(self._by_size, (size, start))]
        return size


def plan_slabs(steps: Sequence[Iterable[Buffer]]) -> list[list[Buffer]]:
    """Group buffers of open sizes so that no two of a group live together.

    A run gives each group the room that its largest needs.
    """
    touched = [list(dict.fromkeys(step)) for step in steps]
    last = {buffer: index for index, step in enumerate(touched) for buffer in step}
    slabs: list[list[Buffer]] = []
    room: list[int] = []
    placed: set[Buffer] = set()
    for index, step in enumerate(touched):
        for buffer in (buffer for buffer in step if buffer not in placed):
            size = typical(buffer.nbytes, least=2)
            free = [n for n, slab in enumerate(slabs) if last[slab[-1]] < index]
            best = min(
                free, key=lambda n: (room[n] < size, abs(room[n] - size)), default=len(slabs)
            )
            if not free:
                slabs.append([])
                room.append(0)
            slabs[best].append(buffer)
            room[best] = max(room[best], size)
            placed.add(buffer)
    return slabs
