"""The lane model's global and shared memory, which notices stray accesses and races."""

from typing import NamedTuple

import numpy as np

NOBODY, SEVERAL = -1, -2


class Memory:
    """`rows` has a row of bytes for each owner, which is the device or a block."""

    def __init__(self, rows, owners, address=0, thread=None):
        self.rows, self.owners, self.address, self.thread = rows, owners, address, thread
        self.is_ready = True
        if thread is not None:
            # Bytes that a copy has yet to fill, and those that wgmma cannot see yet.
            self.in_flight, self.unfenced = np.zeros((2, *rows.shape), bool)
            self.barrier()

    def barrier(self):
        self.reader, self.writer = np.full((2, *self.rows.shape), NOBODY, np.int16)

    def touch(self, owners, at, size, thread, writes):
        """Check and note accesses of `size` bytes, and return the key of those bytes."""
        assert self.is_ready, "the kernel before has not been waited for"
        assert ((at >= 0) & (at + size <= self.rows.shape[1])).all(), "an access is out of bounds"
        assert not ((self.address + at) % size).any(), "an access is not aligned"
        key = owners[:, None], at[:, None] + np.arange(size)
        if self.thread is None:
            return key
        assert not self.in_flight[key].any(), "a copy has not been waited for"
        thread = thread[:, None]
        for others in [self.writer, self.reader][: 1 + writes]:
            assert ((others[key] == NOBODY) | ((others[key] == thread) & (thread >= 0))).all(), (
                "a race"
            )
        marks = self.writer if writes else self.reader
        marks[key] = np.where((marks[key] == NOBODY) | (marks[key] == thread), thread, SEVERAL)
        clash = marks[key] != thread
        marks[np.broadcast_to(key[0], clash.shape)[clash], key[1][clash]] = SEVERAL
        self.unfenced[key] |= writes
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
        found[active] = self.memory.rows[self.touch(size, active, False)]
        return found

    def write(self, data, active):
        self.memory.rows[self.touch(data.shape[1], active, True)] = data[active]
