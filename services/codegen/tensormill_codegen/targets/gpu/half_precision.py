"""This module moves half-precision casts to where a kernel can do them as it writes or reads."""

from dataclasses import replace

from tensormill.ir import sizes, top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.graph import Graph, label, rebuilt, unnamed
from tensormill.ir.value import Value
from tensormill.tensors import F16, F32, DType


def is_widening(x: Value) -> bool:
    return isinstance(x, top.Cast) and x.x.dtype in HALF_TYPES and x.dtype == F32


def is_factor(x: Value, reader: Value) -> bool:
    if isinstance(reader, top.Attention):
        return x is not reader.bias
    return isinstance(reader, top.Matmul | top.Conv)


def _reads_everything(x: Value, readers: list[Value]) -> bool:
    """Tell whether each element reaches a reader. A guard must not fail on one that does not."""
    slices = [reader for reader in readers if isinstance(reader, top.Slice)]
    if len(slices) < len(readers):
        return True
    axis = slices[0].axis
    if sizes.is_open(x.shape[axis], *(n for s in slices for n in (s.start, s.count))):
        return False
    spans = (range(s.start, s.start + s.count * s.step, s.step) for s in slices if s.axis == axis)
    return len(set().union(*spans)) == x.shape[axis]


def _only_narrowed(graph: Graph) -> dict[Value, tuple[DType, bool]]:
    """Find the values that are only ever rounded to one type, and whether a guard comes first."""
    found: dict[Value, tuple[DType, bool]] = {}

    def way(reader: Value) -> tuple[DType, bool] | None:
        if isinstance(reader, top.Cast) and reader.dtype in HALF_TYPES:
            return reader.dtype, False
        if isinstance(reader, top.RequireHalf):
            return (found[reader][0], True) if reader in found else None
        return found.get(reader) if isinstance(reader, top.ViewOp) else None

    outputs = set(graph.outputs.values())
    for x in reversed(graph.floats):
        readers = graph.readers[x]
        only, *others = set(map(way, readers)) or [None]
        if x not in outputs and only and not others and _reads_everything(x, readers):
            found[x] = only
    return found


def with_fusible_casts(graph: Graph) -> Graph:
    """Round before views and widen after them, and let no two kernels share a widening."""
    narrowed = _only_narrowed(graph)
    for_factors: dict[Value, Value] = {}

    def own(x: Value, reader: Value, was: Value) -> Value:
        if not is_widening(x) or x.is_constant:
            return x
        if is_factor(was, reader):
            return for_factors.setdefault(x, x.with_operands(x.operands))
        is_fusible = isinstance(reader, top.Elementwise) and reader.shape == x.shape
        return x.with_operands(x.operands) if is_fusible else x

    def step_towards(x: Value, old: Value) -> Value:
        if old.source:
            label(x, replace(old.source, exact=False))
        return x

    def change(old: Value, operands: list[Value]) -> Value:
        if operands and is_widening(wide := operands[0]) and not old.is_constant:
            (half,) = wide.operands
            if isinstance(old, top.RequireHalf) and half.dtype == F16:
                return wide
            if isinstance(old, top.Cast) and old.dtype == half.dtype:
                return half
            if isinstance(old, top.ViewOp) and (
                old in narrowed or sizes.surely(old.size <= half.size)
            ):
                moved = unnamed(old, [half])
                return step_towards(top.Cast(moved, F32), old)
        op = rebuilt(old, [own(x, old, was) for x, was in zip(operands, old.operands)])
        is_viewed = any(isinstance(x, top.ViewOp) for x in graph.readers[old])
        if old in narrowed and is_viewed and operands and not isinstance(old, top.ViewOp):
            dtype, is_guarded = narrowed[old]
            rounded = top.Cast(top.RequireHalf(op) if is_guarded else op, dtype)
            return step_towards(top.Cast(rounded, F32), old)
        return op

    return graph.map(change) if any(x.dtype in HALF_TYPES for x in graph.values) else graph
