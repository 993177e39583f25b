"""This module builds AscendNPU IR. Our MLIR lacks its dialects, so this is text."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensormill.ir import top
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.tensors import BOOL, DType, Ints, is_float
from tensormill.tile.printing import type_name
from tensormill.tile.program import (
    Buffer,
    Counter,
    Loop,
)

Domain = tuple[Counter, ...]
_SCALAR = {"add": "addi", "sub": "subi", "mul": "muli", "div": "divsi", "rem": "remsi"}
_SCALAR |= {"min": "minsi", "max": "maxsi"}


class NoExport(Exception):
    """This error says that the kernel has something that is not translated."""


class Ssa(NamedTuple):
    name: str
    type: str
    # Of a tensor.
    shape: Ints = ()


def shaped(kind: str, shape: Iterable[object], dtype: DType, layout: str = "") -> str:
    return f"{kind}<{''.join(f'{n}x' for n in shape)}{type_name(dtype)}{layout}>"


def typed(*operands: Ssa) -> str:
    return f"{', '.join(x.name for x in operands)} : {', '.join(x.type for x in operands)}"


def listed(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def dynamic(sizes: Sequence[int | str]) -> list[object]:
    return ["?" if isinstance(x, str) else x for x in sizes]


def box(sizes: Sequence[int | str], starts: Sequence[object] = ()) -> str:
    return f"{listed(starts or [0] * len(sizes))} {listed(sizes)} {listed([1] * len(sizes))}"


class Builder:
    def __init__(self) -> None:
        self._lines, self._count, self._where = list[str](), 0, ""
        # For each open region: its scalars, by their text.
        self._scalars: list[dict[str, Ssa]] = [{}]
        self._values: dict[Buffer | Counter, Ssa] = {}
        self._loops: list[Loop] = []

    def _say(self, line: str) -> None:
        self._lines.append("  " * len(self._scalars) + line)

    def _fresh(self, kind: str, shape: Ints = ()) -> Ssa:
        self._count += 1
        return Ssa(f"%{self._count}", kind, shape)

    def _op(self, text: str, kind: str, shape: Ints = ()) -> Ssa:
        if known := next((scalar[text] for scalar in self._scalars if text in scalar), None):
            return known
        self._say(f"{(result := self._fresh(kind, shape)).name} = {text}")
        self._scalars[-1] |= {text: result} if text.startswith("arith.") else {}
        return result

    def _refuse(self, what: str) -> NoExport:
        return NoExport(f"{self._where}: {what} is not exported")

    def _index(self, root: Value) -> Ssa:
        found: dict[Value, Ssa] = {}
        for x in post_order([root]):
            if isinstance(x, Counter):
                found[x] = self._values[x]
            elif isinstance(x, top.Constant):
                found[x] = self._op(f"arith.constant {int(x.array)} : index", "index")
            elif x.op in _SCALAR and x.dtype.kind == "i":
                operands = ", ".join(found[operand].name for operand in x.operands)
                found[x] = self._op(f"arith.{_SCALAR[x.op]} {operands} : index", "index")
            else:
                raise self._refuse(f"{x.op} in an index")
        return found[root]

    def _number(self, array: np.ndarray) -> Ssa:
        kind, bits = type_name(array.dtype), int.from_bytes(array.tobytes(), "little")
        if array.dtype == BOOL:
            return self._op(f"arith.constant {str(array).lower()}", kind)
        return self._op(
            f"arith.constant {hex(bits) if is_float(array.dtype) else array} : {kind}", kind
        )

    def _empty(self, shape: Ints, dtype: DType) -> Ssa:
        return self._op(f"tensor.empty() : {(kind := shaped('tensor', shape, dtype))}", kind, shape)

    def _hivm(self, op: str, operands: Sequence[Ssa], out: Ssa, more: str = "") -> Ssa:
        text = f"hivm.hir.{op} ins({typed(*operands)}) outs({typed(out)}){more} -> {out.type}"
        return self._op(text, out.type, out.shape)
