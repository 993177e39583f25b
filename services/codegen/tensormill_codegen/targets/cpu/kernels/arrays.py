"""This module loads and stores the elements of a CPU kernel's arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from mlir import ir

from tensormill.ir import sizes
from tensormill.ir.dialect import DYNAMIC_INDEX, element_type, integer
from tensormill.tensors import BOOL, I64, DType
from tensormill_codegen.kernel.builder import KernelBuilder
from tensormill_codegen.kernel.values import Index, Position, Vector, smaller

_BYTE = np.dtype(np.uint8)
# MLIR has 29 bits for a constant index of a pointer.
_CONSTANT_INDICES = range(-(1 << 28), 1 << 28)


@dataclass(frozen=True)
class Memory:
    """This is a flat array of one type. Booleans are stored as bytes.

    It is an LLVM pointer, since a `memref` takes twice the ops for each access.
    """

    kb: KernelBuilder
    pointer: Any
    dtype: DType
    # Where position 0 is.
    start: Position = 0

    @property
    def _stored(self) -> DType:
        return _BYTE if self.dtype == BOOL else self.dtype

    def load(self, at: Position, lanes: int = 1, stride: int = 1) -> Vector:
        kb, stored = self.kb, self._stored
        if lanes == 1 or stride not in (0, 1):
            return self.collect([at + lane * stride for lane in range(lanes)])
        kind = kb.vector_type(stored, lanes)
        if stride:
            loaded = kb.emit("llvm.load", kind, [self._at(at)], **_alignment(stored))
        else:
            loaded = kb.emit("vector.broadcast", kind, [self._element(at)])
        return Vector(kb, loaded, stored, lanes).to(self.dtype)

    def collect(self, positions: Sequence[Position]) -> Vector:
        """Load a lane from each position."""
        return self.kb.from_scalars([*map(self._element, positions)], self._stored).to(self.dtype)

    def _element(self, at: Position) -> Any:
        return self.kb.emit("llvm.load", _element_type(self._stored).value, [self._at(at)])

    def store(self, at: Position, vector: Vector, stride: int = 1) -> None:
        assert vector.dtype == self.dtype, f"storing {vector.dtype} as {self.dtype}"
        stored = vector.to(self._stored)
        if stride == 1 and vector.lanes > 1:
            operands = [stored.value, self._at(at)]
            ir.Operation.create("llvm.store", [], operands, _alignment(self._stored))
            return
        for lane in range(vector.lanes):
            operands = [stored.scalar(lane), self._at(at + lane * stride)]
            ir.Operation.create("llvm.store", [], operands)

    def load_where(self, at: Position, mask: Vector) -> Vector:
        """Load neighbours, with zeros where the mask is not set. Those need not exist."""
        zeros = self.kb.constant(0, self._stored, mask.lanes).value
        operands, alignment = [self._at(at), mask.value, zeros], _alignment(self._stored, 32)
        loaded = self.kb.emit("llvm.intr.masked.load", zeros.type, operands, **alignment)
        return Vector(self.kb, loaded, self._stored, mask.lanes).to(self.dtype)

    def load_first(self, at: Position, lanes: int, stride: int, count: Position) -> Vector:
        """Load as `load` does, where only `count` lanes exist. The others hold anything."""
        if stride == 1:
            return self.load_where(at, self.kb.first_lanes(count, lanes))
        if not stride:
            return self.load(at, lanes, stride)
        return self.collect([at + smaller(count - 1, lane) * stride for lane in range(lanes)])

    def store_where(self, at: Position, vector: Vector, mask: Vector) -> None:
        operands = [vector.to(self._stored).value, self._at(at), mask.value]
        ir.Operation.create("llvm.intr.masked.store", [], operands, _alignment(self._stored, 32))

    def prefetch(self, at: Position) -> None:
        """Ask for the cache line in level 2. The position need not be inside the array."""
        attributes = {"rw": integer(0, 32), "hint": integer(2, 32), "cache": integer(1, 32)}
        ir.Operation.create("llvm.intr.prefetch", [], [self._at(at)], attributes)

    def alias(self, number: int) -> "Memory":
        """Return the same array, whose loads LLVM cannot merge with those of another number."""
        pointer = self.kb.assembly(f"/* alias {number} */", "=r,0", self.pointer)
        return replace(self, pointer=pointer)

    def address(self, at: Position) -> Position:
        """Return an element's address in bytes, for a function of the runtime."""
        number = self.kb.emit("llvm.ptrtoint", element_type(I64), [self._at(at)])
        return Index(self.kb, self.kb.emit("arith.index_cast", ir.IndexType.get(), [number]))

    def _at(self, at: Position) -> Any:
        """Return a pointer. Those that are a constant apart share what only the run knows."""
        at, kb = at + self.start, self.kb
        if isinstance(at, Index) and at.offset in _CONSTANT_INDICES:
            base, offset = at.base, at.offset
        elif isinstance(at, int) and not sizes.is_open(at) and at in _CONSTANT_INDICES:
            return self._moved(self.pointer, at)
        else:
            base, offset = kb.index_value(at), 0

        def moved() -> Any:
            number = kb.emit("arith.index_cast", element_type(I64), [base])
            return self._moved(self.pointer, DYNAMIC_INDEX, number)

        return self._moved(kb.once((self.pointer, self.dtype, base), moved), offset)

    def _moved(self, pointer: Any, constant: int, *dynamic: Any) -> Any:
        if not constant:
            return pointer
        return self.kb.emit(
            "llvm.getelementptr",
            pointer.type,
            [pointer, *dynamic],
            rawConstantIndices=ir.DenseI32ArrayAttr.get([constant]),
            elem_type=_element_type(self._stored),
        )


@cache
def _element_type(dtype: DType) -> Any:
    return ir.TypeAttr.get(element_type(dtype, signless=True))


@cache
def _alignment(dtype: DType, bits: int = 64) -> dict[str, Any]:
    """Return the attribute of a vector that may start at any element."""
    return {"alignment": integer(dtype.itemsize, bits)}
