"""This module chooses how to slice a group of layers, by lowering one slice and timing its steps.

So there is one cycle model, and no formula for each op to keep in step with it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from tensormill.ir.fusion import Group
from tensormill.runtime.tpu import isa
from tensormill.tensors import ceil_div
from tensormill_codegen.memory import aligned, plan_arena
from tensormill_codegen.targets.tpu import boxes
from tensormill_codegen.targets.tpu.boxes import Box
from tensormill_codegen.targets.tpu.layers import Layers
from tensormill_codegen.targets.tpu.ordering import Timed, overlapped, timed
from tensormill_codegen.targets.tpu.products import channel_axis
from tensormill_codegen.targets.tpu.resources import Resources
from tensormill_codegen.targets.tpu.slices import SlicingCore
from tensormill_codegen.targets.tpu.steps import Block, Step, block_of
from tensormill_codegen.targets.tpu.support import is_on_matrix

# Finer slices are tried until this many in a row are no better.
_PATIENCE = 2


@dataclass(frozen=True)
class Slicing:
    # For each axis of the group's result, its pieces.
    pieces: tuple[list[range], ...]
    # The axis that changes last, so that a core keeps its weights for longest.
    channels: int
    keeps_constants: bool
    cycles: float

    def by_core(self, cores: int) -> list[list[Box]]:
        every = list(product(*self.pieces))
        every.sort(key=lambda box: box[self.channels].start if box else 0)
        return [every[x.start : x.stop] for x in boxes.pieces(range(len(every)), cores)]


@dataclass(frozen=True)
class Overflow:
    memory: int
    needed: int
    allowed: int
    # The largest tile.
    name: str
    nbytes: int

    @property
    def ratio(self) -> float:
        return self.needed / max(self.allowed, 1)


class Slicer:
    def __init__(self, layers: Layers, resources: Resources, group: Sequence[Group]) -> None:
        self._layers, self._resources, self._group = layers, resources, group
        self._shape = group[-1].result.shape
        products = [x.anchor for x in group if x.anchor and is_on_matrix(x.anchor, resources.chip)]
        is_alike = products and products[-1].rank == len(self._shape)
        self._axis = channel_axis(products[-1]) if is_alike else None
        # Of the finest slices that were tried and did not fit.
        self.overflow: Overflow | None = None

    def candidates(self) -> list[Slicing]:
        """Return the slicings that fit, fastest first."""
        chip, found = self._resources.chip, list[Slicing]()
        panels = 1 if self._axis is None else ceil_div(self._shape[self._axis], chip.matrix.columns)
        counts = {n for n in range(1, chip.cores + 1) if chip.cores % n == 0}
        counts |= {chip.cores << n for n in range(panels.bit_length() + 1)}
        for count in sorted({min(count, panels) for count in counts}):
            if count > chip.cores and (found or len(self._group) > 1):
                break
            found += self._with_channels_in(count)
        return sorted(found, key=lambda slicing: slicing.cycles)

    def _with_channels_in(self, count: int) -> Iterator[Slicing]:
        chip, axis = self._resources.chip, self._axis
        others = tuple(1 if i == axis else n for i, n in enumerate(self._shape))
        step, finest = max(chip.cores // count, 1), math.prod(others)
        parts, best, misses = step, math.inf, 0
        while misses < _PATIENCE:
            pieces = list(map(boxes.pieces, boxes.whole(others), boxes.counts_for(others, parts)))
            if axis is not None:
                pieces[axis] = boxes.pieces(range(self._shape[axis]), count, chip.matrix.columns)
            growth, fitting = 1.4, self._try(tuple(pieces))
            yield from fitting
            if fitting:
                cycles = min(slicing.cycles for slicing in fitting)
                best, misses = min(best, cycles), misses + 1 if cycles > 0.99 * best else 0
            elif self.overflow:
                growth = max(self.overflow.ratio, 1.2)
            if parts >= finest:
                return
            parts = min(aligned(math.ceil(parts * growth), step), finest)

    def _try(self, pieces: tuple[list[range], ...]) -> list[Slicing]:
        box, resources = tuple(map(_typical, pieces)), self._resources
        tensors = [x for x in boxes.needs(self._group, box).items() if not x[0].is_constant]
        size, name = max((boxes.size_of(at) * x.dtype.itemsize, x.layer) for x, at in tensors)
        if size > (allowed := resources.budget(resources.local)) and boxes.size_of(box) > 1024:
            self.overflow = Overflow(resources.local, size, allowed, name, size)
            return []  # without the work of lowering it
        core = SlicingCore(self._layers, resources, self._group, keeps_constants=False)
        core.add_slice(box)
        slices, cores = math.prod(map(len, pieces)), resources.chip.cores
        iterations, active = ceil_div(slices, cores), min(slices, cores)
        turns = 1 if self._axis is None else ceil_div(len(pieces[self._axis]), cores)
        fullness = math.prod(self._shape) / (slices * boxes.size_of(box))
        found, steps, order = [], list[Timed](), list[int]()
        for keeps in (True, False) if iterations > turns else (False,):
            if overflow := self._overflow(core.steps, keeps, iterations > 1):
                self.overflow = overflow
                continue
            steps = steps or timed(core.steps, resources)
            order = order or overlapped(steps, resources)
            first, later = _cycles(steps, order, active, resources)
            if keeps:
                again = [n for n in order if steps[n].step.engine != isa.FETCH]
                later = _cycles(steps, again, active, resources)[1]
            starts = turns if keeps else 1 if resources.double_buffering else iterations
            cycles = starts * first + (iterations - starts) * later * fullness
            found.append(Slicing(pieces, self._axis or 0, keeps, cycles))
        return found

    def _overflow(self, steps: Sequence[Step], keeps: bool, has_next: bool) -> Overflow | None:
        resources = self._resources
        fetched = {block_of(x.views[0]) for x in steps if x.engine == isa.FETCH}
        loaded = {block_of(x.views[0]) for x in steps if x.engine == isa.LOAD}
        for memory in resources.for_tiles:
            used, kept = tiles_in(steps, memory), fetched if keeps else set()
            every = list(dict.fromkeys(block for step in used for block in step))
            passing = [[block for block in step if block not in kept] for step in used]
            alignment = resources.memories[memory].alignment
            needed = plan_arena(passing, alignment)[1]
            needed += sum(aligned(block.nbytes, alignment) for block in every if block in kept)
            if resources.double_buffering:
                needed += max((x.nbytes for x in every if x in fetched and not keeps), default=0)
                needed += sum(x.nbytes for x in every if x in loaded and has_next)
            if needed > (allowed := resources.budget(memory)):
                largest = max(every, key=lambda block: block.nbytes)
                return Overflow(memory, needed, allowed, largest.name, largest.nbytes)
        return None


def _typical(pieces: Sequence[range]) -> range:
    """Return the largest piece that is nearest the middle, where it has a halo on both sides."""
    return max(pieces, key=lambda x: (len(x), -abs(x.start + x.stop - pieces[-1].stop)))


def tiles_in(steps: Sequence[Step], memory: int) -> list[list[Block]]:
    """Return for each step the tiles that it has in that memory."""
    every = (map(block_of, step.views) for step in steps)
    return [[x for x in blocks if x.is_tile and x.memory == memory] for blocks in every]


def _cycles(
    steps: Sequence[Timed], order: Sequence[int], cores: int, resources: Resources
) -> tuple[int, int]:
    """Return the cycles of one slice, and those from one slice to the next once they overlap."""
    done: dict[int, int] = defaultdict(int)
    ports: Counter[int] = Counter()
    taken: Counter[int] = Counter()
    firsts: dict[int, int] = {}
    free = [0] * len(isa.ENGINES)
    for n in order:
        step, cost, needs = steps[n]
        start = max([free[step.engine], *(done[x] for x in needs)])
        busy = max([cost.busy, *(cycles * cores for _, cycles in cost.ports)])
        ports.update({port: cycles * cores for port, cycles in cost.ports})
        taken[step.engine] += busy
        firsts.setdefault(step.engine, start)
        free[step.engine] = start + busy
        done[n] = start + busy + cost.latency
    # Where a unit waits for the other, the next slice's steps can fill that time.
    waiting = () if resources.overlaps_units else (isa.MATRIX, isa.VECTOR)
    period = max([*(free[x] - firsts.get(x, 0) for x in waiting), *taken.values(), *ports.values()])
    return max(period, *done.values()), period
