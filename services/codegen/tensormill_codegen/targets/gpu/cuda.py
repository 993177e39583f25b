"""This module builds kernels for NVIDIA's GPUs, with the instructions that only they have."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from tensormill.ir.dialect import integer
from tensormill.ir.dtypes import BF16
from tensormill.tensors import F16, F32, I8, I32, I64, DType
from tensormill_codegen.kernel.values import Vector
from tensormill_codegen.targets.gpu.code import U32
from tensormill_codegen.targets.gpu.llvm_code import LlvmCode
from tensormill_codegen.targets.gpu.shared_memory import SWIZZLE_ROWS

# A descriptor's code for each swizzle, by the bytes in a row.
_SWIZZLES = {128: 1, 64: 2, 32: 3}
_U64 = np.dtype(np.uint64)
_PRODUCTS = {
    F16: "nvvm.mma.m16n8k16.row.col.f32.f32",
    BF16: "nvvm.mma.m16n8k16.row.col.bf16",
    I8: "nvvm.mma.m16n8k32.row.col.s8",
}


class Descriptor(NamedTuple):
    """This is a tile of a swizzled matrix in shared memory, as wgmma takes it."""

    # It starts at the sum of these two.
    address: Vector
    offset: int
    row_bytes: int
    panel_bytes: int
    # Whether the matrix's rows are the product's depth.
    is_turned: bool


def _names(start: int, count: int) -> str:
    return "{" + ", ".join(f"${n}" for n in range(start, start + count)) + "}"


class CudaCode(LlvmCode):
    _PRIVATE_SPACE, _HAS_DYNAMIC_SHARED, _HALVES_TOGETHER = "0", True, 2

    def _ptx(
        self,
        text: str,
        constraints: Sequence[str] = (),
        operands: Sequence[Any] = (),
        results: Sequence[Any] = (),
    ) -> list[Any]:
        """Emit instructions that stay in order with each other and with all accesses to memory."""
        kinds = [ir.Type.parse(f"!llvm.struct<({', '.join(map(str, results))})>")] * bool(results)
        attributes = {
            "asm_string": ir.StringAttr.get(text),
            "constraints": ir.StringAttr.get(",".join([*constraints, "~{memory}"])),
            "has_side_effects": ir.UnitAttr.get(),
        }
        op = ir.Operation.create("llvm.inline_asm", kinds, operands, attributes)
        return self._members(op.result, results) if results else []

    def _members(self, struct: Any, kinds: Sequence[Any]) -> list[Any]:
        return [
            self.emit("llvm.extractvalue", kind, [struct], position=ir.DenseI64ArrayAttr.get([n]))
            for n, kind in enumerate(kinds)
        ]

    def _floats(self, values: Sequence[Any]) -> list[Vector]:
        return [Vector(self, x, F32, 1) for x in values]

    def quick(self, name: str, *operands: Vector) -> Vector | None:
        intrinsics = {
            "max": "maximum",
            "min": "minimum",
            "div": "nvvm.div.approx.f",
            "exp2": "nvvm.ex2.approx.ftz.f32",
        }
        if operands[0].dtype != F32:
            return None
        values = [x.value for x in operands]
        return Vector(self, self.llvm_intrinsic(intrinsics[name], values[0].type, values), F32, 1)

    def spend_registers(self) -> None:
        self._function.attributes["nvvm.minctasm"] = integer(1, 32)

    @cached_property
    def first_in_warp(self) -> Vector:
        """Return the number of the warp's first thread, which ptxas knows all its lanes share."""
        with ir.InsertionPoint(self._start):
            return self._shuffle(self.thread(), "idx", 0)

    def await_inputs(self) -> None:
        """Wait for the kernel before this one to end, and let the next one start."""
        if self.gpu.overlaps_launches:
            self._ptx("griddepcontrol.wait;")
            self._ptx("griddepcontrol.launch_dependents;")

    def copy_async(self, source: Any, target: Any, size: int, is_taken: Vector | None) -> None:
        """Start a copy to shared memory. If it is not taken, it writes zeros and reads nothing."""
        address = self.emit("llvm.ptrtoint", self.vector_type(I32, 1), [target])
        text = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [$0], [$1], {size}"
        if is_taken is None:
            self._ptx(f"{text};", "rl", [address, source])
        else:
            taken = is_taken.select(self.constant(size, I32), 0)
            self._ptx(f"{text}, $2;", "rlr", [address, source, taken.value])

    def end_copy_group(self) -> None:
        self._ptx("cp.async.commit_group;")

    def await_copies(self, pending: int) -> None:
        """Wait until at most so many of this thread's latest groups of copies are in flight."""
        self._ptx(f"cp.async.wait_group {pending};")

    def load_matrix(self, address: Vector, is_turned: bool) -> list[Any]:
        """Read four matrices of 8 rows of 16 bytes. Each lane gives the address of one row."""
        text = (
            f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * is_turned}.shared.b16 {_names(0, 4)}, [$4];"
        )
        pairs = [self.vector_type(F16, 2)] * 4
        return self._ptx(text, [*["=r"] * 4, "r"], [address.value], pairs)

    def multiply(
        self, left: list[Any], right: list[Any], sums: list[Vector], dtype: DType
    ) -> list[Vector]:
        kinds, found = [sums[0].value.type] * 4, []
        kind = ir.Type.parse(f"!llvm.struct<({', '.join(map(str, kinds))})>")
        left, right = (
            [self._as(x, F16 if dtype == F16 else I32) for x in own] for own in (left, right)
        )
        for n in 0, 2:
            operands = [*left, *right[n : n + 2], *(x.value for x in sums[2 * n : 2 * n + 4])]
            found += self._members(self.llvm_intrinsic(_PRODUCTS[dtype], kind, operands), kinds)
        return [Vector(self, x, sums[0].dtype, 1) for x in found]

    def publish_to_warpgroups(self) -> None:
        """Let wgmma see this thread's writes to shared memory, once a barrier has passed."""
        self._ptx("fence.proxy.async.shared::cta;")

    def _encoded(self, tile: Descriptor) -> Any:
        fields = (tile.panel_bytes >> 4) << 16 | (SWIZZLE_ROWS * tile.row_bytes >> 4) << 32
        fields |= _SWIZZLES[tile.row_bytes] << 62
        low = ((tile.address.bits_as(U32) & 0x3FFFF) >> 4) | fields & 0xFFFFFFFF
        return ((low + (tile.offset >> 4)).to(_U64) | fields >> 32 << 32).bits_as(I64).value

    def _on_sums(
        self, text: str, sums: list[Vector], constraints: str = "", operands: Sequence[Any] = ()
    ) -> list[Vector]:
        """Emit instructions that update the sums in place, which takes two numbers for each."""
        values, tied = [x.value for x in sums], map(str, range(len(sums)))
        every = [*["=&f"] * len(sums), *tied, *constraints]
        return self._floats(self._ptx(text, every, [*values, *operands], [x.type for x in values]))

    def start_products(
        self, terms: Sequence[Sequence[tuple[Any, Descriptor]]], sums: list[Vector], dtype: DType
    ) -> list[Vector]:
        """Start to add each list of products to its share of the sums. `await_products` ends it.

        A left factor is a descriptor or four registers.
        """
        size, lines = len(sums) // len(terms), []
        constraints, operands = "", list[Any]()
        shape, kind = f"m64n{2 * size}k16", "f16" if dtype == F16 else "bf16"
        for step in zip(*terms):
            for n, (left, right) in enumerate(step):
                first, is_held = 2 * len(sums) + len(operands), not isinstance(left, Descriptor)
                operands += [*(left if is_held else [self._encoded(left)]), self._encoded(right)]
                constraints += "rrrrl" if is_held else "ll"
                factors = (
                    f"{_names(first, 4)}, ${first + 4}" if is_held else f"${first}, ${first + 1}"
                )
                turns = ", ".join(str(int(x.is_turned)) for x in (left, right)[is_held:])
                lines.append(
                    f"wgmma.mma_async.sync.aligned.{shape}.f32.{kind}.{kind}"
                    f" {_names(n * size, size)}, {factors}, 1, 1, 1, {turns};"
                )
        lines = ["wgmma.fence.sync.aligned;", *lines, "wgmma.commit_group.sync.aligned;"]
        return self._on_sums("\n\t".join(lines), sums, constraints, operands)

    def await_products(self, sums: list[Vector]) -> list[Vector]:
        return self._on_sums("wgmma.wait_group.sync.aligned 0;", sums)
