"""This module moves casts to and from f16 to where a kernel can do them as it writes or reads."""

from dataclasses import replace

from tensormill.ir import sizes, top
from tensormill.ir.graph import Graph, label, rebuilt
from tensormill.ir.value import Value
from tensormill.tensors import F16, F32


def is_widening(x: Value) -> bool:
    return isinstance(x, top.Cast) and (x.x.dtype, x.dtype) == (F16, F32)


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


def _only_narrowed(graph: Graph) -> dict[Value, bool]:
    """Find the values that are only ever rounded to f16, and whether a guard comes first."""
    found: dict[Value, bool] = {}

    def way(reader: Value) -> bool | None:
        if isinstance(reader, top.Cast) and reader.dtype == F16:
            return False
        if isinstance(reader, top.RequireHalf):
            return True if reader in found else None
        return found.get(reader) if isinstance(reader, top.ViewOp) else None

    outputs = set(graph.outputs.values())
    for x in reversed(graph.floats):
        readers = graph.readers[x]
        ways = set(map(way, readers))
        if x not in outputs and ways in ({True}, {False}) and _reads_everything(x, readers):
            found[x] = True in ways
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
            if isinstance(old, top.RequireHalf):
                return wide
            if isinstance(old, top.Cast) and old.dtype == F16:
                return half
            if isinstance(old, top.ViewOp) and (
                old in narrowed or sizes.surely(old.size <= half.size)
            ):
                moved = old.with_operands([half])
                moved.source = None
                return step_towards(top.Cast(moved, F32), old)
        op = rebuilt(old, [own(x, old, was) for x, was in zip(operands, old.operands)])
        is_viewed = any(isinstance(x, top.ViewOp) for x in graph.readers[old])
        if old in narrowed and is_viewed and operands and not isinstance(old, top.ViewOp):
            rounded = top.Cast(top.RequireHalf(op) if narrowed[old] else op, F16)
            return step_towards(top.Cast(rounded, F32), old)
        return op

    return graph.map(change) if any(x.dtype == F16 for x in graph.values) else graph
