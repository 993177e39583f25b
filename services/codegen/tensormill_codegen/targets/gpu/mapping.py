"""Maps a tile program to a block's threads and memories, and refuses one that does not fit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tensormill.ir.graph import post_order
from tensormill.targets.gpus import Gpu
from tensormill.tensors import F16, F64, Ints
from tensormill.tile import indices
from tensormill.tile.program import (
    FRAGMENT,
    Buffer,
    Counter,
    Gemm,
    KernelError,
    Program,
    counters_in,
    counts,
    leaves,
    reads,
)
from tensormill_codegen.initializing import initialized
from tensormill_codegen.targets.gpu import layouts, matrix_units
from tensormill_codegen.targets.gpu.code import stored_bytes
from tensormill_codegen.targets.gpu.layouts import Layout
from tensormill_codegen.targets.gpu.pipelining import pipelined
from tensormill_codegen.views import View

# Of 32 bits: what a thread can address, and what a block has in all.
_THREAD_REGISTERS, _BLOCK_REGISTERS = 256, 65536
_BANK_BYTES, _BANKS = 4, 32
# A GPU has an instruction for these in float64. The other functions would need a library.
_DOUBLE_OPS = (
    "constant load cast bitcast select neg abs add sub mul div max min sqrt floor ceil round"
)


def lacked_double(gpu: Gpu, op: str) -> str | None:
    """What the GPU lacks for this elementwise op to give float64, if anything."""
    if gpu.api == "vulkan":
        return "float64"
    return None if op in _DOUBLE_OPS.split() else f"{op} in float64"


@dataclass(frozen=True)
class Mapping:
    program: Program
    thread: Counter
    # The accumulators' layouts. Fragments of those shapes have them too, so that they line up.
    accumulators: dict[Ints, Layout]
    # The fragments in registers, with the shape that is spread over the threads. Any axes before
    # that are each thread's own.
    private: dict[Buffer, Ints]
    shared: dict[Buffer, View]

    @classmethod
    def of(cls, program: Program, gpu: Gpu) -> "Mapping":
        program, thread = pipelined(initialized(program)), Counter(program.threads)
        accumulators: dict[Ints, Layout] = {}
        for each in leaves(program.body):
            for x in post_order([each.target, *each.operands]):
                if x.dtype == F64 and (lacked := lacked_double(gpu, x.op)):
                    raise KernelError(f"{each.where}: {gpu.name} has no {lacked}", "use float32")
            shape = counts(each.domain)
            if isinstance(each, Gemm) and each.left.dtype == F16 and gpu.matrix_unit:
                unit = matrix_units.BY_NAME[gpu.matrix_unit]
                accumulators[shape] = layouts.for_unit(shape, thread, unit, gpu.warp)
            elif isinstance(each, Gemm):
                accumulators.setdefault(shape, layouts.for_products(shape, thread))
        private = dict(_in_registers(program))
        shared = _shared([x for x in program.locals if x not in private], gpu)
        mapping = cls(program, thread, accumulators, private, shared)
        mapping._check_registers(gpu)
        return mapping

    def layout(self, shape: Ints) -> Layout:
        return self.accumulators.get(shape) or layouts.row_major(shape or (1,), self.thread)

    def slots(self, buffer: Buffer) -> int:
        shape = self.private[buffer]
        return buffer.size // math.prod(shape) * len(self.layout(shape).offsets)

    def _check_registers(self, gpu: Gpu) -> None:
        most, total = min(_THREAD_REGISTERS, _BLOCK_REGISTERS // self.thread.count), 0
        for buffer in self.private:
            if (total := total + self.slots(buffer) * max(buffer.dtype.itemsize // 4, 1)) > most:
                raise KernelError(
                    f"{buffer.where}: with this buffer a thread needs {total} registers, and"
                    f" {gpu.name} has {most} for each of {self.thread.count} threads",
                    "use smaller tiles, or more threads",
                )


def _in_registers(program: Program) -> Iterator[tuple[Buffer, Ints]]:
    """A fragment can stay there if each use of an element is by the thread that holds it."""
    shapes: dict[Buffer, set[Ints | None]] = {}
    for each in leaves(program.body):
        for load in dict.fromkeys([each.target, *reads(each)]):
            own = max(len(load.indices) - len(each.domain), 0)
            lines_up = (
                indices.are_positions(load.indices[own:], each.domain)
                and load.buffer.shape[own:] == counts(each.domain)
                and counters_in(*load.indices[:own]).isdisjoint(each.domain)
                and (load is each.target or not isinstance(each, Gemm))
            )
            shapes.setdefault(load.buffer, set()).add(counts(each.domain) if lines_up else None)
    for buffer, (shape, *others) in shapes.items():
        if buffer.space == FRAGMENT and shape is not None and not others:
            yield buffer, shape


def _shared(buffers: list[Buffer], gpu: Gpu) -> dict[Buffer, View]:
    """Lay out shared memory. If it fits, rows are padded so that a column lies in many banks."""
    total = 0
    for is_padded in True, False:
        views, total = {}, 0
        for buffer in buffers:
            size, (*rows, length) = stored_bytes(gpu, buffer.dtype), buffer.shape or (1,)
            if (
                is_padded
                and math.prod(rows) > 1
                and length * size % (_BANK_BYTES * _BANKS // 4) == 0
            ):
                length += 8 if size == F16.itemsize else max(_BANK_BYTES // size, 1)
            padded = View.dense(buffer.dtype, (*rows, length))
            views[buffer] = padded.restrided(buffer.shape, padded.strides[: len(buffer.shape)])
            if (total := total + math.ceil(padded.size * size / 16) * 16) > gpu.shared_bytes:
                break
        else:
            return views
    raise KernelError(
        f"{buffer.where}: with this buffer a block needs {total} bytes of shared memory, and"
        f" {gpu.name} has {gpu.shared_bytes}",
        "use smaller tiles or fewer stages. A fragment counts if threads read each other's parts",
    )
