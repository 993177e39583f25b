"""This module checks a pipelined loop's ports and dependences, as C simulation cannot."""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from tensormill.tensors import ceil_div
from tensormill.tile import indices
from tensormill.tile.program import (
    Buffer,
    Counter,
    KernelError,
    Load,
    Store,
    counters_in,
    loads_in,
    reads,
)
from tensormill_codegen.targets.hls import memories
from tensormill_codegen.targets.hls.memories import AXI, LATENCY, PORTS, Memory, Pressure
from tensormill_codegen.targets.hls.nests import Path, stores
from tensormill_codegen.targets.hls.operators import longest_path

# A store, and the unrolled loops around it.
Unrolled = tuple[Store, list[Counter]]


class Limit(NamedTuple):
    """A limit is the least initiation interval that something allows."""

    ii: int
    cause: str = ""
    next_step: str = ""


@dataclass(frozen=True)
class Pipeline:
    # They are flattened into one.
    loops: Path
    ii: int
    # From an iteration's start to its end.
    depth: int
    # For buffers that it reads and writes: the fewest iterations from a write to a later use of
    # that element, or None if there is no such use.
    distances: Mapping[Buffer, int | None]

    @property
    def cycles(self) -> int:
        return (math.prod(x.counter.count for x in self.loops) - 1) * self.ii + self.depth


def unrolled(loops: Path) -> list[Unrolled]:
    return [(store, [x.counter for x in path]) for store, path in stores(loops[-1].body)]


def pipeline(
    loops: Path, memory: Mapping[Buffer, Memory], private: Set[Buffer], names: Mapping[Buffer, str]
) -> Pipeline:
    """Return the quickest pipeline that has the last of these loops.

    `private` buffers last for one iteration.
    """
    body, loop = unrolled(loops), loops[-1]
    ports = max(_port_limits(body, memory, names), default=Limit(1))
    read = {x.buffer for store, _ in body for x in reads(store)}
    carried = [x for x in dict.fromkeys(s.target.buffer for s, _ in body) if x in read - private]
    latencies = {x: _recurrence(body, x, LATENCY[memory[x].kind]) for x in carried}
    depth, options = _depth(body, memory), []
    for start in range(len(loops)):
        counters = [x.counter for x in loops[start:]]
        distances = {x: distance(body, x, counters) for x in carried}
        limits = [_dependence(names[x], latencies[x], n) for x, n in distances.items() if n]
        limit = max([ports, *limits])
        if not loop.ii or limit.ii <= loop.ii:
            options.append(Pipeline(loops[start:], loop.ii or limit.ii, depth, distances))
    if not options:
        cause = f"ii={loop.ii} is below the {limit.ii} that the loop needs: {limit.cause}"
        raise KernelError(f"{loop.where}: {cause}", f"{limit.next_step}, or raise ii")

    def cycles(option: Pipeline) -> int:
        return math.prod(x.counter.count for x in loops if x not in option.loops) * option.cycles

    return min(options, key=cycles)


def _port_limits(
    body: Sequence[Unrolled], memory: Mapping[Buffer, Memory], names: Mapping[Buffer, str]
) -> Iterator[Limit]:
    found: dict[object, tuple[Pressure, Buffer]] = {}
    for store, lanes in body:
        for access, writes in (*((x, False) for x in reads(store)), (store.target, True)):
            if (own := memory[access.buffer]).kind != memories.REGISTERS:
                key = own.identity, writes and own.kind == AXI
                found.setdefault(key, (Pressure(own), access.buffer))[0].add(access, lanes, writes)
    for pressure, buffer in found.values():
        kind, count = memory[buffer].kind, pressure.most
        yield Limit(
            ceil_div(count, PORTS[kind]),
            f"an iteration makes {count} accesses to one {kind} of {names[buffer]}, which takes"
            f" {PORTS[kind]} in a cycle",
            "copy it to a buffer first" if buffer.is_global else "partition it further",
        )


def _dependence(name: str, latency: int, apart: int) -> Limit:
    return Limit(
        ceil_div(latency, apart),
        f"updating {name} takes {latency} cycles, and is needed {apart} iteration(s) later",
        "put a loop over independent elements inside the one that accumulates",
    )


def distance(body: Sequence[Unrolled], buffer: Buffer, counters: Sequence[Counter]) -> int | None:
    """Return the dependence distance for `Pipeline`. It is 1 where nothing better is certain."""
    written = [(store.target, lanes) for store, lanes in body if store.target.buffer is buffer]
    loads = [x for store, _ in body for x in reads(store) if x.buffer is buffer]
    loads = [x for x in loads if not all(indices.are_apart(x, target) for target, _ in written)]
    target, lanes = written[0]
    if loads_in(*target.indices) or not all(
        indices.same(x, target) for x in (*loads, *(x for x, _ in written))
    ):
        return 1
    used = counters_in(target)
    if not indices.are_distinct(target.indices, [x for x in (*counters, *lanes) if x in used]):
        return 1
    free = [n for n, counter in enumerate(counters) if counter not in used]
    return math.prod(x.count for x in counters[free[-1] + 1 :]) if free else None


def _timed(body: Sequence[Unrolled], ready: dict[Buffer, int], waits: Mapping[Buffer, int]) -> int:
    """Return when the last store is done, and add the buffers' times to `ready`."""
    last = 0
    for store, lanes in body:
        buffer, used = store.target.buffer, counters_in(store.target)
        if (time := longest_path(store.value, lambda x: ready.get(x.buffer))) is not None:
            again = longest_path(store.value, lambda x, own=buffer: 0 if x.buffer is own else None)  # type: ignore[misc]
            repeats = math.prod(lane.count for lane in lanes if lane not in used)
            ready[buffer] = time + (again or 0) * (repeats - 1) + waits.get(buffer, 0)
            last = max(last, ready[buffer])
    return last


def _recurrence(body: Sequence[Unrolled], buffer: Buffer, latency: int) -> int:
    """Count the cycles from reading the buffer until what depends on that can be read from it."""
    _timed(body, ready := {buffer: latency}, {})
    return ready[buffer] + latency


def _depth(body: Sequence[Unrolled], memory: Mapping[Buffer, Memory]) -> int:
    waits = {buffer: LATENCY[own.kind] for buffer, own in memory.items()}
    return _timed(body, dict(waits), waits) + 2


def statement_cycles(store: Store, memory: Mapping[Buffer, Memory]) -> int:
    """Return the cycles of a store outside a pipeline."""

    def latency(load: Load) -> int:
        return LATENCY[memory[load.buffer].kind]

    return (longest_path(store.value, latency) or 0) + 1
