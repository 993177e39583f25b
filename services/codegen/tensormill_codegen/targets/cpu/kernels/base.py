"""This module holds what CPU kernels have in common."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from mlir import ir

from tensormill.common import limits
from tensormill.ir.sizes import Symbol, clipped, is_open, typical
from tensormill.targets.cpus import Cpu
from tensormill.tensors import I32, I64, DType, ceil_div
from tensormill_codegen import program
from tensormill_codegen.kernel.builder import KernelBuilder
from tensormill_codegen.kernel.values import Position, Vector, smaller
from tensormill_codegen.memory import aligned
from tensormill_codegen.slots import Slots
from tensormill_codegen.targets.cpu.kernels.arrays import Memory
from tensormill_codegen.views import View, merge_axes

CACHE_LINE_BYTES = 64
# Roughly, how many simple operations on elements make a task worth handing to another thread.
TASK_WORK = 1 << 15
# Where there are several tasks anyway, a much smaller one is still worth its call.
FINER = 8
# So many tasks keep 16 threads evenly busy, and more where the work allows.
MANY_TASKS = 64
# Those that share the run. It may decide how work is dealt out, but never a result's bits.
THREADS = Symbol("threads", 1, limits.MAX_THREADS, 1)
# The fewest tasks that keep those evenly busy.
ENOUGH_TASKS = 4 * THREADS.size - 3


def lanes_of(cpu: Cpu, dtype: DType) -> int:
    return cpu.vector_bits // max(dtype.itemsize * 8, 32)


def plane_pitch(length: int, dtype: DType) -> int:
    """Return the distance between planes.

    A spare line keeps them out of each other's cache sets.
    """
    return length + CACHE_LINE_BYTES // dtype.itemsize


def per_task(count: int, work: int, worth: int = TASK_WORK) -> int:
    """Return how many of so many iterations make a task. `work` is the cost of one."""
    count, work = typical(count), max(typical(work), 1)
    if count * work >= 2 * worth:
        worth = clipped(count * work // MANY_TASKS, worth // FINER, worth)
        return max(worth // work, 1)
    return ceil_div(worth, work)


class Code(KernelBuilder):
    """This builds a function of a task number, a status, the kernel's views and scratch arrays."""

    def __init__(self, module: Any, name: str, cpu: Cpu, views: list[View], slots: Slots) -> None:
        super().__init__(module, name, cpu.has_fma)
        self.cpu = cpu
        self.task = self.index_argument()
        self._status = self._array_argument(I32)
        self._memories = [self._array_argument(self.held(view.dtype)) for view in views]
        self._slots, self._sizes = slots, dict[int, Any]()
        # The C expressions of the arguments after the views.
        self.more_arguments: list[str] = []
        self.scratch_bytes, self.tasks = 0, 1

    def _array_argument(self, dtype: DType) -> Memory:
        pointer = self._entry.add_argument(ir.Type.parse("!llvm.ptr"), ir.Location.unknown())
        return Memory(self, pointer, dtype)

    @cached_property
    def _size_table(self) -> Memory:
        self.more_arguments.append("sizes")
        return self._array_argument(I64)

    def size_value(self, size: int) -> Any:
        if size not in self._sizes:
            slot = self._slots[size]
            with ir.InsertionPoint(self._prologue_end):
                self._sizes[size] = self._size_table.load(slot).to_index().base
        return self._sizes[size]

    @contextmanager
    def body(self) -> Iterator[None]:
        with super().body():
            # Sizes are loaded before this op, which a pass then removes.
            self._prologue_end = self.emit("ub.poison", ir.IndexType.get(), []).owner
            yield

    def memory(self, view: View) -> Memory:
        assert isinstance(view.buffer, int)
        return self._memories[view.buffer]

    def redirect(self, view: View, memory: Memory) -> None:
        """Have the code that follows find the view in other memory."""
        assert isinstance(view.buffer, int)
        self._memories[view.buffer] = memory

    def scratch(self, dtype: DType, length: int) -> Memory:
        """Return an array in the thread's own block."""
        self.more_arguments.append(f"scratch + sizes[{self._slots[self.scratch_bytes]}]")
        self.scratch_bytes += aligned(length * dtype.itemsize)
        return self._array_argument(dtype)

    def lanes(self, dtype: DType) -> int:
        return lanes_of(self.cpu, dtype)

    def fetch(self, view: View, at: Position, count: int) -> None:
        """Ask for elements to be brought into the level 2 cache. They need not exist."""
        for offset in range(0, count, CACHE_LINE_BYTES // view.dtype.itemsize):
            self.memory(view).prefetch(at + offset)

    def add_product(self, total: Vector, x: Vector, y: Vector) -> Vector:
        """Return `x.fma(y, total)`, in the total's register.

        LLVM would overwrite a factor that is not used again, and then move and spill the sums.
        """
        if self.cpu.x86_level < 4:
            return x.fma(y, total)
        value = self.assembly("vfmadd231ps $2, $1, $0", "=v,v,v,0", x.value, y.value, total.value)
        return dataclasses.replace(total, value=value, number=None)

    def fail_if(self, condition: Vector, status: int) -> None:
        for _ in self.when(condition.fold(Vector.__or__)):
            self._status.store(0, self.constant(status, I32))

    def piece(
        self, length: int, size: int, index: Position, lanes: int
    ) -> Iterator[tuple[Position, int]]:
        """Yield the chunks of one of the pieces of that size that a length is cut into."""
        if is_open(length):
            unit = lanes if length % lanes == 0 == size % lanes else 1
            yield from self.chunks(smaller(size, length - index * size), lanes, unit=unit)
            return
        for is_whole in self.branches(length % size == 0 or index < ceil_div(length, size) - 1):
            yield from self.chunks(size if is_whole else length % size, lanes)

    def parallel(self, *counts: int) -> list[Position]:
        """Make a task of each combination. Neighbours in the last count go to one thread."""
        self.tasks = math.prod(counts)
        return unravel(self.task, counts)

    def shared_loop(self, count: int, work: int) -> Iterator[Position]:
        """Emit a loop whose iterations are dealt out as tasks.

        `work` is the cost of one iteration.
        """
        size = per_task(count, work)
        (task,) = self.parallel(ceil_div(count, size))
        if size == 1:
            yield task
        else:
            yield from self.loop(smaller(task * size + size, count), task * size)


@dataclasses.dataclass(frozen=True)
class Kernel(program.Kernel):
    def emit(self, code: Code) -> None:
        raise NotImplementedError


def unravel(flat: Position, sizes: tuple[int, ...]) -> list[Position]:
    """Return the coordinates of a row-major position."""
    coordinates: list[Position] = []
    for axis, size in enumerate(sizes):
        inside = flat // math.prod(sizes[axis + 1 :]) if size != 1 else 0
        coordinates.append(inside % size if math.prod(sizes[:axis]) != 1 else inside)
    return coordinates


def distance(view: View, flat: Position, axes: range | None = None) -> Position:
    """Return the offset in the view of the row-major position `flat` over these axes."""
    (merged,) = merge_axes([view if axes is None else view.axes(axes)])
    total: Position = 0
    for coordinate, stride in zip(unravel(flat, merged.shape), merged.strides):
        total = total + coordinate * stride
    return total


def share(length: int, parts: int, part: Position) -> tuple[Position, Position]:
    """Return the end and the start of one of so many nearly equal parts, as `loop` takes them."""
    return (part + 1) * length // parts, part * length // parts


def address(view: View, flat: Position, axes: range | None = None) -> Position:
    return distance(view, flat, axes) + view.offset
