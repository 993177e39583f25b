"""This module models the timing of generated logic, which issues instructions in their order."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from tensormill.runtime.tpu import isa
from tensormill.runtime.tpu.cycles import Cost, CycleModel
from tensormill.runtime.tpu.isa import Instruction, Operand
from tensormill.runtime.tpu.logic import ON_ARRAY, WITH_WINDOW
from tensormill.targets.chips.logic import BUS_BYTES
from tensormill.tensors import Array, Ints, ceil_div
from tensormill.v1.npu_pb2 import Chip

# The pipelines' lengths: from an instruction's last word to its issue, from a word to the request
# that it leads to, of the DMA without its DRAM, and of the units.
_ISSUE, _LEARNING, _DMA, _ON_CHIP_READ, _UNITS = 5, 2, 4, 4, 31


class LogicModel(CycleModel):
    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        self._pace = BUS_BYTES // chip.dram.bytes_per_cycle
        self._local = isa.number_of(chip, chip.vector.memory)
        self._weights = isa.number_of(chip, chip.matrix.weights)

    def cost(self, instruction: Instruction) -> Cost:
        """Return a cost as if nothing overlapped: all instructions share one port."""
        busy = self._busy(instruction)
        return Cost(busy, 0, ((isa.DRAM, busy + self._decoding(instruction)),))

    def schedule(self, stream: Sequence[Instruction]) -> Array:
        times, started = np.zeros((len(stream), 3), np.int64), Counter[int]()
        # When the command processor and the units are free, and the `sync` settings of the latter.
        now, computed, running = 0, 0, tuple[int, ...]()
        for position, instruction in enumerate(stream):
            now += self._decoding(instruction)
            if instruction.opcode == "sync":
                waits = instruction.engine < isa.MATRIX and instruction.settings == running
                times[position] = now = max(now, computed * waits)
            elif instruction.opcode == "dma":
                target, source = (x.memory for x in instruction.operands)
                shares_a_port = target == self._local or source in (self._local, self._weights)
                start = max(now, computed * shares_a_port)
                now = start + self._busy(instruction)
                times[position] = start, now, now
            else:
                now = max(now, computed) + 1
                computed = now + self._busy(instruction)
                started[instruction.engine] += 1
                running = 0, instruction.engine, started[instruction.engine]
                times[position] = now, computed, computed
        return times

    def _decoding(self, instruction: Instruction) -> int:
        ranks = tuple(len(x.shape) for x in instruction.operands)
        return _decoding(ranks, len(instruction.settings), self._pace, self._chip.dram.latency)

    def _busy(self, instruction: Instruction) -> int:
        if instruction.opcode != "dma":
            return _UNITS + self._steps(instruction)
        target, source = instruction.operands
        on_bus = next((x for x in (target, source) if x.memory <= isa.DRAM), None)
        beats = target.size
        if target.strides[-1:] == source.strides[-1:] == (1,):
            beats = _words(on_bus or target._replace(address=0, strides=(0,) * len(target.shape)))
        waiting = self._chip.dram.latency * bool(on_bus) + _ON_CHIP_READ * (on_bus is not source)
        return _DMA + waiting + (beats - 1) * (self._pace if on_bus else 1) + 1

    def _steps(self, instruction: Instruction) -> int:
        """Return how many steps the units' loops take. Each step reads one operand."""
        opcode, (out, x, *others), chip = instruction.opcode, instruction.operands, self._chip
        window = isa.Window(*instruction.settings[:9]) if opcode in WITH_WINDOW else isa.Window()
        others = [] if opcode in ON_ARRAY else others
        pitches = [(x, _pitch(x) * window.stride_x), *((y, _pitch(y)) for y in others)]
        is_near = all(n in (0, 1) or (n, y.dtype.itemsize) == (2, 1) for y, n in pitches)
        is_wide = is_near and _pitch(out) == 1 and window.stride_x <= 2
        width = (chip.matrix.rows if opcode in ON_ARRAY else chip.vector.lanes) if is_wide else 1
        length = out.shape[-1] if out.shape else 1
        rows, vectors = out.size // length, ceil_div(length, width)
        taps = x.size // out.size if opcode.startswith("reduce") else window.height * window.width
        drains = ceil_div(width, chip.vector.lanes)
        if opcode == "matrix":
            columns = chip.matrix.columns
            return rows // columns * vectors * (x.shape[1] * taps + columns * drains)
        if opcode == "depthwise":
            return rows * vectors * (taps + drains)
        return rows * (vectors * taps + sum(vectors if _pitch(y) else 1 for y in others))


def _pitch(x: Operand) -> int:
    return x.strides[-1] if x.shape else 0


def _words(x: Operand) -> int:
    """Return how many words of the bus an operand's rows touch, each row on its own."""
    item, offsets = x.dtype.itemsize, np.array([x.address % BUS_BYTES])
    for size, stride in zip(x.shape[:-1], x.strides):
        offsets = np.add.outer(offsets, np.arange(size) * stride * item) % BUS_BYTES
    return int(((offsets + x.shape[-1] * item + BUS_BYTES - 1) // BUS_BYTES).sum())


@cache
def _decoding(ranks: Ints, settings: int, pace: int, latency: int) -> int:
    """Return the cycles from one instruction's issue to when the next, which is this, is ready.

    A word is asked for once an earlier one has shown that it is there.
    """
    # For each word, how many more it tells of.
    told = [3 * len(ranks), 2 * settings, 0]
    for rank in ranks:
        told += [3 * rank, *[0] * (2 + 3 * rank)]
    known_at, asked = [0] * 3, -math.inf
    for word, more in enumerate([*told, *[0] * 2 * settings]):
        asked = max(asked + pace, known_at[word])
        known_at += [int(asked) + latency + _LEARNING] * more
    return int(asked) + latency + _ISSUE
