"""This module gives each tensor whose size the data decides the most that it can need.

Its elements then lie in the first corner, and the rest is padding that may hold anything. An op
that would read the padding gets a mask. Shapes are then fixed, and the masks are ordinary ops.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from tensormill.common import limits
from tensormill.errors import UnsupportedError
from tensormill.ir import sizes, top
from tensormill.ir.decompose import one_step
from tensormill.ir.graph import Graph, label, post_order, rebuilt
from tensormill.ir.value import Source, Value
from tensormill.tensors import I64, Ints

_ON_A_CPU = "limit that size with Min, cut the graph before it, or compile for cpu"


def padded(graph: Graph, conditions: Mapping[Value, Value]) -> Graph:
    """Return a graph with no open sizes. An op's checks count only where its condition holds."""
    if graph.is_fixed:
        return graph
    padding = _Padding(graph, conditions)
    outputs = {name: padding.output(name, x) for name, x in graph.outputs.items()}
    return Graph(graph.inputs, outputs)


def _most(shape: Ints) -> Ints:
    return tuple(max(sizes.bounds(size)[1], 0) for size in shape)


def fitted(x: Value, shape: Ints) -> Value:
    """Return the tensor cut or padded to a shape."""
    return top.pad(x, [0] * x.rank, [wanted - size for size, wanted in zip(x.shape, shape)])


def _taken(x: Value, axis: int, positions: Value) -> Value:
    """Gather along an axis. A position outside it gives any element."""
    x = fitted(x, top.replaced(x.shape, axis, max(x.shape[axis], 1)))
    return top.Gather(x, top.clip(positions, 0, x.shape[axis] - 1), axis)


