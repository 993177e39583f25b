"""This module builds kernels for the GPUs that LLVM compiles for, with a subclass for AMD's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from tensormill.ir.dialect import DYNAMIC_INDEX, element_type, integer
from tensormill.ir.dtypes import BF16
from tensormill.tensors import BOOL, F16, I8, I32, I64, DType
from tensormill_codegen.kernel.values import Vector
from tensormill_codegen.targets.gpu.code import Cells, Code
from tensormill_codegen.targets.gpu.shared_memory import SWIZZLE_ALIGNMENT, SharedLayout

_U16, _BYTE = np.dtype(np.uint16), np.dtype(np.uint8)
_GLOBAL, _SHARED = 1, 3
# By the unit, or a chip that differs, and the factors' type: the intrinsic, and its operands' type.
_AMD_PRODUCTS: dict[tuple[str, DType], tuple[str, DType]] = {
    ("mfma", F16): ("f32.16x16x16f16", F16),
    ("mfma", BF16): ("f32.16x16x16bf16.1k", _U16),
    ("mfma", I8): ("i32.16x16x16i8", I32),
    ("gfx942", I8): ("i32.16x16x32.i8", I64),
    ("wmma", F16): ("f32.16x16x16.f16", F16),
    ("wmma", BF16): ("f32.16x16x16.bf16", _U16),
    ("wmma", I8): ("i32.16x16x16.iu8", I32),
}


@dataclass(frozen=True)
class Pointer(Cells):
    """This is an array in global or shared memory, whose neighbours one access can take."""

    def at(self, address: Vector) -> Any:
        return self.code.emit(
            "llvm.getelementptr",
            self.memory.type,
            [self.memory, address.value],
            rawConstantIndices=ir.DenseI32ArrayAttr.get([DYNAMIC_INDEX]),
            elem_type=ir.TypeAttr.get(element_type(self.cell, signless=True)),
        )

    def byte_address(self, address: Vector) -> Vector:
        """Return an element's address in shared memory, as instructions take it."""
        start = self.code.emit("llvm.ptrtoint", address.value.type, [self.memory])
        return Vector(self.code, start, I32, 1) + address * self.cell.itemsize

    def _whole(self, address: Vector, width: int) -> Any:
        kind, alignment = self.code.vector_type(self.cell, width), width * self.cell.itemsize
        return self.code.emit("llvm.load", kind, [self.at(address)], alignment=integer(alignment))

    def _parts(self, whole: Any, width: int) -> list[Vector]:
        lanes, held = Vector(self.code, whole, self.cell, width), self.code.held(self.dtype)
        return [Vector(self.code, lanes.scalar(n), self.cell, 1).to(held) for n in range(width)]

    def load(self, address: Vector, width: int = 1) -> list[Vector]:
        return self._parts(self._whole(address, width), width)

    def load_if(self, condition: Vector, address: Vector, width: int = 1) -> list[Vector]:
        whole = self._whole(condition.select(address, 0), width)
        operands = [condition.value, whole, self.code.constant(0, self.cell, width).value]
        return self._parts(self.code.emit("arith.select", whole.type, operands), width)

    def store(self, address: Vector, values: Sequence[Vector]) -> None:
        whole = self.code.from_scalars([x.to(self.cell).value for x in values], self.cell)
        alignment = {"alignment": integer(len(values) * self.cell.itemsize)}
        ir.Operation.create("llvm.store", [], [whole.value, self.at(address)], alignment)


