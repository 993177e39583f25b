"""This module replaces open sizes in a graph with numbers, or with other sizes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tensormill.common import limits
from tensormill.ir import sizes, top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.graph import Graph, axes_of, rebuilt
from tensormill.ir.sizes import Atom
from tensormill.ir.value import TensorType, Value
from tensormill.tensors import TensorInfo

# What becomes constant is computed at once up to this size, since it may be in a type that the
# target lacks.
_FOLDED_BYTES = 1 << 20


def resizer(new: Mapping[Atom, int]) -> Callable[[int], int]:
    return lambda size: sizes.substituted(size, new.get)


def resized_input(x: top.Input, new: Mapping[Atom, int]) -> top.Input:
    result = top.Input(x.name, TensorType(x.dtype, tuple(map(resizer(new), x.shape))))
    result.source = x.source
    return result


def resized(op: Value, operands: Sequence[Value], new: Mapping[Atom, int]) -> Value:
    """Return the op with other sizes, or its operand if it then does nothing."""
    value = op.with_operands(operands, resizer(new)) if op.symbols else rebuilt(op, operands)
    if value is op:
        return op
    is_plain = isinstance(value, top.Expect | top.Require | top.Broadcast | top.Reshape | top.Pad)
    is_whole = isinstance(value, top.Slice) and (value.start, value.step) == (0, 1)
    if (is_plain or is_whole) and not value.checks and value.type == value.operands[0].type:
        return value.operands[0]
    is_leaf = isinstance(value, top.Arange)
    is_computed = isinstance(value, top.Elementwise | top.Reduce) and value.is_constant
    if value.is_constant and (is_leaf or (is_computed and value.nbytes <= _FOLDED_BYTES)):
        return top.Constant(constant_array(value))
    return value


def narrowed(measure: top.Measure, new: Mapping[Atom, int]) -> int:
    """Return a measured size, within the bound that other sizes give it."""
    symbol, most = measure.symbol, sizes.bounds(resizer(new)(measure.most))[1]
    high = max(min(symbol.high, most), symbol.low + 1)
    return replace(symbol, high=high, typical=min(symbol.typical, high)).size


def bind(graph: Graph, given: Mapping[Atom, int]) -> Graph:
    """Return the graph with these sizes replaced. It raises `InvalidOp` if they cannot be."""
    new = dict(given)
    inputs = {x: resized_input(x, new) for x in graph.inputs}

    def change(old: Value, operands: list[Value]) -> Value:
        if isinstance(old, top.Measure):
            new[old.symbol] = narrowed(old, new)
        return inputs[old] if isinstance(old, top.Input) else resized(old, operands, new)

    return replace(graph.map(change), inputs=[*inputs.values()])


def output_infos(graph: Graph) -> list[TensorInfo]:
    """Describe the outputs at the inputs' typical sizes.

    Where the data decides just one axis, and that has a bound, the shape has the bound.
    """
    new: dict[Atom, int] = {symbol: symbol.typical for symbol in graph.axes}
    for op in graph.values:
        if isinstance(op, top.Measure):
            new[op.symbol] = narrowed(op, new)
    infos = []
    for name, x in graph.outputs.items():
        shape, bounded = (
            tuple(map(resizer(new), x.shape)),
            x.axis if isinstance(x, top.Trim) else None,
        )
        most = tuple(max(sizes.bounds(size)[1], 0) for size in shape)
        decided = [axis for axis, size in enumerate(shape) if sizes.is_open(size)]
        if len(decided) == 1 and math.prod(most) * x.dtype.itemsize < limits.MAX_TENSOR_BYTES // 4:
            shape, bounded = most, decided[0]
        shape = tuple(max(sizes.typical(size), 0) for size in shape)
        axes = axes_of(x.shape) if x.type.is_open else ()
        infos.append(TensorInfo(name, x.dtype, shape, bounded, axes))
    return infos
