"""This module gives a legal kernel's buffers shapes, stages and addresses that all cores share."""

from dataclasses import dataclass

from tensormill.runtime.tpu import isa
from tensormill.tensors import Ints, format_shape
from tensormill.tile.program import INPUT, Buffer, KernelError, Loop, reads, with_loops
from tensormill.v1.npu_pb2 import Chip
from tensormill_codegen import views
from tensormill_codegen.memory import aligned, plan_arena
from tensormill_codegen.targets.ascend.legalizing import Legalized
from tensormill_codegen.targets.ascend.scopes import GM, L0A, L0B, L0C


@dataclass(frozen=True)
class Place:
    memory: int
    # The cube unit's are padded to whole tiles.
    shape: Ints
    # Each new content takes the next, so that one is filled while another is read.
    addresses: range


def plan(kernel: Legalized, chip: Chip) -> tuple[dict[Buffer, Place], int]:
    """Return each buffer's place, and the bytes of DRAM that a core needs between its units."""
    every, stages, lives = (
        list(with_loops(kernel.program.body)),
        dict[Buffer, int](),
        dict[Buffer, list[int]](),
    )
    spans: dict[Loop, list[int]] = {}
    for position, (_, path) in enumerate(every):
        for loop in path:
            spans.setdefault(loop, [position, position])[1] = position
    for position, (statement, path) in enumerate(every):
        if (target := statement.target.buffer) not in lives and path and path[-1].stages > 1:
            if kernel.scopes[target] in (L0A, L0B):
                stages[target] = 2
            elif any(x.buffer.space == INPUT for x in reads(statement)):
                stages[target] = path[-1].stages
            if target in stages:
                lives[target] = list(spans[path[-1]])
        for buffer in (
            x.buffer for x in (statement.target, *reads(statement)) if not x.buffer.is_global
        ):
            life = lives.setdefault(buffer, [position, position])
            ends = (spans[loop][1] for loop in path if spans[loop][0] > life[0])
            life[1] = max(life[1], position, *ends)
    lives |= {x: [0, len(every) - 1] for x in kernel.tables.values()}

    places, memories, workspace = {}, isa.memories_of(chip, 0, chip.dram.mib << 20), 0
    for scope in dict.fromkeys(kernel.scopes[x] for x in lives):
        number = isa.DRAM if scope == GM else isa.number_of(chip, scope)
        own, memory = [x for x in lives if kernel.scopes[x] == scope], memories[number]
        unit = chip.matrix.rows if scope in (L0A, L0B, L0C) else 1
        shapes = {x: tuple(aligned(n, unit) for n in x.shape) for x in own}
        sizes = {
            x: aligned(
                views.View.dense(x.dtype, shapes[x]).size * x.dtype.itemsize, memory.alignment
            )
            for x in own
        }
        extents = {x: views.Buffer(sizes[x] * stages.get(x, 1)) for x in own}
        steps = [[extents[x] for x in own if n in lives[x]] for n in range(len(every))]
        offsets, needed = plan_arena(steps, memory.alignment)
        if needed > memory.size:
            largest = max(own, key=lambda x: extents[x].nbytes)
            raise KernelError(
                f"{largest.where}: the kernel needs {needed:,} bytes of {scope}, which has"
                f" {memory.size:,}. {extents[largest].nbytes:,} are for {stages.get(largest, 1)}"
                f" stage(s) of this {format_shape(shapes[largest])} {largest.dtype}",
                "use smaller tiles, or fewer stages",
            )
        for x in own:
            start = offsets[extents[x]]
            places[x] = Place(number, shapes[x], range(start, start + extents[x].nbytes, sizes[x]))
        workspace = needed if scope == GM else workspace
    return places, workspace
