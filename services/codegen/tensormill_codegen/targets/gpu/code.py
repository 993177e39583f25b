"""The kernel builder for one thread of a GPU, with that thread's three kinds of memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from tensormill.ir.dialect import element_type
from tensormill.targets.gpus import Gpu
from tensormill.tensors import BOOL, I32, DType
from tensormill_codegen.kernel.builder import KernelBuilder
from tensormill_codegen.kernel.values import Vector

U32 = np.dtype(np.uint32)
GLOBAL, SHARED, _PRIVATE = range(3)
_SPACES = {
    "cuda": ("1", "3", "0"),
    "rocm": ("1", "3", "5"),
    "vulkan": tuple(
        f"#spirv.storage_class<{x}>" for x in ("StorageBuffer", "Workgroup", "Function")
    ),
}


def stored_bytes(gpu: Gpu, dtype: DType) -> int:
    """Return an element's size in shared memory. Vulkan has nothing narrower than a word."""
    return max(dtype.itemsize, U32.itemsize if gpu.api == "vulkan" else 1)


@dataclass(frozen=True)
class Cells:
    """A flat array, with an element in each cell. A cell may be wider than that."""

    code: "Code"
    memref: Any
    dtype: DType
    cell: DType

    def _at(self, address: Vector | int) -> list[Any]:
        index = address if isinstance(address, int) else address.to_index()
        return [self.memref, self.code.index_value(index)]

    def _read(self, address: Vector | int) -> Vector:
        loaded = self.code.emit(
            "memref.load", self.code.vector_type(self.cell, 1), self._at(address)
        )
        return Vector(self.code, loaded, self.cell, 1)

    def load(self, address: Vector | int) -> Vector:
        return self._read(address).to(self.code.held(self.dtype))

    def store(self, address: Vector | int, x: Vector) -> None:
        ir.Operation.create("memref.store", [], [x.to(self.cell).value, *self._at(address)])


class Code(KernelBuilder):
    """A kernel whose arguments are added as they are asked for. Narrow types are held as words."""

    has_scalars, has_c_library, has_f16 = True, False, True
    _RETURN = "gpu.return"

    def __init__(self, module: Any, name: str, gpu: Gpu, threads: int) -> None:
        self.gpu, self.name, self.threads = gpu, name, threads
        super().__init__(module, name, has_fma=True)
        self._status: Cells | None = None
        self._shared = 0
        # How many rounds of loops a thread makes, and how often the code at hand runs.
        self.rounds, self._repeats = 0, 1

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

    def emit(self, op: str, result: Any, operands: Sequence[Any], **attributes: Any) -> Any:
        """MLIR would make a `math` op a call to the vendor's library."""
        dialect, _, name = op.partition(".")
        if dialect != "math" or self.gpu.api == "vulkan":
            return super().emit(op, result, operands, **attributes)
        return self.llvm_intrinsic(name.replace("absf", "fabs"), result, operands)

    def llvm_intrinsic(self, name: str, result: Any, operands: Sequence[Any]) -> Any:
        return self.emit(
            "llvm.call_intrinsic",
            result,
            operands,
            intrin=ir.StringAttr.get(f"llvm.{name}"),
            op_bundle_sizes=ir.DenseI32ArrayAttr.get([]),
            operandSegmentSizes=ir.DenseI32ArrayAttr.get([len(operands), 0]),
        )

    def held(self, dtype: DType) -> DType:
        if dtype == BOOL or dtype.itemsize >= I32.itemsize:
            return dtype
        return I32 if dtype.kind == "i" else U32

    @property
    def can_fail(self) -> bool:
        return self._status is not None

    def fail_if(self, condition: Vector, status: int) -> None:
        self._status = self._status or self.argument(I32, 1)
        for _ in self.when(condition):
            self._status.store(0, self.constant(status, I32))

    def _memref(self, dtype: DType, length: int, space: int, size: int) -> tuple[Any, DType]:
        """The type of an array, and that of its cells, which have `size` bytes."""
        cell = np.dtype(f"{self.held(dtype).kind.replace('b', 'u')}{size}")
        where = ir.Attribute.parse(_SPACES[self.gpu.api][space])
        return ir.MemRefType.get([length], element_type(cell, signless=True), None, where), cell

    def argument(self, dtype: DType, length: int) -> Cells:
        kind, cell = self._memref(dtype, length, GLOBAL, dtype.itemsize)
        memref = self._entry.add_argument(kind, ir.Location.unknown())
        # No kernel reads through one argument what it writes through another.
        apart = ir.DictAttr.get({"llvm.noalias": ir.UnitAttr.get()})
        self._function.attributes["arg_attrs"] = ir.ArrayAttr.get(
            [apart] * len(self._entry.arguments)
        )
        return Cells(self, memref, dtype, cell)

    def shared(self, dtype: DType, length: int) -> Cells:
        kind, cell = self._memref(dtype, length, SHARED, dtype.itemsize)
        name, self._shared = f"{self.name}_shared{self._shared}", self._shared + 1
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "sym_visibility": ir.StringAttr.get("private"),
            "type": ir.TypeAttr.get(kind),
            "initial_value": ir.UnitAttr.get(),
            "alignment": ir.IntegerAttr.get(ir.IntegerType.get_signless(64), 16),
        }
        ir.Operation.create(
            "memref.global", attributes=attributes, ip=ir.InsertionPoint(self._function)
        )
        return Cells(
            self,
            self.emit("memref.get_global", kind, [], name=ir.FlatSymbolRefAttr.get(name)),
            dtype,
            cell,
        )

    def private(self, dtype: DType, length: int) -> Cells:
        """Allocate a thread's own array. With constant addresses, it ends up in registers."""
        kind, cell = self._memref(dtype, length, _PRIVATE, max(dtype.itemsize, U32.itemsize))
        return Cells(self, self._allocated("memref.alloca", kind), dtype, cell)

    def _allocated(self, op: str, kind: Any) -> Any:
        return self.emit(op, kind, [], operandSegmentSizes=ir.DenseI32ArrayAttr.get([0, 0]))

    def _word(self, index: Any) -> Vector:
        return Vector(
            self, self.emit("arith.index_cast", self.vector_type(I32, 1), [index]), I32, 1
        )

    def _number(self, op: str, axis: str) -> Vector:
        dimension = ir.Attribute.parse(f"#gpu<dim {axis}>")
        return self._word(self.emit(f"gpu.{op}", ir.IndexType.get(), [], dimension=dimension))

    def thread(self) -> Vector:
        return self._number("thread_id", "x")

    def block(self, blocks: int) -> Iterator[Vector]:
        """`for block in code.block(n)`: the body runs for the blocks that are wanted."""
        yield self._number("block_id", "x")

    def counted(self, count: int, carry: list[Vector] | None = None) -> Iterator[Vector]:
        """Loop as `loop` does, with an int32 counter."""
        self._repeats *= max(count, 1)
        self.rounds += (self._repeats + self._repeats // count) if count > 1 else 0
        for position in self.loop(count, carry=carry):
            yield self._word(self.index_value(position))
        self._repeats //= max(count, 1)

    def barrier(self, with_global: bool) -> None:
        """It orders the accesses to shared memory, and if asked, those to global memory too."""
        ir.Operation.create("gpu.barrier")
