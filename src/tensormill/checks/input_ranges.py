"""This module finds values for each input that the model's own ops accept."""

from collections.abc import Iterable

from tensormill.checks.seeding import SMALL_INTEGER
from tensormill.ir import top
from tensormill.ir.graph import Graph
from tensormill.ir.sizes import typical
from tensormill.ir.value import Value
from tensormill.runtime.engine import spec_of
from tensormill.tensors import BOOL, I32, I64, is_float
from tensormill.v1.bundle_pb2 import SampleRange, TensorSpec

# Ops whose result has the same meaning as their operand: an index stays an index.
_CARRIERS = (top.ViewOp, top.Concat, top.Pad, top.Cast, top.Select, top.Enter)
_NEED_POSITIVE = (top.Log, top.Log1p, top.Sqrt)
_NEED_FRACTION = (top.Asin, top.Acos, top.Atanh)
Range = tuple[float, float]


def input_specs(graph: Graph) -> list[TensorSpec]:
    """Return the inputs, each with a range that suits its readers."""
    ranges: dict[Value, Range] = {}
    for value in reversed(graph.values):
        for operand, (low, high) in _demands(value, ranges.get(value)):
            old_low, old_high = ranges.get(operand, (low, high))
            ranges[operand] = max(low, old_low), max(min(high, old_high), low, old_low)
    specs = []
    for x, info in zip(graph.inputs, graph.input_infos):
        specs.append(spec_of(info))
        if x in ranges:
            specs[-1].sample_range.CopyFrom(SampleRange(low=ranges[x][0], high=ranges[x][1]))
    return specs


def _demands(value: Value, wanted: Range | None) -> Iterable[tuple[Value, Range]]:
    """Return the ranges that an op asks of its operands, given what is asked of its result."""
    match value:
        case top.Gather(x, indices, axis):
            yield indices, (0, typical(x.shape[axis]) - 1)
            if wanted:
                yield x, wanted
        case top.Scatter(x, indices):
            yield indices, (0, typical(x.shape[0]) - 1)
        case top.WrapIndex(x, extent):
            yield x, (0, typical(extent) - 1)
        case top.Div(_, y) | top.Rem(_, y):
            yield y, (0.5, 2) if is_float(y.dtype) else (1, SMALL_INTEGER)
        case top.Pow(x, y) if not y.is_constant or not _is_whole(y):
            yield x, (0.5, 2)
        case top.Acosh(x):
            yield x, (1, 3)
        case top.Unary(x) if isinstance(value, _NEED_POSITIVE):
            yield x, (0.5, 2)
        case top.Unary(x) if isinstance(value, _NEED_FRACTION):
            yield x, (-0.9, 0.9)
        case top.Cast(x, to) if x.dtype in (I32, I64) and (to == BOOL or is_float(to)):
            yield x, wanted or (0, 1)  # a mask, most likely
        case _ if wanted and isinstance(value, _CARRIERS):
            yield from ((x, wanted) for x in value.operands if x.dtype != BOOL)


def _is_whole(exponent: Value) -> bool:
    return isinstance(exponent, top.Constant) and bool((exponent.array % 1 == 0).all())
