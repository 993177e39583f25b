"""This module joins neighbouring processes by streams, so that they run at once.

C simulation treats a stream as an array, so the order of its accesses is checked here. A region is
a chain, which cannot deadlock at any depth of its streams.
"""

from collections import Counter as Tally
from collections.abc import Mapping

import numpy as np

from tensormill.tensors import Array
from tensormill.tile import indices
from tensormill.tile.program import Buffer, Counter, Load, Loop, loads_in, reads, runs_in
from tensormill_codegen.targets.hls import memories
from tensormill_codegen.targets.hls.design import (
    BRAM,
    ROM,
    SCRATCH,
    STREAM,
    Design,
    Process,
    Storage,
)
from tensormill_codegen.targets.hls.kernels import Map, Product
from tensormill_codegen.views import View

# C simulation has a region's streams on its stack.
_LARGEST_STREAM, _LONGEST_REGION = 1 << 18, 8


def connect(design: Design, bram_budget: int) -> None:
    users = Tally(x for process in design.processes for x in design.used_by(process))
    regions: list[list[Process]] = []
    for process in design.processes:
        last = regions[-1] if regions else []
        stream = _stream(design, last, process) if 0 < len(last) < _LONGEST_REGION else None
        if stream and users[stream] == 2 and last[-1].schedule.result == "":
            view = last[-1].layer.result
            rows = next((view.shape[axis] for axis in view.order if view.shape[axis] > 1), 1)
            depth = max(stream.size // rows, 2)
            more = memories.brams(depth * stream.dtype.itemsize) - stream.brams
            if more <= max(bram_budget - design.brams, 0):
                stream.kind, stream.depth = STREAM, depth
                last.append(process)
                for member in last[-2:]:
                    member.function = design.function(member.kernel, member.lanes)
                continue
        regions.append([process])
    design.regions = regions


def _stream(design: Design, region: list[Process], process: Process) -> Storage | None:
    """Return the tensor that can stream from the region to the process, if any.

    Vitis lets only one process of a region have any other array or port.
    """

    def claims(member: Process) -> set[object]:
        return {x.port or x for x in design.used_by(member) if x.kind != ROM and x is not stream}

    producer, written = region[-1], design.written_by(region[-1])
    if not all(
        isinstance(x.kernel, Map | Product) and not x.function.can_fail for x in (producer, process)
    ):
        return None
    (stream,) = written
    fits = stream.kind in (BRAM, SCRATCH) and stream.size * stream.dtype.itemsize <= _LARGEST_STREAM
    if not fits or stream in design.written_by(process):
        return None
    if any(claims(process) & claims(member) for member in region):
        return None
    return stream if all(is_in_order(design, x, stream) for x in (producer, process)) else None


def is_in_order(design: Design, process: Process, storage: Storage) -> bool:
    """Tell whether the process accesses each element once, from the first to the last."""
    function, number = process.function, indices.Numbering()
    times, addresses = [np.empty(0, int)], [np.empty(0, int)]
    for store, path in function.stores:
        own = (x for x in (*reads(store), store.target) if x.buffer in function.bound)
        found = {number(x): x for x in own if design.of(function.bound[x.buffer]) is storage}
        if not found:
            continue
        counts = [loop.counter.count for loop in path]
        (access, *others), is_huge = (
            found.values(),
            np.prod(counts, dtype=float) > 8 * storage.size + 64,
        )
        if others or is_huge or loads_in(*access.indices) or any(x.unrolled for x in path):
            return False
        grid = dict(zip((loop.counter for loop in path), np.indices(counts, sparse=True)))
        time, body = np.zeros(counts, int), function.nest
        for statement in (*path, store):
            time += runs_in(body[: body.index(statement)])
            if isinstance(statement, Loop):
                body = statement.body  # type: ignore[assignment]
                time += grid[statement.counter] * runs_in(body)
        address, inside = (
            np.broadcast_to(x, counts) for x in _located(access, function.bound, grid)
        )
        times.append(time[inside])
        addresses.append(address[inside])
    in_order = np.concatenate(addresses)[np.argsort(np.concatenate(times))]
    return np.array_equal(in_order, np.arange(storage.size))


def _located(
    access: Load, bound: Mapping[Buffer, View], grid: Mapping[Counter, Array]
) -> list[Array]:
    view = bound[access.buffer]
    flat = indices.dot(access.indices, view.strides, view.offset)
    return indices.evaluated([flat, indices.is_inside(access)], grid)