@dataclass
class _Padding:
    graph: Graph
    conditions: Mapping[Value, Value]
    _new: dict[Value, Value] = field(default_factory=dict)
    _scalars: dict[object, Value] = field(default_factory=dict)

    def output(self, name: str, value: Value) -> Value:
        result = self.of(value)
        axes = [axis for axis, size in enumerate(value.shape) if sizes.is_open(size)]
        if len(axes) > 1:
            raise UnsupportedError(
                f"on this target, the data can decide only one axis of output {name!r}", _ON_A_CPU
            )
        for axis in axes:
            length = top.clip(self.scalar(value.shape[axis]), 0, result.shape[axis])
            source = Source(name, "output", False, layer=result.layer)
            label(result := top.Trim(result, length, axis), source)
        return result

    def of(self, root: Value) -> Value:
        for op in post_order([root], self._new.__contains__, self.graph.measures):
            operands = [self._new[x] for x in op.operands]
            if not (op.symbols or any(x.type.is_open for x in op.operands)):
                self._new[op] = rebuilt(op, operands)
                continue
            if math.prod(shape := _most(op.shape)) * op.dtype.itemsize > limits.MAX_TENSOR_BYTES:
                raise UnsupportedError(
                    f"layer {op.layer!r}: this target needs a bound on a size that data decides",
                    _ON_A_CPU,
                )
            made = fitted(self._op(op, operands, shape), shape)
            for check in op.checks:
                holds = self.scalar(check.condition.slack) >= 0
                runs = self.conditions.get(op)
                made = top.checked(made, holds | ~self.of(runs) if runs else holds)
            source = op.source or Source(op.op)
            label(made, replace(source, exact=source.exact and not op.type.is_open))
            self._new[op] = made
        return self._new[root]

    def scalar(self, size: int) -> Value:
        """Return a size as an int64 scalar."""
        if not isinstance(size, sizes.Size):
            return top.constant(size, I64)
        terms = (
            reduce(top.Mul, map(self._atom, product), top.constant(factor, I64))
            for product, factor in size.terms.items()
        )
        return reduce(top.Add, terms)

    def _atom(self, atom: sizes.Atom) -> Value:
        if atom not in self._scalars:
            if isinstance(atom, sizes.Symbol):
                found = top.clip(self.of(self.graph.measures[atom].x), atom.low, atom.high)
            elif atom.function == "div":
                x, y = self.scalar(atom.x), top.maximum(self.scalar(atom.y), 1)
                found = top.where(x < 0, x - y + 1, x) / y
            else:
                x, y = self.scalar(atom.x), self.scalar(atom.y)
                ways = {"min": top.Min(x, y), "max": top.Max(x, y)}
                found = ways.get(atom.function) or top.where(top.equal(x, 1), y, x)
            self._scalars[atom] = found
        return self._scalars[atom]

    def _masked(
        self, old: Value, axes: Sequence[int], fill: Value | float, x: Value | None = None
    ) -> Value:
        """Return a tensor, or `x` in its place, with the padding on these axes set to one value."""
        x = x or self._new[old]
        for axis in (axis % old.rank for axis in axes if sizes.is_open(old.shape[axis])):
            counts = top.iota(x.shape[axis], axis, x.rank) < self.scalar(old.shape[axis])
            x = top.where(counts, x, fill)
        return x

    def _indices(self, op: Value, old: Value, extent: int, fill: int = 0) -> Value:
        """Return indices into a padded axis, which are beyond it wherever they are not valid."""
        x, (most,) = self._new[old], _most((extent,))
        if sizes.is_open(extent):
            x = top.where(x < 0, x + self.scalar(extent), x)
            x = top.where((x >= 0) & (x < self.scalar(extent)), x, most + 1)
        elif fill:
            x = top.where(x < 0, x + most, x)
            x = top.where((x >= 0) & (x < most), x, most + 1)
        if runs := self.conditions.get(op):
            x = top.where(self.of(runs), x, fill)
        return self._masked(old, range(old.rank), fill, x)

    def _op(self, op: Value, operands: list[Value], shape: Ints) -> Value:
        match op:
            case top.Arange():
                return top.iota(shape[0]) + self.scalar(op.start)
            case top.Measure() | top.Require() | top.Expect():
                return operands[0]
            case top.ViewOp() | top.Concat() | top.Pad():
                return self._moved(op, operands, shape)
            case top.WrapIndex():
                return top.WrapIndex(
                    self._indices(op, op.x, op.extent), max(_most((op.extent,))[0], 1)
                )
            case top.Gather():
                extent = max(operands[0].shape[op.axis], 1)
                table = fitted(operands[0], top.replaced(operands[0].shape, op.axis, extent))
                return top.Gather(
                    table, self._indices(op, op.indices, op.x.shape[op.axis]), op.axis
                )
            case top.Scatter():  # the padding goes to a spare row
                rows = self._indices(op, op.indices, op.x.shape[0], fill=shape[0])
                return op.with_operands([top.pad_axis(operands[0], 0, 0, 1), rows, operands[2]])
            case top.Div() | top.Rem() if op.dtype.kind != "f":
                operands[1] = self._masked(op.y, range(op.y.rank), 1)
            case top.Guard():
                operands[0] = self._masked(op.x, range(op.rank), 0)
            case top.Reduce():
                operands[0] = self._masked(op.x, op.axes, top.identity(op.combine, op.dtype))
            case top.Softmax():
                operands[0] = self._masked(op.x, [-1], -np.inf)
            case top.TopK():
                worst = top.identity("max" if op.largest else "min", op.x.dtype)
                x = self._masked(op.x, [-1], np.nan if worst == np.inf else worst)
                return top.TopK(x, min(shape[-1], x.shape[-1]), op.largest)
            case top.Suppress():
                scores = self._masked(op.scores, [2], np.nan)
                return top.Suppress(
                    operands[0], scores, operands[2], min(shape[2], scores.shape[2])
                )
            case top.Matmul():
                operands = [self._masked(op.x, [-1], 0), self._masked(op.y, [-2], 0)]
            case top.WindowOp():
                operands[0] = self._masked(op.x, range(2, op.rank), op.fill)
            case top.LayerNorm() | top.Attention() if parts := one_step(op):
                return self.of(parts)
        return op.with_operands(operands)

    def _moved(self, op: Value, operands: list[Value], shape: Ints) -> Value:
        x = operands[0]
        match op:
            case top.Reshape():
                return self._reshaped(op, x, shape)
            case top.Broadcast():
                for axis, (size, wanted) in enumerate(zip(op.x.shape, op.to[op.rank - x.rank :])):
                    if size not in (1, wanted):
                        step = self.scalar(sizes.indicator(size > 1))
                        x = _taken(x, axis, top.iota(_most((wanted,))[0]) * step)
                return top.broadcast(x, shape)
            case top.Slice(_, axis, start, _, step):
                if sizes.is_open(start, step) or step < 0:
                    return _taken(
                        x, axis, top.iota(shape[axis]) * self.scalar(step) + self.scalar(start)
                    )
                return top.narrow(x, axis, start, len(range(start, x.shape[axis], step)), step)
            case top.Concat(_, _, axis) if sizes.is_open(op.x.shape[axis]):
                at, length = top.iota(shape[axis]), self.scalar(op.x.shape[axis])
                at = top.where(at < length, at, at - length + x.shape[axis])
                return _taken(top.concat(operands, axis), axis, at)
            case top.Pad():
                x = fitted(x, tuple(n + 1 for n in x.shape))
                for axis, (before, size) in enumerate(zip(op.before, op.x.shape)):
                    at = top.iota(shape[axis]) - self.scalar(before)
                    inside = (at >= 0) & (at < self.scalar(size))
                    inside = top.reshape(inside, (shape[axis], *[1] * (op.rank - axis - 1)))
                    x = top.where(inside, _taken(x, axis, at), operands[1])
                return x
        return op.with_operands(operands)

    def _reshaped(self, op: top.Reshape, x: Value, shape: Ints) -> Value:
        before, after = ([n for n in side if n != 1] for side in (op.x.shape, op.to))
        flat = top.reshape(x, (x.size,))
        if before == after or not sizes.is_open(*before[1:], *after[1:]):
            return top.reshape(fitted(flat, (math.prod(shape),)), shape)
        # The elements move closer together, or farther apart.
        place, source = top.full(shape, 0, I64), top.constant(0, I64)
        for axis, size in enumerate(op.to):
            place = place * self.scalar(size) + top.iota(shape[axis], axis, len(shape))
        for axis in reversed(range(x.rank)):
            length = top.maximum(self.scalar(op.x.shape[axis]), 1)
            source += top.Rem(place, length) * math.prod(x.shape[axis + 1 :])
            place /= length
        return _taken(flat, 0, top.broadcast(source, shape))
