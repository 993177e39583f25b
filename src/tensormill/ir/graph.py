"""This module represents a whole model in `top`, and the walks over it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tensormill.ir import top
from tensormill.ir.value import Source, Value
from tensormill.tensors import F32, TensorInfo


def post_order(
    roots: Iterable[Value], skip: Callable[[Value], bool] = lambda _: False
) -> list[Value]:
    """Return what the roots depend on, operands first.

    The walk stops at values that `skip` accepts.
    """
    order: list[Value] = []
    seen: set[Value] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        value, expanded = stack.pop()
        if expanded:
            order.append(value)
        elif value not in seen and not skip(value):
            seen.add(value)
            stack.append((value, True))
            stack += [(operand, False) for operand in reversed(value.operands)]
    return order


def label(result: Value, source: Source) -> int:
    """Give `source` to a newly built result, and mark the new ops behind it as steps towards it.

    Returns how many ops were new.
    """
    step = replace(source, exact=False)
    fresh = post_order([result], skip=lambda value: value.source is not None)
    for value in fresh:
        value.source = source if value is result else step
    return len(fresh)


@dataclass(frozen=True)
class Graph:
    """A graph's ops are whatever its outputs depend on, so it never holds dead code."""

    inputs: Sequence[top.Input]
    outputs: dict[str, Value]

    @cached_property
    def values(self) -> list[Value]:
        return post_order(self.outputs.values())

    @cached_property
    def uses(self) -> Counter[Value]:
        """Count how often each value is read, as an operand or as an output."""
        counts = Counter(self.outputs.values())
        counts.update(operand for value in self.values for operand in value.operands)
        return counts

    @cached_property
    def readers(self) -> dict[Value, list[Value]]:
        readers: dict[Value, list[Value]] = {value: [] for value in (*self.inputs, *self.values)}
        for value in self.values:
            for operand in dict.fromkeys(value.operands):
                readers[operand].append(value)
        return readers

    @property
    def floats(self) -> list[Value]:
        """Return the float32 tensors that depend on the inputs, and hold something."""
        computed = (x for x in self.values if not (x.is_constant or isinstance(x, top.Trim)))
        return [x for x in computed if x.dtype == F32 and x.size]

    @property
    def input_infos(self) -> list[TensorInfo]:
        return [TensorInfo(x.name, x.dtype, x.shape) for x in self.inputs]

    def map(self, change: Callable[[Value, list[Value]], Value]) -> "Graph":
        """Replace each value with `change(value, its operands' replacements)`."""
        new: dict[Value, Value] = {}
        for value in self.values:
            new[value] = change(value, [new[operand] for operand in value.operands])
            if value.source and not new[value].source:
                label(new[value], value.source)
        return Graph(self.inputs, {name: new[value] for name, value in self.outputs.items()})


def rebuilt(value: Value, operands: Sequence[Value]) -> Value:
    """Return the value itself if these are its operands, else a copy on them."""
    return value if tuple(operands) == value.operands else value.with_operands(operands)
