"""The instructions by which a warp multiplies f16 matrices, and which lane holds which element."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from mlir import ir

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.tensors import F16, F32
from tensormill_codegen.kernel.values import Vector
from tensormill_codegen.targets.gpu.code import Code

_U16 = np.dtype(np.uint16)


@dataclass(frozen=True)
class Operand:
    """A lane's elements are at `start(lane)` plus each offset, in the order of its registers.

    Both factors are given as an outer index and a depth.
    """

    start: Callable[[Value], tuple[Value, Value]]
    offsets: Sequence[tuple[int, int]]


@dataclass(frozen=True)
class MatrixUnit:
    intrinsic: str
    rows: int
    columns: int
    left: Operand
    right: Operand
    total: Operand
    depth: int = 16

    def multiply(
        self, code: Code, left: list[Vector], right: list[Vector], sums: list[Vector]
    ) -> list[Vector]:
        call = partial(code.llvm_intrinsic, self.intrinsic)
        if self is MMA:
            halves = [*left, *right]
            pairs = [_packed(halves[n : n + 2]) for n in range(0, len(halves), 2)]
            both = call(
                ir.Type.parse("!llvm.struct<(f32, f32, f32, f32)>"),
                [*pairs, *(x.value for x in sums)],
            )
            places = (ir.DenseI64ArrayAttr.get([n]) for n in range(len(sums)))
            results = [
                code.emit("llvm.extractvalue", sums[0].value.type, [both], position=n)
                for n in places
            ]
        else:
            total = code.from_scalars([x.value for x in sums], F32)
            # MFMA's three controls, for broadcasts between lanes, are off.
            controls = [code.constant(0, np.dtype(np.int32)).value] * 3 * (self is MFMA)
            found = call(total.value.type, [_packed(left), _packed(right), total.value, *controls])
            results = [Vector(code, found, F32, total.lanes).scalar(n) for n in range(total.lanes)]
        return [Vector(code, x, F32, 1) for x in results]


def _packed(bits: Sequence[Vector]) -> ir.Value:
    return bits[0].kb.from_scalars([x.to(_U16).bits_as(F16).value for x in bits], F16).value


def _rem(lane: Value, count: int) -> Value:
    return top.Rem(lane, lane.lift(count))


def _quads(lane: Value) -> tuple[Value, Value]:
    return lane / 4, _rem(lane, 4) * 2


# mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
MMA = MatrixUnit(
    "nvvm.mma.m16n8k16.row.col.f32.f32",
    *(16, 8),
    left=Operand(_quads, [(row, k + n) for k in (0, 8) for row in (0, 8) for n in (0, 1)]),
    right=Operand(_quads, [(0, k + n) for k in (0, 8) for n in (0, 1)]),
    total=Operand(_quads, [(row, n) for row in (0, 8) for n in (0, 1)]),
)
_FOUR_DEEP = Operand(lambda lane: (_rem(lane, 16), lane / 16 * 4), [(0, k) for k in range(4)])
MFMA = MatrixUnit(
    "amdgcn.mfma.f32.16x16x16f16",
    *(16, 16, _FOUR_DEEP, _FOUR_DEEP),
    total=Operand(lambda lane: (lane / 16 * 4, _rem(lane, 16)), [(row, 0) for row in range(4)]),
)
# Both halves of a wave hold the same factors.
_ALL_DEEP = Operand(lambda lane: (_rem(lane, 16), lane.lift(0)), [(0, k) for k in range(16)])
WMMA = MatrixUnit(
    "amdgcn.wmma.f32.16x16x16.f16",
    *(16, 16, _ALL_DEEP, _ALL_DEEP),
    total=Operand(lambda lane: (lane / 16, _rem(lane, 16)), [(2 * row, 0) for row in range(8)]),
)
BY_NAME = {"mma": MMA, "mfma": MFMA, "wmma": WMMA}
