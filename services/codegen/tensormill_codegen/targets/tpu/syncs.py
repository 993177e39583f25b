"""This module makes each engine wait for what it depends on, unless it knows that to be done.

Syncs are placed here by blocks of memory, and checked by bytes with separate code, so a mistake in
one cannot hide in the other.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field

from tensormill.runtime.tpu import isa
from tensormill.runtime.tpu.isa import Instruction
from tensormill_codegen.targets.tpu.steps import Block, Step, block_of


@dataclass
class _History:
    """A history records the accesses to a block.

    An instruction is known by its queue and its count there.
    """

    # What had the block's bytes before, by queue.
    inherited: dict[int, int]
    accesses: dict[int, int] = field(default_factory=dict)
    # With the bytes that each spans.
    writes: list[tuple[int, int, int, int]] = field(default_factory=list)


class Stream:
    """A stream collects instructions and their syncs.

    Steps are added in an order that one engine could run them in.
    """

    def __init__(self, cores: int) -> None:
        queues = cores * len(isa.ENGINES)
        self.instructions: list[Instruction] = []
        # By block: the positions of its first and its last instruction, and the first one's core.
        self.lives: dict[Block, list[int]] = {}
        self._clocks = [[0] * queues for _ in range(queues)]
        # By queue and count: the position, and what was known to be done.
        self._done: list[list[tuple[int, tuple[int, ...]]]] = [[] for _ in range(queues)]
        self._blocks: dict[Block, _History] = {}
        # By memory and core: the last block to have had each range of bytes, in order.
        self._owners: dict[tuple[int, int], list[tuple[int, int, _History]]] = defaultdict(list)

    def add(self, step: Step, core: int) -> None:
        instruction = step.placed(core)
        uses = [
            (not index, block, self._history(block, core), x.span)
            for index, (block, x) in enumerate(zip(map(block_of, step.views), instruction.operands))
            if block.memory not in (isa.CONSTANTS, isa.IMMEDIATE)
        ]
        awaited: set[tuple[int, int]] = set()
        for writes, block, history, (low, high) in uses:
            if writes:
                awaited.update(history.inherited.items())
                awaited.update(history.accesses.items() if block.is_rewritten else ())
            else:
                awaited.update(
                    {q: n for q, n, a, b in history.writes if a < high and b > low}.items()
                )
        clock = self._clocks[instruction.queue]
        for queue, count in sorted(awaited, key=lambda x: -self._done[x[0]][x[1] - 1][0]):
            if clock[queue] < count:
                clock[:] = map(max, clock, self._done[queue][count - 1][1])
                settings = (*divmod(queue, len(isa.ENGINES)), count)
                self.instructions.append(
                    instruction._replace(opcode="sync", operands=(), settings=settings)
                )

        clock[instruction.queue] += 1
        position = len(self.instructions)
        self._done[instruction.queue].append((position, tuple(clock)))
        self.instructions.append(instruction)
        for writes, block, history, span in uses:
            history.accesses[instruction.queue] = clock[instruction.queue]
            if writes and block.is_rewritten:  # it has waited for all the others
                history.writes, span = [], (block.address, block.address + block.nbytes)
            history.writes += [(instruction.queue, clock[instruction.queue], *span)] * writes
            self.lives.setdefault(block, [position, position, core])[1] = position

    def hold(self, block: Block) -> None:
        """Note a block that the host has written before the first instruction."""
        self._history(block, 0)

    def _history(self, block: Block, core: int) -> _History:
        if block not in self._blocks:
            history = self._blocks[block] = _History({})
            low, high = block.address, block.address + block.nbytes
            owners = self._owners[block.memory, core if block.is_tile else 0]
            first = bisect_right(owners, low, key=lambda owner: owner[1])
            last = bisect_left(owners, high, key=lambda owner: owner[0])
            kept = [(low, high, history)]
            for start, stop, earlier in owners[first:last]:
                for queue, count in earlier.accesses.items():
                    history.inherited[queue] = max(history.inherited.get(queue, 0), count)
                kept = [(start, low, earlier)] * (start < low) + kept
                kept += [(high, stop, earlier)] * (stop > high)
            owners[first:last] = kept
        return self._blocks[block]
