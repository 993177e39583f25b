"""This module calls one node's converter, and deals with what no converter should have to.

That is half precision, what it requires of open sizes, and nodes that may not run.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tensormill.errors import UnsupportedError
from tensormill.ir import top
from tensormill.ir.contents import holds_size, is_small
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.graph import post_order, rebuilt
from tensormill.ir.sizes import bounds, is_long, is_open, typical
from tensormill.ir.value import Check, Value
from tensormill.tensors import F32, I64, DType
from tensormill_frontend.node import Converter, Node


def values_in(result: object) -> Iterator[Value]:
    """Yield the values that make up a tensor or a sequence."""
    if isinstance(result, list | tuple):
        yield from (value for item in result for value in values_in(item))
    elif isinstance(result, Value):
        yield result


def with_values(result: Any, change: Callable[[Value], Value]) -> Any:
    if isinstance(result, list):
        return [with_values(item, change) for item in result]
    return change(result) if isinstance(result, Value) else result


@dataclass
class Converting:
    # For each half-precision value, the float32 value that computations use for it.
    wide: dict[Value, Value] = field(default_factory=dict)
    # The tensors that hold open sizes, and come of nothing but shapes and constants.
    _shapes: set[Value] = field(default_factory=set)
    _names: dict[int, int] = field(default_factory=dict)

    def convert(self, node: Node, converter: Converter, inputs: list[Any]) -> list[Any]:
        half_types: dict[str, DType] = {}
        for index, x in enumerate([] if converter.keeps_half_precision else inputs):
            if isinstance(x, Value) and x.dtype in HALF_TYPES:
                half_types[_formal(node.schema.inputs, index)] = x.dtype
                inputs[index] = self.wide.setdefault(x, top.Cast(x, F32))
        result = converter.convert(node, *inputs)
        node.refuse_unread()
        results = list(result) if isinstance(result, tuple) else [result]
        for index in range(len(node.proto.output)):
            is_missing = index >= len(results) or (results[index] is None and index > 0)
            if is_missing and node.wants(index):
                raise UnsupportedError(f"its output {index + 1} is not supported")
        given = [x.x if isinstance(x, top.Enter) else x for x in values_in(inputs)]
        if node.op in ("Shape", "Size") or all(x.is_constant or x in self._shapes for x in given):
            results = with_values(results, partial(self._folded, node))
        results = with_values(results, partial(self._shortened, node))
        if node.region:
            results = _kept_inside(node, results, inputs)
        for index, output in enumerate(results if half_types else []):
            if half := half_types.get(_formal(node.schema.outputs, index)):
                results[index] = with_values(output, partial(self._narrowed, half))
        return results

    def _folded(self, node: Node, value: Value) -> Value:
        """Return arithmetic on shapes as its result, which is a constant if the symbols cancel."""
        if value.is_constant or not is_small(value):
            return value
        found = [*node.contents.of(value).flat]
        if value.dtype.itemsize < I64.itemsize and not all(
            holds_size(value.dtype, n) for n in found
        ):
            return value  # which wraps around as its type does
        folded = top.of_sizes(found, value.shape, value.dtype)
        self._shapes.update([folded] * is_open(*found))
        return folded

    def _shortened(self, node: Node, value: Value) -> Value:
        """Give a symbol to each size whose expression is long, so that later ones do not grow."""
        for size in filter(is_long, value.shape):
            if size not in self._names:
                low, most = bounds(size)
                scalar = top.of_sizes([size], ())
                self._names[size] = node.contents.measure(scalar, low, most, typical(size))
        return top.expect(value, tuple(self._names.get(size, size) for size in value.shape))

    def _narrowed(self, half: DType, value: Value) -> Value:
        if value.dtype.kind != "f":
            return value
        self.wide[narrow := top.Cast(value, half)] = value
        return narrow


def _formal(parameters: Sequence[Any], index: int) -> str:
    """Return the type variable of an input or output. The last may be variadic."""
    return str(parameters[min(index, len(parameters) - 1)].type_str)


def with_checks(node: Node, results: list[Any], checks: Sequence[Check]) -> list[Any]:
    """Return the results, which fail the run unless the checks hold."""

    def checked(x: Value) -> Value:
        x = top.Enter(node.region, x) if x.region != node.region else x
        for condition, message in checks:
            x = top.Require(x, condition.slack, message)
        return x

    changed: list[Any] = with_values(results, checked) if checks else results
    return changed


def _kept_inside(node: Node, results: list[Any], inputs: list[Any]) -> list[Any]:
    """Keep each new op that can fail in the node's body, even if it reads nothing from there."""
    new: dict[Value, Value] = {}
    older = set(post_order(values_in(inputs), lambda x: x.source is not None))
    for value in post_order(values_in(results), lambda x: x in older or x.source is not None):
        op = rebuilt(value, [new.get(operand, operand) for operand in value.operands])
        if isinstance(op, top.Arange) and is_open(op.count):
            op = top.Arange(op.start, op.count, node.region)
        elif (
            op.operands
            and len(op.region) < len(node.region)
            and (op.symbols or op.checks or top.can_fail(op))
        ):
            op = op.with_operands([top.Enter(node.region, op.operands[0]), *op.operands[1:]])
        new[value] = op
    changed: list[Any] = with_values(results, lambda value: new.get(value, value))
    return changed
