"""The lane model's global and shared memory, which notices stray accesses and races."""

from typing import NamedTuple

import numpy as np

NOBODY, SEVERAL = -1, -2


class Memory:
    """`rows` has a row of bytes for each owner, which is the device or a block."""

    def __init__(self, rows, owners, address=0, thread=None):
        self.bytes, self.size = rows.reshape(-1), rows.shape[1]
        self.owners, self.address, self.thread, self.is_ready = owners, address, thread, True
        if thread is not None:
            # Bytes that a copy has yet to fill, and those that wgmma cannot see yet.
            self.in_flight, self.unfenced = np.zeros((2, rows.size), bool)
            self.barrier()

    def barrier(self):
        self.reader, self.writer = np.full((2, self.bytes.size), NOBODY, np.int16)

    def touch(self, owners, at, size, thread, writes):
        """Check and note accesses of `size` bytes, and return the places of those bytes."""
        assert self.is_ready, "the kernel before has not been waited for"
        is_inside = at.min(initial=0) >= 0 and at.max(initial=0) + size <= self.size
        assert is_inside, "an access is out of bounds"
        assert not ((self.address + at) & size - 1).any(), "an access is not aligned"
        key = (owners * self.size + at)[:, None] + np.arange(size)
        if self.thread is None:
            return key
        assert not self.in_flight[key].any(), "a copy has not been waited for"
        thread = thread[:, None].astype(np.int16)
        for marks in [self.writer, self.reader][: 1 + writes]:
            if ((others := marks[key]) != NOBODY).any():
                assert ((others == NOBODY) | ((others == thread) & (thread >= 0))).all(), "a race"
        marks = self.writer if writes else self.reader
        earlier, marks[key] = marks[key], thread
        marks[key[(marks[key] != thread) | ((earlier != NOBODY) & (earlier != thread))]] = SEVERAL
        if writes:
            self.unfenced[key] = True
        return key


class Pointer(NamedTuple):
    """An offset in bytes for each thread."""

    memory: Memory
    at: np.ndarray

    def touch(self, size, active, writes):
        memory = self.memory
        thread = None if memory.thread is None else memory.thread[active]
        return memory.touch(memory.owners[active], self.at[active], size, thread, writes)

    def read(self, size, active):
        found = np.zeros((len(active), size), np.uint8)
        found[active] = self.memory.bytes[self.touch(size, active, False)]
        return found

    def write(self, data, active):
        self.memory.bytes[self.touch(data.shape[1], active, True)] = data[active]