class LlvmCode(Code):
    has_f16 = True
    # Whether a launch, and not the code, gives the size of the block's shared memory.
    _HAS_DYNAMIC_SHARED = False
    # How many 16-bit parts of a factor one operand of the matrix instruction holds, at most.
    _HALVES_TOGETHER: int

    def emit(self, op: str, result: Any, operands: Sequence[Any], **attributes: Any) -> Any:
        """Emit an op without `math`, which MLIR would make a call to the vendor's library."""
        dialect, _, name = op.partition(".")
        if dialect != "math":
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

    def argument(self, dtype: DType, length: int | None) -> Cells:
        kind = ir.Type.parse(f"!llvm.ptr<{_GLOBAL}>")
        pointer = self._entry.add_argument(kind, ir.Location.unknown())
        facts = {} if length is None else {"llvm.dereferenceable": integer(length * dtype.itemsize)}
        # No kernel reads through one argument what it writes through another. But an earlier kernel
        # that overlaps this one does, and LLVM would move loads above the wait for it.
        if not self.gpu.overlaps_launches:
            facts["llvm.noalias"] = ir.UnitAttr.get()
        attributes = self._function.attributes
        earlier = attributes["arg_attrs"] if "arg_attrs" in attributes else []  # noqa: SIM401
        attributes["arg_attrs"] = ir.ArrayAttr.get([*earlier, ir.DictAttr.get(facts)])
        return Pointer(self, pointer, dtype, self._cell(dtype, dtype.itemsize))

    def shared(self, layouts: Sequence[SharedLayout]) -> list[Cells]:
        if not layouts:
            return []
        name, size = f"{self.name}_shared", max(x.end for x in layouts)
        self.dynamic_shared_bytes = size * self._HAS_DYNAMIC_SHARED
        linkage = "external" if self._HAS_DYNAMIC_SHARED else "internal"
        array = ir.Type.parse(f"!llvm.array<{size - self.dynamic_shared_bytes} x i8>")
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "global_type": ir.TypeAttr.get(array),
            "linkage": ir.Attribute.parse(f"#llvm.linkage<{linkage}>"),
            "addr_space": integer(_SHARED, 32),
            "alignment": integer(SWIZZLE_ALIGNMENT),
        }
        before = ir.InsertionPoint(self._function)
        ir.Operation.create("llvm.mlir.global", attributes=attributes, regions=1, ip=before)
        kind, symbol = ir.Type.parse(f"!llvm.ptr<{_SHARED}>"), ir.FlatSymbolRefAttr.get(name)
        base = self.emit("llvm.mlir.addressof", kind, [], global_name=symbol)
        whole = Pointer(self, base, _BYTE, _BYTE)
        dtypes = (x.view.dtype for x in layouts)
        return [
            Pointer(
                self,
                whole.at(self.constant(x.start, I32)),
                dtype,
                self._cell(dtype, dtype.itemsize),
            )
            for x, dtype in zip(layouts, dtypes)
        ]

    def exchange(self, x: Vector, distance: int) -> Vector:
        """Return the value of the lane whose number differs from this one's in that bit."""
        return self._shuffle(x, "xor", distance)

    def _shuffle(self, x: Vector, how: str, lane: int) -> Vector:
        numbers = (self.constant(n, I32).value for n in (lane, self.gpu.warp))
        results = [x.value.type, ir.IntegerType.get_signless(1)]
        mode = {"mode": ir.Attribute.parse(f"#gpu<shuffle_mode {how}>")}
        op = ir.Operation.create("gpu.shuffle", results, [x.value, *numbers], mode)
        return Vector(self, op.results[0], x.dtype, 1)

    def factor_registers(self, elements: Sequence[Vector], dtype: DType) -> list[Any]:
        """Pack a lane's elements of a factor as `multiply` takes them: as bits in f16 vectors."""
        if dtype.itemsize == 1:
            elements = [(x & 0xFF) | y << 8 for x, y in zip(elements[::2], elements[1::2])]
        halves, size = [x.to(_U16).bits_as(F16).value for x in elements], self._HALVES_TOGETHER
        return [
            self.from_scalars(halves[n : n + size], F16).value for n in range(0, len(halves), size)
        ]

    def _as(self, register: Any, dtype: DType) -> Any:
        """Return a register's bits as elements of another type."""
        lanes = register.type.shape[0] * F16.itemsize // dtype.itemsize
        kind = self.vector_type(dtype, lanes)
        return register if dtype == F16 else self.emit("llvm.bitcast", kind, [register])

    def multiply(
        self, left: list[Any], right: list[Any], sums: list[Vector], dtype: DType
    ) -> list[Vector]:
        """Add the product of two tiles to the sums, on the warp's matrix unit."""
        raise NotImplementedError


class RocmCode(LlvmCode):
    _PRIVATE_SPACE, _HALVES_TOGETHER = "5", 16

    def multiply(
        self, left: list[Any], right: list[Any], sums: list[Vector], dtype: DType
    ) -> list[Vector]:
        unit, total = (
            self.gpu.matrix_unit,
            self.from_scalars([x.value for x in sums], sums[0].dtype),
        )
        name, kind = _AMD_PRODUCTS.get((self.gpu.chip, dtype)) or _AMD_PRODUCTS[unit, dtype]
        a, b = (self._as(x, kind) for (x,) in (left, right))
        operands = [a, b, total.value]
        if unit == "mfma":  # its three controls, for broadcasts, are off
            operands += [self.constant(0, I32).value] * 3
        elif dtype == I8:  # both are signed, and the sum is not clamped
            yes, no = (self.constant(x, BOOL).value for x in (True, False))
            operands = [yes, a, yes, b, total.value, no]
        made = self.llvm_intrinsic(f"amdgcn.{unit}.{name}", total.value.type, operands)
        found = Vector(self, made, total.dtype, len(sums))
        return [Vector(self, found.scalar(n), total.dtype, 1) for n in range(len(sums))]
