"""This module converts sequences and optionals, whose length is known when compiling.

They never reach `top`.

A sequence is a list, and an optional is its content or None.
"""

from typing import Any

from tensormill.common import limits
from tensormill.ir import top
from tensormill.ir.value import Value, require
from tensormill.tensors import BOOL, I64
from tensormill_frontend.node import Node, axis_of, converts, unless
from tensormill_frontend.operators.shaping import split_into

converts("SequenceConstruct", keeps_half_precision=True)(lambda node, *items: list(items))
converts("SequenceLength")(lambda node, items: top.constant(len(items), I64))


def _position(node: Node, position: Value, count: int, past_end: bool = False) -> int:
    index = node.integer(position, "position")
    require(-count <= index < count + past_end, f"position {index} is outside {count} items")
    return index + count if index < 0 else index


@converts("SequenceEmpty")
def sequence_empty(node: Node) -> list[Value]:
    node.ignore("dtype")
    return []


@converts("SequenceAt")
def sequence_at(node: Node, items: list[Value], position: Value) -> Value:
    return items[_position(node, position, len(items))]


@converts("SequenceInsert", keeps_half_precision=True)
def sequence_insert(
    node: Node, items: list[Value], item: Value, position: Value | None = None
) -> list[Value]:
    index = _position(node, position, len(items), past_end=True) if position else len(items)
    return [*items[:index], item, *items[index:]]


@converts("SequenceErase")
def sequence_erase(node: Node, items: list[Value], position: Value | None = None) -> list[Value]:
    index = _position(node, position or top.constant(-1, I64), len(items))
    return items[:index] + items[index + 1 :]


@converts("SplitToSequence", keeps_half_precision=True)
def split_to_sequence(node: Node, x: Value, split: Value | None = None) -> list[Value]:
    axis, keep = axis_of(node["axis"], x.rank), node["keepdims"]
    if split and split.rank:
        return split_into(x, axis, node.ints(split, "split"))
    chunk = node.integer(split, "split") if split else 1
    whole, rest = divmod(x.shape[axis], chunk)
    unless(whole <= limits.MAX_NODES, f"a sequence of {whole}")
    parts = split_into(x, axis, [chunk] * whole + [rest] * bool(rest))
    return parts if split or keep else [top.pick(part, axis, 0) for part in parts]


@converts("ConcatFromSequence")
def concat_from_sequence(node: Node, items: list[Value]) -> Value:
    require(items, "its sequence is empty")
    join = top.stack if node["new_axis"] else top.concat
    return join(items, axis_of(node["axis"], items[0].rank + node["new_axis"]))


@converts("Optional", keeps_half_precision=True)
def optional(node: Node, content: Any = None) -> Any:
    node.ignore("type")
    return content


converts("OptionalHasElement", keeps_half_precision=True)(
    lambda node, content=None: top.constant(content is not None, BOOL)
)


@converts("OptionalGetElement", keeps_half_precision=True)
def optional_get_element(node: Node, content: Any) -> Any:
    require(content is not None, "its optional is empty")
    return content
