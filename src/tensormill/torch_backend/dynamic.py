"""This module reads which sizes `torch.compile` has made dynamic in a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tensormill.inputs.shapes import Ranges
from tensormill.tensors import LONGEST_AXIS


@dataclass(frozen=True)
class DynamicAxes:
    # By argument and axis: the sizes that it can have.
    spans: dict[tuple[int, int], range]
    # By argument: the argument and the axis that it is the size of.
    sizes: dict[int, tuple[int, int]]

    @classmethod
    def of(cls, graph: torch.fx.GraphModule, weights: Sequence[int]) -> "DynamicAxes | None":
        nodes = (node for node in graph.graph.nodes if node.op == "placeholder")
        examples = [node.meta.get("example_value") for node in nodes]
        spans, places = {}, dict[object, tuple[int, int]]()
        for index, x in enumerate(examples):
            is_input = isinstance(x, torch.Tensor) and index not in weights
            for axis, size in enumerate(x.shape if is_input else ()):
                if isinstance(size, torch.SymInt) and not size.node.expr.is_number:
                    limits = size.node.shape_env.bound_sympy(size.node.expr)
                    ends = max(limits.lower, 0), min(limits.upper, LONGEST_AXIS)
                    spans[index, axis] = range(int(ends[0]), int(ends[1]) + 1)
                    places.setdefault(size.node.expr, (index, axis))
        numbers = ((i, x.node.expr) for i, x in enumerate(examples) if isinstance(x, torch.SymInt))
        sizes = {index: places[expression] for index, expression in numbers if expression in places}
        return cls(spans, sizes) if spans else None

    def key(self, arguments: Sequence[Any]) -> tuple[object, ...]:
        """Return what a bundle has built in about a call, or nothing if it cannot serve it."""
        tensors = {i: x for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
        is_within = all(tensors[i].shape[axis] in span for (i, axis), span in self.spans.items())
        if not is_within:
            return ()
        return "open", *(
            (
                x.dtype,
                x.is_contiguous(),
                *(n for axis, n in enumerate(x.shape) if (i, axis) not in self.spans),
            )
            if i in tensors
            else x
            for i, x in enumerate(arguments)
            if i not in self.sizes
        )

    def ranges(self, arguments: Sequence[Any], inputs: Sequence[int]) -> dict[str, Ranges]:
        """Return the inputs' shapes, as `tensormill.compile` takes them."""
        return {
            f"input_{number}": tuple(
                self.spans.get((index, axis), range(size, size + 1))
                for axis, size in enumerate(arguments[index].shape)
            )
            for number, index in enumerate(inputs)
        }
