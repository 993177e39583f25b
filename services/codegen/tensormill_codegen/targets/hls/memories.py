"""This module models a function's memories, their banks, and how many accesses those take."""

import math
from collections import Counter as Tally
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from tensormill.tensors import ceil_div
from tensormill.tile import indices
from tensormill.tile.indices import Affine, Numbering
from tensormill.tile.program import BLOCK, CYCLIC, Banks, Buffer, Counter, Load, counters_in

REGISTERS, BRAM, FIFO, AXI = "registers", "block RAM", "stream", "AXI port"
# Accesses in a cycle, and the cycles that one takes. An AXI port can read and write at once.
PORTS, LATENCY = {BRAM: 2, FIFO: 1, AXI: 1}, {REGISTERS: 0, BRAM: 1, FIFO: 1, AXI: 32}
# A smaller bank is made of logic.
_LEAST_BITS = 1024
BRAM_BYTES = 2048


@dataclass(frozen=True)
class Memory:
    kind: str
    # Arrays with the same one share their ports.
    identity: Hashable
    banks: Mapping[int, Banks] = field(default_factory=dict)


def brams(nbytes: int, banks: int = 1) -> int:
    per_bank = ceil_div(nbytes, banks)
    return banks * ceil_div(per_bank, BRAM_BYTES) if per_bank * 8 > _LEAST_BITS else 0


def on_chip(buffer: Buffer, banks: Mapping[int, Banks]) -> Memory:
    is_split = math.prod(x.factor for x in banks.values()) == buffer.size
    return Memory(REGISTERS if is_split else BRAM, buffer, banks)


def wanted_banks(
    buffer: Buffer, accesses: Sequence[tuple[Load, Sequence[Counter]]]
) -> Iterator[tuple[int, Banks]]:
    """Yield enough banks to give each access of an iteration its own, in each unrolled lane."""
    for axis, size in enumerate(buffer.shape):
        number, ends = Numbering(), list[int]()
        for access, lanes in accesses:
            steps = [(indices.slope(access.indices[axis], x), x.count - 1) for x in lanes]
            first = number.affine(access.indices[axis], size).constant
            ends += [first, first + sum(size if n is None else abs(n) * last for n, last in steps)]
        if (span := max(ends) - min(ends) + 1) > 1:
            yield axis, Banks(CYCLIC, min(span, size))


class Pressure:
    """This counts the most accesses that one bank can get in any one iteration."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._number = memory, Numbering()
        # By address: what is unknown of its bank, and what is known.
        self._accesses: dict[Hashable, tuple[Hashable, Hashable]] = {}

    def add(self, access: Load, lanes: Iterable[Counter], writes: bool) -> None:
        used = counters_in(access)
        own = [lane for lane in lanes if lane in used]
        forms = list(map(self._number.affine, access.indices))
        banks = [self._bank(access, axis, banks) for axis, banks in self._memory.banks.items()]
        varying = {
            n: [lane for lane in own if lane in counters_in(self._number.values[n])]
            for form in (*forms, *(form for form, _ in banks))
            for n in form.terms
        }

        def split(
            form: Affine, at: Mapping[Counter, int], modulus: int = 0
        ) -> tuple[Hashable, int]:
            unknown, known = set(), form.constant
            for n, times in form.terms.items():
                if (term := self._number.values[n]) in at:
                    known += times * at[term]  # type: ignore[index]
                elif times := times % modulus if modulus else times:
                    unknown.add((n, times, *(at[lane] for lane in varying[n])))
            return frozenset(unknown), known % modulus if modulus else known

        for numbers in product(*(range(lane.count) for lane in own)):
            at = dict(zip(own, numbers))
            address = access.buffer, writes, *(split(form, at) for form in forms)
            parts = [self._in_blocks(*split(form, at, max(n, 0)), n) for form, n in banks]
            self._accesses[address] = tuple(x for x, _ in parts), tuple(x for _, x in parts)

    def _bank(self, access: Load, axis: int, banks: Banks) -> tuple[Affine, int]:
        """Return the index and the modulus, or for blocks, minus their size."""
        index = access.indices[axis]
        if banks.kind == BLOCK and banks.factor < access.buffer.shape[axis]:
            return self._number.affine(index), access.buffer.shape[axis] // -banks.factor
        return self._number.affine(index, banks.factor), banks.factor

    def _in_blocks(self, unknown: Hashable, known: int, modulus: int) -> tuple[Hashable, int]:
        if modulus > 0:
            return unknown, known
        assert isinstance(unknown, frozenset)
        low = high = known
        for n, times, *_ in unknown:
            ends = [times * end for end in indices.bounds(self._number.values[n])]
            low, high = low + min(ends), high + max(ends)
        return (None, low // -modulus) if low // -modulus == high // -modulus else ("any", 0)

    @property
    def most(self) -> int:
        """Return the most accesses to one bank.

        Accesses that differ in what is unknown may all meet.
        """
        worst: dict[Hashable, int] = {}
        for (unknown, _), count in Tally(self._accesses.values()).items():
            worst[unknown] = max(worst.get(unknown, 0), count)
        return sum(worst.values())
