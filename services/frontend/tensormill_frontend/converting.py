"""This module calls one node's converter, and deals with what no converter should have to.

That is half precision, lengths that depend on the data, and nodes that may not run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tensormill.errors import UnsupportedError
from tensormill.ir import top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.graph import post_order, rebuilt
from tensormill.ir.value import EvaluationError, Value
from tensormill.tensors import F32, DType
from tensormill_frontend.bounded import Bounded, refusal, values_in, with_values
from tensormill_frontend.node import HONOURING, Converter, Node
from tensormill_frontend.structure import full_op


@dataclass
class Converting:
    # For each half-precision value, the float32 value that computations use for it.
    wide: dict[Value, Value] = field(default_factory=dict)

    def convert(
        self, node: Node, converter: Converter, inputs: list[Any], active: Value | None
    ) -> Sequence[Any]:
        half_types: dict[str, DType] = {}
        for index, x in enumerate([] if converter.keeps_half_precision else inputs):
            if isinstance(x, Value | Bounded) and x.dtype in HALF_TYPES:
                half_types[_formal(node.schema.inputs, index)] = x.dtype
                inputs[index] = with_values(x, self._widened)
        result = _apply(node, converter, inputs)
        node.refuse_unread()
        results = list(result) if isinstance(result, tuple) else [result]
        for index in range(len(node.proto.output)):
            is_missing = index >= len(results) or (results[index] is None and index > 0)
            if is_missing and node.wants(index):
                raise UnsupportedError(f"its output {index + 1} is not supported")
        results = guarded(node, results, active, inputs)
        for index, output in enumerate(results if half_types else []):
            if half := half_types.get(_formal(node.schema.outputs, index)):
                results[index] = with_values(output, partial(self._narrowed, half))
        return results

    def _widened(self, value: Value) -> Value:
        return (
            self.wide.setdefault(value, top.Cast(value, F32))
            if value.dtype in HALF_TYPES
            else value
        )

    def _narrowed(self, half: DType, value: Value) -> Value:
        if value.dtype.kind != "f":
            return value
        self.wide[narrow := top.Cast(value, half)] = value
        return narrow


def _formal(parameters: Sequence[Any], index: int) -> str:
    """Return the type variable of an input or output. The last may be variadic."""
    return str(parameters[min(index, len(parameters) - 1)].type_str)


def _apply(node: Node, converter: Converter, inputs: list[Any]) -> Any:
    if any(isinstance(item, Bounded) for x in inputs if isinstance(x, list) for item in x):
        raise refusal("a sequence with")
    has_bounded = any(isinstance(x, Bounded) for x in inputs)
    if wrapper := HONOURING.get(full_op(node.proto)):
        sizes = (inputs[index] for index in wrapper.sizes if index < len(inputs))
        if has_bounded or any(x and node.facts.content(x) is None for x in sizes):
            return wrapper.convert(node, partial(converter.convert, node), *inputs)
    if has_bounded and not converter.takes_bounded:
        raise refusal()
    return converter.convert(node, *inputs)


def guarded(node: Node, results: list[Any], active: Value | None, inputs: list[Any]) -> list[Any]:
    """Return the results. Each new op that can fail gets harmless operands unless it is active."""
    if active is None:
        return results
    new: dict[Value, Value] = {}
    older = set(values_in(inputs))
    for value in post_order(values_in(results), lambda x: x in older or x.source is not None):
        operands = [new.get(operand, operand) for operand in value.operands]
        if isinstance(value, top.WrapIndex | top.Gather | top.Scatter):
            at = 0 if isinstance(value, top.WrapIndex) else 1
            if not _is_within(node, operands[at], _extent(value)):
                operands[at] = top.where(active, operands[at], 0)
        elif isinstance(value, top.Div | top.Rem) and _may_be_zero(node, operands[1]):
            operands[1] = top.where(active, operands[1], 1)
        elif isinstance(value, top.Guard):
            operands[0] = top.where(active, operands[0], 0)
        new[value] = rebuilt(value, operands)
    changed: list[Any] = with_values(results, lambda value: new.get(value, value))
    return changed


def _may_be_zero(node: Node, divisor: Value) -> bool:
    """Tell whether an integer divisor may be zero. A float that is zero does no harm."""
    if divisor.dtype.kind == "f":
        return False
    content = node.facts.content(divisor)
    return content is None or not content.all()


def _extent(op: top.WrapIndex | top.Gather | top.Scatter) -> int:
    if isinstance(op, top.WrapIndex):
        return op.extent
    return op.x.shape[op.axis if isinstance(op, top.Gather) else 0]


def _is_within(node: Node, indices: Value, extent: int) -> bool:
    try:
        return indices.is_constant and top.wrap_indices(node.array(indices, ""), extent) is not None
    except EvaluationError:
        return False
