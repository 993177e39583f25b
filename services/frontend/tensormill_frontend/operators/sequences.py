"""This module converts sequences and optionals, which never reach `top`.

A sequence is a list, and an optional is its content or None.
"""

import math
from dataclasses import dataclass
from typing import Any

from tensormill.common import limits
from tensormill.ir import sizes, top
from tensormill.ir.contents import is_small
from tensormill.ir.value import Value, require
from tensormill.tensors import BOOL, I64, ceil_div
from tensormill_frontend.formulas import split_into
from tensormill_frontend.node import Node, converts
from tensormill_frontend.refusing import axis_of, unless


@dataclass(frozen=True, eq=False)
class Stacked:
    """This stands in a sequence for any number of items of one shape, along a new first axis."""

    items: Value


@dataclass(frozen=True, eq=False)
class Joined:
    """This stands in a sequence for any number of items that may differ in size on one axis."""

    items: Value
    axis: int
    lengths: Value


# Stands, inside a loop, for what its earlier iterations have appended.
GROWING = object()


def _stack(x: Any) -> Value:
    """Return the tensors that an item stands for, with a first axis that counts them."""
    unless(x is not GROWING, "reading a sequence as it grows")
    if not isinstance(x, Joined):
        return x.items if isinstance(x, Stacked) else top.stack([x], 0)
    shape, count = x.items.shape, x.lengths.shape[0]
    length = shape[x.axis] // (count or 1)
    unlike = top.reduce(top.cast(~top.equal(x.lengths, length), I64), [0])
    items = top.checked(x.items, top.equal(unlike, 0))
    split = top.reshape(items, (*shape[: x.axis], count, length, *shape[x.axis + 1 :]))
    return top.move_axis(split, x.axis, 0)


converts("SequenceConstruct", keeps_half_precision=True)(lambda node, *items: list(items))


@converts("SequenceLength")
def sequence_length(node: Node, items: list[Any]) -> Value:
    counts = ((x.lengths if isinstance(x, Joined) else _stack(x)).shape[0] for x in items)
    return top.of_sizes([sum(counts)], ())


def _position(node: Node, position: Value, items: list[Any], past_end: bool = False) -> int:
    unless(all(isinstance(x, Value) for x in items), "changing a sequence of open length")
    index, count = int(node.array(position, "position").item()), len(items)
    require(-count <= index < count + past_end, f"position {index} is outside {count} items")
    return index + count if index < 0 else index


@converts("SequenceEmpty")
def sequence_empty(node: Node) -> list[Value]:
    node.ignore("dtype")
    return []


@converts("SequenceAt")
def sequence_at(node: Node, items: list[Any], position: Value) -> Any:
    if node.contents.constant(position) is not None and all(isinstance(x, Value) for x in items):
        return items[_position(node, position, items)]
    position = top.cast(top.reshape(position, ()), I64)
    if len(items) == 1 and isinstance(joined := items[0], Joined):
        ends = top.Scan(joined.lengths, "add")
        end, length = (
            node.integer(top.Gather(x, position, 0), "size") for x in (ends, joined.lengths)
        )
        return top.narrow(joined.items, joined.axis, end - length, length)
    stacks = [*map(_stack, items)]
    is_alike = len({x.shape[1:] for x in stacks}) == 1
    unless(is_alike, "picking by the data from a sequence of unlike tensors")
    return top.Gather(top.concat(stacks, 0), position, 0)


@converts("SequenceInsert", keeps_half_precision=True)
def sequence_insert(
    node: Node, items: list[Value], item: Value, position: Value | None = None
) -> list[Value]:
    index = _position(node, position, items, past_end=True) if position else len(items)
    return [*items[:index], item, *items[index:]]


@converts("SequenceErase")
def sequence_erase(node: Node, items: list[Value], position: Value | None = None) -> list[Value]:
    index = _position(node, position or top.constant(-1, I64), items)
    return items[:index] + items[index + 1 :]


def _uniform(x: Value) -> int | None:
    """Return the number that a tensor repeats, if it is made so."""
    while isinstance(x, top.ViewOp | top.Enter):
        x = x.x
    return int(x.array.item()) if isinstance(x, top.Constant) and x.size == 1 else None


@converts("SplitToSequence", keeps_half_precision=True)
def split_to_sequence(node: Node, x: Value, split: Value | None = None) -> list[Any]:
    axis, keep = axis_of(node["axis"], x.rank), node["keepdims"]
    size = x.shape[axis]
    if split and split.rank and split.type.is_open and (length := _uniform(split)):
        shape = (*x.shape[:axis], split.size, length, *x.shape[axis + 1 :])
        return [Stacked(top.move_axis(top.reshape(x, shape), axis, 0))]
    if split and split.rank:
        if split.is_constant or is_small(split):
            return split_into(x, axis, node.ints(split, "split"))
        lengths = top.cast(split, I64)
        is_whole = top.equal(top.reduce(lengths, [0]), size)
        fits = is_whole & top.equal(top.reduce(top.Abs(lengths), [0]), size)
        return [Joined(top.checked(x, fits), axis, lengths)]
    chunk = node.integer(split, "split") if split else 1
    require(chunk > 0, "its split is not positive")
    if sizes.is_open(size, chunk):
        if not (split or keep):
            return [Stacked(top.move_axis(x, axis, 0))]
        left = top.iota(ceil_div(size, chunk)) * -chunk + size
        return [Joined(x, axis, top.minimum(left, chunk))]
    whole, rest = divmod(size, chunk)
    unless(whole <= limits.MAX_NODES, f"a sequence of {whole}")
    parts = split_into(x, axis, [chunk] * whole + [rest] * bool(rest))
    return parts if split or keep else [top.pick(part, axis, 0) for part in parts]


@converts("ConcatFromSequence")
def concat_from_sequence(node: Node, items: list[Any]) -> Value:
    require(items, "its sequence is empty")
    rank = items[0].items.rank if isinstance(items[0], Joined) else _stack(items[0]).rank - 1
    axis, parts = axis_of(node["axis"], rank + node["new_axis"]), []
    for item in items:
        if node["new_axis"]:
            parts.append(top.move_axis(_stack(item), 0, axis))
        elif isinstance(item, Value):
            parts.append(item)
        elif isinstance(item, Joined) and item.axis == axis:
            parts.append(item.items)
        else:
            moved = top.move_axis(stack := _stack(item), 0, axis)
            length = math.prod(moved.shape[axis : axis + 2])
            parts.append(top.reshape(moved, top.replaced(stack.shape[1:], axis, length)))
    return top.concat(parts, axis)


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
