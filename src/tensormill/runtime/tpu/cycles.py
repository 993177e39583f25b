"""This module models how long an instruction takes, and when each one of a stream runs."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensormill.runtime.tpu import isa
from tensormill.runtime.tpu.isa import Instruction, Operand
from tensormill.tensors import Array, ceil_div
from tensormill.v1.npu_pb2 import Chip

# To decode an instruction and start it.
_ISSUE_CYCLES = 4
# For each vector of results, where that is not 1.
_VECTOR_CYCLES = {"div": 4, "sqrt": 4, "exp": 4, "log": 4, "lookup": 2}


class Cost(NamedTuple):
    # How long the engine is taken, and how much later the result can be read.
    busy: int
    latency: int
    # By memory: how long it takes a port that all transfers share.
    ports: tuple[tuple[int, int], ...] = ()


class CycleModel:
    def __init__(self, chip: Chip) -> None:
        self._chip, self._memories = chip, isa.memories_of(chip, 0, 0)

    def cost(self, instruction: Instruction) -> Cost:
        if instruction.opcode == "dma":
            return self._dma(instruction)
        if instruction.opcode == "matrix":
            return self._matrix(*instruction.operands)
        work = max(
            x.size for x in instruction.operands[: 1 + instruction.opcode.startswith("reduce")]
        )
        vectors = ceil_div(work, self._chip.vector.lanes)
        if instruction.opcode.startswith(("pool", "depthwise")):
            vectors *= instruction.settings[0] * instruction.settings[1]
        return Cost(_ISSUE_CYCLES + vectors * _VECTOR_CYCLES.get(instruction.opcode, 1), 0)

    def _matrix(self, sums: Operand, x: Operand, weights: Operand) -> Cost:
        """Return the cost of a matrix instruction.

        The next tile of weights enters, a row in each cycle, while the inputs pass this one.
        """
        matrix = self._chip.matrix
        tiles = weights.size // (matrix.rows * matrix.columns)
        rows = sums.size // sums.shape[1]
        per_tile = max(rows * matrix.cycles[isa.MATRIX_TYPES[x.dtype.name]], matrix.rows)
        return Cost(_ISSUE_CYCLES + tiles * per_tile, 2 * matrix.rows + matrix.columns)

    def _dma(self, instruction: Instruction) -> Cost:
        chip, ports = self._chip, []
        count, latency = (
            instruction.operands[0].size * instruction.operands[0].dtype.itemsize,
            chip.dma.latency,
        )
        for x in instruction.operands:
            if x.memory <= isa.DRAM:
                ports.append((isa.DRAM, ceil_div(self.dram_bytes(x), chip.dram.bytes_per_cycle)))
                latency += chip.dram.latency
            elif rate := self._memories[x.memory].bytes_per_cycle:
                ports.append((x.memory, ceil_div(count, rate)))
        return Cost(
            _ISSUE_CYCLES + ceil_div(count, chip.dma.bytes_per_cycle), latency, tuple(ports)
        )

    def dram_bytes(self, x: Operand) -> int:
        """Return the bytes that an operand moves in DRAM.

        Each run of neighbouring bytes takes whole bursts. A broadcast is read once.
        """
        axes, run = sorted((abs(s), n) for n, s in zip(x.shape, x.strides) if s and n > 1), 1
        while axes and axes[0][0] == run:
            run *= axes.pop(0)[1]
        burst = self._chip.dram.burst
        return ceil_div(run * x.dtype.itemsize, burst) * burst * math.prod(n for _, n in axes)

    def cycles(self, stream: Sequence[Instruction]) -> int:
        return int(self.schedule(stream).max(initial=0))

    def schedule(self, stream: Sequence[Instruction]) -> Array:
        """Return when each instruction starts, when its engine is free, and when it is done.

        The stream has been checked. Ports serve transfers in the order that they start.
        """
        times = np.zeros((len(stream), 3), np.int64)
        pending: dict[int, deque[int]] = defaultdict(deque)
        for position, instruction in enumerate(stream):
            pending[instruction.queue].append(position)
        done: dict[int, list[int]] = defaultdict(list)
        blocked: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        port_free: dict[int, int] = defaultdict(int)
        ready = [(0, queue) for queue in sorted(pending)]
        while ready:
            now, queue = heapq.heappop(ready)
            instruction = stream[position := pending[queue][0]]
            if instruction.opcode == "sync":
                other, count = isa.queue_of(*instruction.settings[:2]), instruction.settings[2]
                if len(done[other]) < count:
                    blocked[other, count].append((now, queue))
                    continue
                times[position] = free = max(now, done[other][count - 1])
            else:
                cost = self.cost(instruction)
                free = now + cost.busy
                for port, cycles in cost.ports:
                    port_free[port] = max(port_free[port], now) + cycles
                    free = max(free, port_free[port])
                done[queue].append(max([free + cost.latency, *done[queue][-1:]]))
                times[position] = now, free, done[queue][-1]
                for waiting in blocked.pop((queue, len(done[queue])), ()):
                    heapq.heappush(ready, waiting)
            pending[queue].popleft()
            if pending[queue]:
                heapq.heappush(ready, (free, queue))
        return times
