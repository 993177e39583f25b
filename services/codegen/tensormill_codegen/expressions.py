"""This module emits scalar ops: one of an epilogue, or all of a tile program's statement."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np

from tensormill.ir import top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.tensors import DType
from tensormill.tile import indices
from tensormill.tile.program import Counter, Load, OpenSize
from tensormill_codegen.kernel.builder import KernelBuilder
from tensormill_codegen.kernel.values import Vector
from tensormill_codegen.numerics import arithmetic

Counters = Mapping[Counter, Vector]


class Expressions:
    """This emits a value once for each combination of the counters that it depends on."""

    def __init__(self, code: KernelBuilder, load: Callable[[Load, Counters], Vector]) -> None:
        self._code, self._load = code, load
        self._known: ChainMap[Hashable, Vector] = ChainMap()
        self._counters: dict[Value, tuple[Counter, ...]] = {}
        self._is_harmless: dict[Value, bool] = {}

    @contextmanager
    def region(self) -> Iterator[None]:
        """Scope the code of a loop or a branch, whose values cannot be used after it."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def counters_of(self, root: Value) -> tuple[Counter, ...]:
        for x in post_order([root], skip=self._counters.__contains__):
            inner = (counter for operand in x.operands for counter in self._counters[operand])
            self._counters[x] = (x,) if isinstance(x, Counter) else tuple(dict.fromkeys(inner))
            self._is_harmless[x] = not (isinstance(x, Load) or can_fail(x)) and all(
                self._is_harmless[operand] for operand in x.operands
            )
        return self._counters[root]

    def is_harmless(self, root: Value) -> bool:
        """Tell whether the value reads no memory and cannot fail."""
        self.counters_of(root)
        return self._is_harmless[root]

    def _key(self, x: Value, counters: Counters) -> Hashable:
        return x, *[counters[counter] for counter in self.counters_of(x)]

    def knows(self, x: Value, counters: Counters) -> bool:
        return self._key(x, counters) in self._known

    def define(self, x: Value, counters: Counters, result: Vector) -> None:
        """Take a result that was emitted elsewhere, such as one lane of a wide load."""
        self._known[self._key(x, counters)] = result

    def ahead(self, root: Value, counters: Counters) -> None:
        """Emit the parts that are safe outside a branch, so that later branches share them."""
        self.counters_of(root)
        for x in post_order([root], skip=self._is_harmless.__getitem__):
            for operand in filter(self._is_harmless.__getitem__, x.operands):
                self(operand, counters)

    def __call__(self, root: Value, counters: Counters) -> Vector:
        def key(x: Value) -> Hashable:
            return x, *[counters[counter] for counter in self._counters[x]]

        self.counters_of(root)
        for x in post_order([root], skip=lambda x: key(x) in self._known):
            if isinstance(x, Counter):
                result = counters[x]
            elif isinstance(x, Load):
                result = self._load(x, counters)
            else:
                result = emit_op(
                    self._code, x, [self._known[key(operand)] for operand in x.operands]
                )
            self._known[key(x)] = result
        return self._known[key(root)]


def emit_op(code: KernelBuilder, x: Value, operands: list[Vector]) -> Vector:
    """Emit one scalar op, on as many lanes as its widest operand has."""
    if isinstance(x, top.Constant):
        number = x.array.view(np.uint16) if x.dtype in HALF_TYPES else x.array
        return code.constant(number, code.held(x.dtype))
    if isinstance(x, OpenSize):
        return code.constant(x.of, x.dtype)
    lanes = max(operand.lanes for operand in operands)
    operands = [operand.broadcast(lanes) for operand in operands]
    if _divides_integers(x) and not can_fail(x):
        sign = "u" if indices.bounds(x.operands[0])[0] >= 0 else "s"
        return operands[0].apply(f"arith.{x.op}{sign}i", operands[1])
    if isinstance(x, top.Composite) and x.op not in arithmetic.OPS:
        return x.expand(operands, partial(emit_op, code))
    result = arithmetic.apply(x, operands)
    is_new = x.dtype.kind in "iu" or isinstance(x, top.Bitcast)
    return wrapped(result, x.dtype) if is_new else result


def wrapped(x: Vector, dtype: DType) -> Vector:
    """Return the low bits of a narrow type that is held in a wider one, as that narrow type."""
    spare = 8 * (x.dtype.itemsize - dtype.itemsize)
    if not spare:
        return x
    return (x << spare) >> spare if dtype.kind == "i" else x & (1 << 8 * dtype.itemsize) - 1


def _divides_integers(x: Value) -> bool:
    return isinstance(x, top.Div | top.Rem) and x.dtype.kind != "f"


def can_fail(x: Value) -> bool:
    if _divides_integers(x):
        return indices.bounds(x.operands[1])[0] < 1
    return isinstance(x, top.WrapIndex | top.Guard)
