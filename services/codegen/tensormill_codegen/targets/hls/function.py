"""This module makes a kernel a function of the design, with loops, pragmas and estimates."""

import math
from collections import Counter as Tally
from collections.abc import Callable, Iterable

from tensormill.ir.graph import post_order
from tensormill.tensors import ceil_div
from tensormill.tile.program import (
    Banks,
    Buffer,
    Counter,
    KernelError,
    Loop,
    Statement,
    Store,
    reads,
)
from tensormill_codegen.expressions import can_fail
from tensormill_codegen.initializing import initialized
from tensormill_codegen.targets.hls import memories, nests, operators, pipelines
from tensormill_codegen.targets.hls.kernels import Map, Product, Wiring
from tensormill_codegen.targets.hls.memories import AXI, REGISTERS, Memory
from tensormill_codegen.targets.hls.pipelines import Pipeline
from tensormill_codegen.traced.base import Kernel
from tensormill_codegen.views import View

MAX_UNROLLED = 1 << 14


class Function:
    """This is one function of the design. Making it raises `KernelError` if a pragma cannot be met.

    `outside` gives the memory that has a view, or None for an AXI port of its own.
    """

    def __init__(
        self, kernel: Kernel, outside: Callable[[View], Memory | None], lanes: int = 1
    ) -> None:
        self.wiring = Wiring()
        program, self.bound = kernel.trace(self.wiring)
        is_scalar = isinstance(kernel, Map | Product)
        self.nest = nests.scalar_loops(program if is_scalar else initialized(program), lanes)
        self.homes = nests.homes(self.nest) | dict.fromkeys(self.wiring.roms, ())
        self.stores = list(nests.stores(self.nest))
        for store, path in self.stores:
            if (copies := math.prod(x.counter.count for x in path if x.unrolled)) > MAX_UNROLLED:
                raise KernelError(
                    f"{store.where}: unrolled {copies:,} times, this is over {MAX_UNROLLED:,}",
                    "pipeline an inner loop instead",
                )

        loops = list(nests.innermost(self.nest))
        private = {
            x for x, path in self.homes.items() for nest_path in loops if nest_path[-1] in path
        }
        self.memories = {x: outside(view) or Memory(AXI, x) for x, view in self.bound.items()}
        self.memories |= {x: memories.on_chip(x, banks) for x, banks in self._banks(loops).items()}
        self.memories |= {x: Memory(REGISTERS, x) for x in private}
        names = {
            x: f"the {x.space} array of {x.where}" if x.where else repr(self.wiring.names.get(x))
            for x in self.memories
        }
        self.pipelines: dict[Loop, Pipeline] = {
            path[-1]: pipelines.pipeline(path, self.memories, private, names) for path in loops
        }
        self.cycles, self.dsps = self._cycles(self.nest), self._dsps()
        self.brams = sum(
            memories.brams(x.size * x.dtype.itemsize, math.prod(n for _, n in own.banks.values()))
            for x, own in self.memories.items()
            if own.kind == memories.BRAM and not x.is_global
        )

    def _banks(self, loops: Iterable[nests.Path]) -> dict[Buffer, dict[int, Banks]]:
        """Return each buffer's banks.

        A buffer that was given none gets what its unrolled accesses need.
        """
        found = {x: dict(x.banks) for x in self.homes}
        for path in loops:
            body = pipelines.unrolled(path)
            every = [(x, lanes) for store, lanes in body for x in (store.target, *reads(store))]
            for buffer in {
                x.buffer for x, _ in every if not (x.buffer.is_global or x.buffer.banks)
            }:
                own = [access for access in every if access[0].buffer is buffer]
                for axis, banks in memories.wanted_banks(buffer, own):
                    found[buffer][axis] = max(banks, found[buffer].get(axis, banks))
        return found

    def _cycles(self, body: Iterable[Statement]) -> int:
        outermost, total = {x.loops[0]: x for x in self.pipelines.values()}, 0
        for statement in body:
            if isinstance(statement, Store):
                total += pipelines.statement_cycles(statement, self.memories)
            elif isinstance(statement, Loop) and statement in outermost:
                total += outermost[statement].cycles
            elif isinstance(statement, Loop):
                total += statement.counter.count * (self._cycles(statement.body) + 1)
        return total

    def _dsps(self) -> int:
        """Count the DSP slices. In a pipeline, an operator serves one use in each cycle."""
        uses: Tally[tuple[Loop | Store, int]] = Tally()
        for store, path in self.stores:
            place = next((x for x in path if x in self.pipelines), store)
            for op in post_order([store.value]):
                if dsps := operators.cost(op)[1]:
                    uses[place, dsps] += math.prod(x.counter.count for x in path if x.unrolled)
        return sum(
            dsps * ceil_div(count, self.pipelines[place].ii if isinstance(place, Loop) else 1)
            for (place, dsps), count in uses.items()
        )

    @property
    def can_fail(self) -> bool:
        return any(can_fail(x) for store, _ in self.stores for x in post_order(store.operands))

    @property
    def counters(self) -> list[Counter]:
        return list(dict.fromkeys(x.counter for _, path in self.stores for x in path))
