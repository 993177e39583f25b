"""This module builds Vulkan kernels from only what wgpu's reader of SPIR-V gets right.

MLIR declares every integer unsigned, and that reader takes an op's sign from the declaration. So
it would shift, divide and convert negative numbers wrongly, in silence.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects.arith import AtomicRMWKind

from tensormill.ir import sizes
from tensormill.runtime.gpu.vulkan import GRID_WIDTH
from tensormill.tensors import BOOL, F32, I32, DType
from tensormill_codegen.expressions import wrapped
from tensormill_codegen.kernel.values import Vector
from tensormill_codegen.targets.gpu.code import U32, Cells, Code
from tensormill_codegen.targets.gpu.shared_memory import SharedLayout

_TYPES: dict[str, DType] = {"i32": U32, "i64": np.dtype(np.uint64), "f32": F32}


def _sign(x: Vector) -> Vector:
    """Return all ones for a negative number, and else zero."""
    return -(x >> 8 * x.dtype.itemsize - 1)


def _signed(size: Vector, sign: Vector) -> Vector:
    return (size ^ sign) - sign


def _size(x: Vector) -> Vector:
    return _signed(x, _sign(x))


# Each signed op in unsigned ones, from its result's type and its operands.
_UNSIGNED: dict[str, Callable[..., Vector]] = {
    "arith.shrsi": lambda _, x, count: ((x ^ _sign(x)) >> count) ^ _sign(x),
    "arith.divsi": lambda _, x, y: _signed(_size(x) / _size(y), _sign(x ^ y)),
    "arith.remsi": lambda _, x, y: _signed(_size(x) % _size(y), _sign(x)),
    "arith.extsi": lambda to, x: x.to(to) | (_sign(x).to(to) << 32),
    "arith.sitofp": lambda to, x: _sign(x).equals(0).select(_size(x).to(to), -_size(x).to(to)),
    "arith.fptosi": lambda to, x: _signed(abs(x).to(to), -(x < 0).to(to)),
}


class _Packed(Cells):
    """This array holds narrow elements, several to a word.

    Other threads may write a word's other parts.
    """

    def _part(self, address: Vector) -> tuple[Vector, Vector]:
        byte = address.bits_as(U32) * self.dtype.itemsize
        return byte >> 2, (byte & 3) * 8

    def load(self, address: Vector, width: int = 1) -> list[Vector]:
        word, shift = self._part(address)
        bits = self._read(word) >> shift
        if self.dtype == BOOL:
            return [(bits & 0xFF).to(BOOL)]
        return [wrapped(bits.to(self.code.held(self.dtype)), self.dtype)]

    def store(self, address: Vector, values: Sequence[Vector]) -> None:
        (x,), (word, shift) = values, self._part(address)
        mask = shift.like((1 << 8 * self.dtype.itemsize) - 1) << shift
        for kind, bits in (
            (AtomicRMWKind.andi, ~mask),
            (AtomicRMWKind.ori, (x.to(U32) << shift) & mask),
        ):
            how = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), int(kind))
            self.code.emit(
                "memref.atomic_rmw", bits.value.type, [bits.value, *self._at(word)], kind=how
            )


class VulkanCode(Code):
    may_reorder_sums = True
    _PRIVATE_SPACE = "#spirv.storage_class<Function>"

    def _kernel_attributes(self) -> dict[str, Any]:
        abi = f"#spirv.entry_point_abi<workgroup_size = [{self.threads}, 1, 1]>"
        return {"spirv.entry_point_abi": ir.Attribute.parse(abi)}

    def emit(self, op: str, result: Any, operands: Sequence[Any], **attributes: Any) -> Any:
        if op not in _UNSIGNED:
            return super().emit(op, result, operands, **attributes)
        given = (Vector(self, x, _TYPES[str(x.type)], 1) for x in operands)
        return _UNSIGNED[op](_TYPES[str(result)], *given).value

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Vector:
        if dtype != F32 or sizes.is_open(number) or math.isfinite(number):
            return super().constant(number, dtype, lanes)
        # wgpu refuses a literal that is not finite.
        bits = self.constant(np.float32(number).view(I32), I32)
        return Vector(
            self, self.emit("spirv.Bitcast", self.vector_type(F32, 1), [bits.value]), F32, 1
        )

    def argument(self, dtype: DType, length: int | None) -> Cells:
        size = max(dtype.itemsize, U32.itemsize)
        space = "#spirv.storage_class<StorageBuffer>"
        kind, cell = self._memref(
            dtype, length and math.ceil(length * dtype.itemsize / size), space
        )
        memref = self._entry.add_argument(kind, ir.Location.unknown())
        return (
            _Packed(self, memref, dtype, U32)
            if size > dtype.itemsize
            else Cells(self, memref, dtype, cell)
        )

    def shared(self, layouts: Sequence[SharedLayout]) -> list[Cells]:
        found = []
        for x in layouts:
            kind, cell = self._memref(x.view.dtype, x.length, "#spirv.storage_class<Workgroup>")
            found.append(Cells(self, self._allocated("memref.alloc", kind), x.view.dtype, cell))
        return found

    def block(self, blocks: int) -> Iterator[Vector]:
        if sizes.surely(blocks <= GRID_WIDTH):
            yield from super().block(blocks)
            return
        number = self._number("block_id", "y") * GRID_WIDTH + self._number("block_id", "x")
        for _ in self.when(number.bits_as(U32) < blocks):
            yield number

    def barrier(self, with_global: bool) -> None:
        block = ir.Attribute.parse("#spirv.scope<Workgroup>")
        orders = "AcquireRelease|WorkgroupMemory" + "|UniformMemory" * with_global
        attributes = {
            "execution_scope": block,
            "memory_scope": block,
            "memory_semantics": ir.Attribute.parse(f"#spirv.memory_semantics<{orders}>"),
        }
        ir.Operation.create("spirv.ControlBarrier", attributes=attributes)
