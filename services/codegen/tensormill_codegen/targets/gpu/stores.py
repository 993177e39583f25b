"""This module emits the elementwise statements on a tile: stores, copies and row reductions."""

import math
from collections.abc import Callable, Iterator, Sequence

from tensormill.ir.value import Value
from tensormill.tile import indices
from tensormill.tile.language import ceil_div
from tensormill.tile.program import Counter, Load, Store, counts, reads
from tensormill_codegen.expressions import Counters
from tensormill_codegen.kernel.values import Vector
from tensormill_codegen.numerics import arithmetic
from tensormill_codegen.targets.gpu import layouts
from tensormill_codegen.targets.gpu.accesses import Accesses, Slot, chunked
from tensormill_codegen.targets.gpu.cuda import CudaCode
from tensormill_codegen.targets.gpu.layouts import Layout
from tensormill_codegen.targets.gpu.llvm_code import LlvmCode, Pointer
from tensormill_codegen.targets.gpu.pipelining import AsyncCopy, copied
from tensormill_codegen.targets.gpu.shuffles import RowReduction

# With more runs or slots, a statement that needs no registers becomes a loop.
_MOST_RUNS, _MOST_SLOTS = 32, 128
# So many slots' loads from global memory are in flight together.
_BATCH = 32
Run = Sequence[Slot]


class StoreEmitter:
    """This emits one `Store`, a run of slots at a time."""

    def __init__(self, accesses: Accesses, store: Store, counters: Counters) -> None:
        self._accesses, self._store, self._counters = accesses, store, counters
        mapped, shape = accesses.mapped, counts(store.domain) or (1,)
        self._along = store.domain[-1] if store.domain else None
        self._loads = [x for x in reads(store) if x.buffer not in mapped.private]
        # An element of a global array is safe to read before it is known to be needed.
        self._hoisted = [
            x
            for x in self._loads
            if x.buffer.is_global and all(map(accesses.expressions.is_harmless, x.indices))
        ]
        self._iteration: Counter | None = None
        self._runs: list[Run] = []
        thread, size = mapped.thread, math.prod(shape)
        if mapped.has_registers(store):
            self._layout = mapped.layout(counts(store.domain))
            return
        run = 1
        if isinstance(store, AsyncCopy):
            run = store.width
        elif store.domain:
            run = mapped.run_length([store], thread.count)
        if size <= min(_MOST_RUNS * run, _MOST_SLOTS) * thread.count:
            self._layout = layouts.row_major(shape, thread, run)
        else:
            self._iteration = Counter(ceil_div(size, thread.count * run))
            first = indices.dot([self._iteration, thread], [thread.count * run, run])
            offsets = [(*[0] * (len(shape) - 1), n) for n in range(run)]
            self._layout = Layout(indices.unravel(first, shape), offsets, run)

    def _find_runs(self, counters: Counters) -> list[Run]:
        slots = self._accesses.slots(self._store.domain, self._layout, counters)
        return chunked(slots, self._layout.run)

    def _batches(self) -> Iterator[list[Run]]:
        if self._iteration:
            for number in self._accesses.code.counted(self._iteration.count):
                with self._accesses.expressions.region():
                    yield self._find_runs({**self._counters, self._iteration: number})
            return
        runs, size = self._runs or self._find_runs(self._counters), _BATCH // self._layout.run
        for start in range(0, len(runs), size):
            yield runs[start : start + size]

    def _hoist(self, loads: Sequence[Load], runs: Sequence[Run]) -> None:
        for run in runs:
            for load in loads if indices.only_value(run[0].is_in_tile) else ():
                self._accesses.fetch(load, run, self._along)

    def fetch_early(self, is_wanted: Callable[[Load], bool], most: int) -> None:
        """Load now what `emit` will need of some inputs, as far as so many registers hold it."""
        if self._iteration:
            return
        self._runs = self._runs or self._find_runs(self._counters)
        for load in filter(is_wanted, self._hoisted):
            axes = self._accesses.expressions.counters_of(load)
            distinct = {tuple(x.counters[axis] for axis in axes) for run in self._runs for x in run}
            if len(distinct) <= most:
                most -= len(distinct)
                self._hoist([load], self._runs)

    def emit(self) -> None:
        if isinstance(self._store, RowReduction):
            self._reduce(self._store)
            return
        for runs in self._batches():
            is_async = isinstance(self._store, AsyncCopy)
            self._hoist([] if is_async else self._hoisted, runs)
            for run in runs:
                for _ in self._accesses.when(run[0].is_in_tile, run[0], *self._shared_parts(run)):
                    (self._copy if is_async else self._write)(run)

    def _shared_parts(self, run: Run) -> list[Value]:
        """Return what to compute outside a branch. A longer run has branches too few to matter."""
        return [self._store.value] * (len(run) == 1)

    def _write(self, run: Run) -> None:
        """Store a run.

        Nothing is computed for a position outside, where it could fail for no reason.
        """
        accesses, target, along = self._accesses, self._store.target, self._along
        mapped = accesses.mapped
        width = len(run)
        if target.buffer not in mapped.private and along:
            width = min(width, mapped.width(target, along))
        for part in chunked(run, width):
            for _ in accesses.when(mapped.inside(target), part[0], *self._shared_parts(part)):
                for load in self._loads if width > 1 else ():
                    accesses.fetch(load, part, along)
                values = [accesses.value(self._store.value, slot) for slot in part]
                if target.buffer not in mapped.private:
                    accesses.write(target, part[0], values)
                    continue
                for slot, value in zip(part, values):
                    accesses.write(target, slot, [value])

    def _copy(self, run: Run) -> None:
        accesses, target, found = self._accesses, self._store.target, copied(self._store.value)
        assert found and isinstance(accesses.code, CudaCode)
        (source, condition), slot = found, run[0]

        def pointer(x: Load) -> object:
            cells = accesses.cells[x.buffer]
            assert isinstance(cells, Pointer)
            return cells.at(accesses.value(accesses.mapped.address(x), slot))

        is_taken = None if indices.only_value(condition) else accesses.value(condition, slot)
        size = len(run) * source.dtype.itemsize
        accesses.code.copy_async(pointer(source), pointer(target), size, is_taken)

    def _reduce(self, store: RowReduction) -> None:
        accesses, combine = self._accesses, arithmetic.OPS[store.combine]
        assert isinstance(accesses.code, LlvmCode)
        rows: dict[int, list[Slot]] = {}
        for slot in accesses.slots(store.domain, self._layout, self._counters):
            assert indices.only_value(slot.is_in_tile), "the lanes do not cover the tile exactly"
            rows.setdefault(slot.offsets[0], []).append(slot)
        for slots in rows.values():
            parts: list[Vector] = [accesses.value(store.value, slot) for slot in slots]
            while len(parts) > 1:  # as a tree, whose branches do not wait for each other
                parts = [*map(combine, parts[::2], parts[1::2]), *parts[len(parts) // 2 * 2 :]]
            (total,) = parts
            for bit in range(self._layout.across.bit_length() - 1):
                total = combine(total, accesses.code.exchange(total, 1 << bit))
            accesses.write(store.target, slots[0], [total])
