"""This module reads the shapes that a user gives, in which an axis may have a range of sizes."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensormill.errors import InputError
from tensormill.tensors import LONGEST_AXIS, Ints
from tensormill.v1.stages_pb2 import Shape

Ranges = tuple[range, ...]
# For each input a shape, or one for each signature.
Shapes = Mapping[str, Sequence[int | range] | Sequence[Sequence[int | range]]]
# The entry of an ONNX model's metadata that lists its size conditions, in JSON.
CONDITIONS_KEY = "tensormill.size_conditions"


class SizeCondition(NamedTuple):
    """This is what an exported model assumes of its sizes, and its graph does not say."""

    # In Python's syntax, such as `n % 4 == 0`.
    holds: str
    # For each name in it, an input and one of its axes.
    axes: Mapping[str, tuple[str, int]]


def ranges_of(shape: Shape) -> Ranges:
    return tuple(range(low, high + 1) for low, high in zip(shape.dims, shape.most or shape.dims))


def message_of(shape: Ranges) -> Shape:
    most = [span[-1] for span in shape] if any(len(span) > 1 for span in shape) else []
    return Shape(dims=[span[0] for span in shape], most=most)


def is_within(sizes: Ints, shape: Shape) -> bool:
    spans = ranges_of(shape)
    return len(sizes) == len(spans) and all(map(range.__contains__, spans, sizes))


def check_shape(name: str, shape: Shape) -> None:
    is_paired = not shape.most or len(shape.most) == len(shape.dims)
    if not is_paired or any(
        not 0 <= x <= y <= LONGEST_AXIS for x, y in zip(shape.dims, shape.most)
    ):
        raise InputError(
            f"the ranges of {name!r} cannot be right",
            f"give each axis a least and a greatest size, in that order, from 0 to {LONGEST_AXIS}",
        )


def _span(given: Any) -> range:
    span = given if isinstance(given, range) else range(n := operator.index(given), n + 1)
    if span.step != 1 or not 0 <= span.start < span.stop <= 2**63:
        raise ValueError
    return span


def shape_lists(shapes: Shapes) -> dict[str, list[Ranges]]:
    """Return each input's shapes. Inputs that have several all have equally many."""
    if not isinstance(shapes, Mapping):
        raise InputError("shapes must map input names to shapes", "write {'input': (1, 128)}")
    found = {}
    for name, given in shapes.items():
        try:
            items: list[Any] = list(given)
            is_list = items and (
                isinstance(items[0], list | tuple)
                or (not isinstance(items[0], range) and np.ndim(items[0]))
            )
            found[name] = [tuple(map(_span, shape)) for shape in (items if is_list else [items])]
        except (TypeError, ValueError):
            raise InputError(
                f"the shape of {name!r} is {given!r}",
                "give a size of 0 or more for each axis, or a range of them in steps of 1, such as"
                " (1, range(1, 513)), or give a list of shapes",
            ) from None
    if len(counts := {len(listed) for listed in found.values()} - {1}) > 1:
        raise InputError(
            f"the inputs are given {' and '.join(map(str, sorted(counts)))} shapes",
            "give each input one shape, or as many as the others: they go together in order",
        )
    return found
