"""This module builds a kernel for one thread of a GPU, with its three kinds of memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from tensormill.ir import sizes
from tensormill.ir.dialect import element_type
from tensormill.targets.gpus import Gpu
from tensormill.tensors import BOOL, I32, DType
from tensormill_codegen.kernel.builder import KernelBuilder
from tensormill_codegen.kernel.values import Vector
from tensormill_codegen.slots import Slots
from tensormill_codegen.targets.gpu.shared_memory import SharedLayout

U32 = np.dtype(np.uint32)


@dataclass(frozen=True)
class Cells:
    """This is a flat array, with an element in each cell. A cell may be wider than that."""

    code: "Code"
    memory: Any
    dtype: DType
    cell: DType

    def _at(self, address: Vector) -> list[Any]:
        return [self.memory, self.code.index_value(address.to_index())]

    def _read(self, address: Vector) -> Vector:
        loaded = self.code.emit(
            "memref.load", self.code.vector_type(self.cell, 1), self._at(address)
        )
        return Vector(self.code, loaded, self.cell, 1)

    def load(self, address: Vector, width: int = 1) -> list[Vector]:
        """Read so many neighbours. Only a `Pointer` takes more than one."""
        return [self._read(address).to(self.code.held(self.dtype))]

    def load_if(self, condition: Vector, address: Vector, width: int = 1) -> list[Vector]:
        """Read as `load` does where the condition holds, and give zeros elsewhere."""
        return [condition.select(x, 0) for x in self.load(condition.select(address, 0), width)]

    def store(self, address: Vector, values: Sequence[Vector]) -> None:
        (x,) = values
        ir.Operation.create("memref.store", [], [x.to(self.cell).value, *self._at(address)])


class Code(KernelBuilder):
    """This builds a kernel whose arguments are added as they are asked for.

    Narrow types are held as words.
    """

    has_scalars, has_c_library = True, False
    _RETURN = "gpu.return"
    _PRIVATE_SPACE: str

    def __init__(self, module: Any, name: str, gpu: Gpu, threads: int, slots: Slots) -> None:
        self.gpu, self.name, self.threads, self._slots = gpu, name, threads, slots
        # The open sizes that it has read from the run's table, which is then an argument.
        self.sizes: dict[int, Any] = {}
        self._table: Cells | None = None
        super().__init__(module, name, has_fma=True)
        self._status: Cells | None = None
        # An op that comes before every statement, and is in no branch.
        self._start: Any = None
        self.dynamic_shared_bytes = 0
        # How many iterations of loops a thread makes, and how often the code at hand runs.
        self.iterations, self._repeats = 0, 1

    def _kernel_attributes(self) -> dict[str, Any]:
        return {}

    def _declare(self, name: str) -> Any:
        size = ir.DenseI32ArrayAttr.get([self.threads, 1, 1])
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get([], [])),
            "gpu.kernel": ir.UnitAttr.get(),
            "known_block_size": size,
            **self._kernel_attributes(),
        }
        inside = ir.InsertionPoint(self._module.regions[0].blocks[0])
        return ir.Operation.create("gpu.func", attributes=attributes, regions=1, ip=inside)

    def held(self, dtype: DType) -> DType:
        if dtype == BOOL or dtype.itemsize >= I32.itemsize:
            return dtype
        return I32 if dtype.kind == "i" else U32

    def size_value(self, size: int) -> Any:
        if size not in self.sizes:
            self._table = self._table or self.argument(I32, None)
            with ir.InsertionPoint(self._start):
                (word,) = self._table.load(self.constant(self._slots[size], I32))
                self.sizes[size] = word.to_index().base
        return self.sizes[size]

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Vector:
        if sizes.is_open(number):
            return self._word(self.size_value(number)).to(dtype)
        return super().constant(number, dtype, lanes)

    @property
    def can_fail(self) -> bool:
        return self._status is not None

    def fail_if(self, condition: Vector, status: int) -> None:
        """Note a failure in a register, with no branch. `report_failure` stores it."""
        zero = self.constant(0, I32)
        if not self._status:
            with ir.InsertionPoint(self._start):
                self._status = self.private(I32, 1)
                self._status.store(zero, [zero])
        (earlier,) = self._status.load(zero)
        self._status.store(zero, [condition.select(self.constant(status, I32), earlier)])

    def report_failure(self) -> None:
        if self._status:
            (status,) = self._status.load(zero := self.constant(0, I32))
            argument = self.argument(I32, 1)
            for _ in self.when(~status.equals(0)):
                argument.store(zero, [status])

    def _cell(self, dtype: DType, size: int) -> DType:
        return np.dtype(f"{self.held(dtype).kind.replace('b', 'u')}{size}")

    def _memref(self, dtype: DType, length: int | None, space: str) -> tuple[Any, DType]:
        """Return the type of an array, and that of its cells, which have at least a word."""
        cell = self._cell(dtype, max(dtype.itemsize, U32.itemsize))
        element, where = element_type(cell, signless=True), ir.Attribute.parse(space)
        return ir.MemRefType.get(
            [length or ir.ShapedType.get_dynamic_size()], element, None, where
        ), cell

    def argument(self, dtype: DType, length: int | None) -> Cells:
        """Add an array to the arguments. With no length, each run decides that."""
        raise NotImplementedError

    def shared(self, layouts: Sequence[SharedLayout]) -> list[Cells]:
        """Allocate all of the block's arrays."""
        raise NotImplementedError

    def private(self, dtype: DType, length: int) -> Cells:
        """Allocate a thread's own array. With constant addresses, it ends up in registers."""
        kind, cell = self._memref(dtype, length, self._PRIVATE_SPACE)
        return Cells(self, self._allocated("memref.alloca", kind), dtype, cell)

    def spend_registers(self) -> None:
        """Tell the vendor's compiler not to spill registers for the sake of more blocks."""

    def await_inputs(self) -> None:
        """Wait until earlier kernels' results can be read. Unless launches overlap, they can."""

    def _allocated(self, op: str, kind: Any) -> Any:
        return self.emit(op, kind, [], operandSegmentSizes=ir.DenseI32ArrayAttr.get([0, 0]))

    def _word(self, index: Any) -> Vector:
        return Vector(
            self, self.emit("arith.index_cast", self.vector_type(I32, 1), [index]), I32, 1
        )

    def _number(self, op: str, axis: str) -> Vector:
        dimension = ir.Attribute.parse(f"#gpu<dim {axis}>")
        number = self.emit(f"gpu.{op}", ir.IndexType.get(), [], dimension=dimension)
        self._start = self._start or number.owner
        return self._word(number)

    def thread(self) -> Vector:
        return self._number("thread_id", "x")

    def block(self, blocks: int) -> Iterator[Vector]:
        """Run the body for the blocks that are wanted, as in `for block in code.block(n)`."""
        yield self._number("block_id", "x")

    def counted(self, count: int, carry: list[Vector] | None = None) -> Iterator[Vector]:
        """Loop as `loop` does, with an int32 counter."""
        outer, self._repeats = self._repeats, self._repeats * sizes.as_atom(sizes.larger(count, 1))
        self.iterations += 0 if count in (0, 1) else self._repeats + outer
        for position in self.loop(count, carry=carry):
            yield self._word(self.index_value(position))
        self._repeats = outer

    def barrier(self, with_global: bool) -> None:
        """Emit a barrier that orders accesses to shared memory, and if asked, global memory."""
        ir.Operation.create("gpu.barrier")
