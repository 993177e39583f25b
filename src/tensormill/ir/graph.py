"""This module represents a whole model in `top`, and the walks over it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tensormill.ir import top
from tensormill.ir.sizes import LARGEST, RUNS, Symbol, bounds, is_open, symbols_in, typical
from tensormill.ir.value import Source, Value
from tensormill.tensors import F32, Axis, Ints, TensorInfo


def post_order(
    roots: Iterable[Value],
    skip: Callable[[Value], bool] = lambda _: False,
    measures: Mapping[Symbol, top.Measure] | None = None,
) -> list[Value]:
    """Return what the roots depend on, operands first.

    The walk stops at values that `skip` accepts. With `measures`, it also reaches the ops that
    define the symbols on its way.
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
            if measures:
                stack += [(measures[s], False) for s in value.symbols if s in measures]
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
    # The op that defines each symbol that the data gives. Those that no op mentions do not count.
    measures: Mapping[Symbol, top.Measure] = field(default_factory=dict)

    @cached_property
    def values(self) -> list[Value]:
        return post_order(self.outputs.values(), measures=self.measures)

    @cached_property
    def regions(self) -> dict[Ints, list[Value]]:
        """Return the ops of each loop's body, and of the graph's own level, in order."""
        found: dict[Ints, list[Value]] = {(): []}
        for value in self.values:
            found.setdefault(value.region, []).append(value)
            if isinstance(value, top.While):
                found.setdefault(value.body, [])
        return found

    @cached_property
    def axes(self) -> tuple[Symbol, ...]:
        """Return the symbols of the inputs' open axes."""
        return symbols_in(size for x in self.inputs for size in x.shape)

    @property
    def is_random(self) -> bool:
        return any(RUNS in value.symbols for value in self.values)

    @property
    def is_dynamic(self) -> bool:
        """Tell whether it has loops, random numbers, or sizes that the data decides."""
        return any(isinstance(x, top.While) or {*x.symbols} - {*self.axes} for x in self.values)

    @property
    def is_fixed(self) -> bool:
        """Tell whether it has no open sizes and no loops."""
        return not self.axes and not any(x.symbols for x in self.values)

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
        return [
            TensorInfo(x.name, x.dtype, (*map(typical, x.shape),), axes=axes_of(x.shape))
            for x in self.inputs
        ]

    def map(self, change: Callable[[Value, list[Value]], Value]) -> "Graph":
        """Replace each value with `change(value, its operands' replacements)`."""
        new: dict[Value, Value] = {}
        for value in self.values:
            new[value] = change(value, [new[operand] for operand in value.operands])
            if value.source and not new[value].source:
                label(new[value], value.source)
        measures = {x.symbol: x for x in new.values() if isinstance(x, top.Measure)}
        outputs = {name: new[value] for name, value in self.outputs.items()}
        return Graph(self.inputs, outputs, measures)


def axes_of(shape: Ints) -> tuple[Axis, ...]:
    """Describe each axis to the user: an open one by its expression, and all by their ranges."""
    return tuple(
        Axis(str(size) if is_open(size) else "", range(max(low, 0), min(high, LARGEST) + 1))
        for size in shape
        for low, high in [bounds(size)]
    )


def rebuilt(value: Value, operands: Sequence[Value]) -> Value:
    """Return the value itself if these are its operands, else a copy on them."""
    return value if tuple(operands) == value.operands else value.with_operands(operands)


def unnamed(value: Value, operands: Sequence[Value]) -> Value:
    """Return the op on rearranged operands, with which it no longer gives the source's tensor."""
    moved = value.with_operands(operands)
    moved.source = None
    return moved
