"""This module gives every buffer of a program its place in memory."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from tensormill.store.arrays import raw_bytes
from tensormill_codegen.memory import ALIGNMENT, aligned, plan_arena
from tensormill_codegen.program import Program, Step
from tensormill_codegen.views import Buffer

# As program.h numbers them.
ARENA, CONSTANTS, WEIGHTS, FIRST_INPUT = range(4)


@dataclass(frozen=True)
class Addresses:
    # A base and an offset.
    places: dict[Buffer, tuple[int, int]]
    preparing_arena_bytes: int
    # For each entry.
    arena_bytes: list[int]
    constants_bytes: int
    weights_bytes: int

    @classmethod
    def of(cls, program: Program) -> "Addresses":
        places = {
            buffer: (FIRST_INPUT + index, 0)
            for entry in program.entries
            for index, buffer in enumerate([*entry.inputs, *entry.outputs, entry.lengths])
        }

        def line_up(buffers: list[Buffer], base: int, offset: int) -> int:
            for buffer in buffers:
                places[buffer] = base, offset
                offset += aligned(buffer.nbytes)
            return offset

        def unplaced(steps: list[Step]) -> list[list[Buffer]]:
            return [[buffer for buffer, _ in s.arguments if buffer not in places] for s in steps]

        def in_arena(steps: list[Step]) -> int:
            offsets, size = plan_arena(unplaced(steps))
            places.update((buffer, (ARENA, offset)) for buffer, offset in offsets.items())
            return size

        # The weights follow the file's fingerprint. The constants lie in the order that a run
        # reads them, so fetching past the end of one fetches the start of the next.
        weights_bytes = line_up(list(program.weights), WEIGHTS, ALIGNMENT)
        prepared = {buffer for step in unplaced(program.preparing) for buffer in step}
        running = [step for entry in program.entries for step in entry.running]
        kept = {b: None for step in unplaced(running) for b in step if b in prepared}
        constants_bytes = line_up(list(kept), CONSTANTS, 0)
        preparing_bytes = in_arena(program.preparing)
        arena_bytes = [in_arena(entry.running) for entry in program.entries]
        return cls(places, preparing_bytes, arena_bytes, constants_bytes, weights_bytes)


def weights_fingerprint(program: Program) -> bytes:
    """Hash the weights.

    The binary holds the hash too, and so knows its own weights from any others.
    """
    digest = hashlib.sha256()
    for chunk in weights_file(program, b""):
        digest.update(chunk)
    return digest.digest()


def weights_file(program: Program, fingerprint: bytes) -> Iterator[bytes | memoryview]:
    yield fingerprint.ljust(ALIGNMENT, b"\0")
    for array in program.weights.values():
        yield raw_bytes(array)
        yield bytes(aligned(array.nbytes) - array.nbytes)
