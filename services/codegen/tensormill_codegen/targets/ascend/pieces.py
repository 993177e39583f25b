"""This module cuts a copy into boxes that strides can describe.

That deals with edges and odd indices.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensormill.tensors import Array, Ints

# In place of an offset, for a position that is outside its array.
OUTSIDE = -1


class Side(NamedTuple):
    offset: int
    strides: Ints


class Piece(NamedTuple):
    shape: Ints
    target: Side
    # None where it is outside, and so zero.
    source: Side | None


def pieces(target: Array, source: Array) -> Iterator[Piece]:
    """Split a copy into strided boxes, given each position's two offsets."""
    pending = [(target, source)]
    while pending:
        to, origin = pending.pop()
        if (to == OUTSIDE).all():
            continue
        sides, is_outside = (_strided(to), _strided(origin)), (origin == OUTSIDE).all()
        if sides[0] and (sides[1] or is_outside):
            yield Piece(to.shape, sides[0], sides[1])
        else:
            axis, place = _cut(to, origin)
            pending += reversed(
                list(zip(np.split(to, [place], axis), np.split(origin, [place], axis)))
            )


def offsets_of(shape: Ints, strides: Ints) -> Array:
    return np.tensordot(np.array(strides, int), np.indices(shape), 1)


def _line(x: Array, axis: int) -> Array:
    return x[*(slice(None) if n == axis else 0 for n in range(x.ndim))]


def _strided(x: Array) -> Side | None:
    first = int(x.flat[0])
    strides = tuple(
        int(_line(x, axis)[1]) - first if n > 1 else 0 for axis, n in enumerate(x.shape)
    )
    is_regular = (x != OUTSIDE).all() and (x == first + offsets_of(x.shape, strides)).all()
    return Side(first, strides) if is_regular else None


def _cut(*sides: Array) -> tuple[int, int]:
    """Return where the first line along an axis first changes its stride, or else a midpoint."""
    shape = sides[0].shape
    for x, axis in ((x, axis) for x in sides for axis in range(len(shape))):
        line = _line(x, axis)
        for changes in np.diff(line == OUTSIDE), np.diff(line) != np.diff(line[:2]):
            if changes.any():
                return axis, int(changes.argmax()) + 1
    axis = next(axis for axis, size in enumerate(shape) if size > 1)
    return axis, shape[axis] // 2
