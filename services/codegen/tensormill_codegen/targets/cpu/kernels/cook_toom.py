"""This module holds the algebra of Winograd's method, which trades multiplications for additions.

An input tile becomes planes, each plane is one matrix product over the channels, and the planes
become an output tile. With a stride, every so many taps make a window of their own, without one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from tensormill.tensors import Array, DType
from tensormill_codegen.kernel.values import Vector, combination

# By the number of points, counting infinity: the finite ones. Those in pairs near 1 lose several
# times less precision than the usual 1 and 2.
_POINTS = {
    3: (0, -1),
    4: (0, 1, -1),
    5: (0.375, -0.375, 1.25, -1.25),
    6: (0, 0.625, -0.625, 1.5, -1.5),
}
# On a larger tile, the transforms cost more than the products that they save.
_LARGEST_SIDE = 9
_TILE_SIZES = 2, 4
# On integers the method is exact: the weights' divisors move to the output's transform, times
# this number to keep that whole. The sums wrap, and the square of it is divided out at the end.
_MULTIPLE = {2: 2, 4: 24}
_INTEGER_POINTS = {4: (0, 1, -1), 6: (0, 1, -1, 2, -2)}


class Matrices(NamedTuple):
    """These transform one axis."""

    input: Array
    weights: Array
    output: Array


@dataclass(frozen=True)
class Scheme:
    """This is F(m x m, window x window) at a stride. Integers take only 3 x 3 at a stride of 1."""

    m: int
    window: int
    stride: int

    @classmethod
    def every(cls, window: int, stride: int) -> list["Scheme"]:
        """Return those that there are points for, and that save a quarter of the products."""
        found = (cls(m, window, stride) for m in _TILE_SIZES if stride < window)
        saving = (x for x in found if x.planes <= 0.75 * (x.m * window) ** 2)
        return [x for x in saving if x.side <= _LARGEST_SIDE and max(x._points) in _POINTS]

    @property
    def is_plain(self) -> bool:
        return (self.window, self.stride) == (3, 1)

    @property
    def step(self) -> int:
        """Return the distance between the input's tiles."""
        return self.m * self.stride

    @property
    def overlap(self) -> int:
        return self.window - self.stride

    @property
    def side(self) -> int:
        """Return the side of an input tile, which is also the number of points on an axis."""
        return self.step + self.overlap

    @property
    def _points(self) -> list[int]:
        return [self.m + len(range(n, self.window, self.stride)) - 1 for n in range(self.stride)]

    @property
    def planes(self) -> int:
        return self.side**2

    @cache  # noqa: B019 (there are few)
    def matrices(self, dtype: DType) -> Matrices:
        widths = self.side, self.window, self.m
        inputs, weights, outputs = (np.zeros((self.side, width)) for width in widths)
        for phase, count in enumerate(self._points):
            first, taps = sum(self._points[:phase]), slice(phase, None, self.stride)
            own, rows = _cook_toom(self.m, count, dtype), slice(first, first + count)
            inputs[rows, taps], weights[rows, taps], outputs[rows] = *own[:2], own.output.T
        return Matrices(inputs, weights, outputs.T)


def _cook_toom(m: int, count: int, dtype: DType) -> Matrices:
    """Return the transforms for m results of so many inputs."""
    if count == m:
        return Matrices(np.eye(m), np.ones((m, 1)), np.eye(m))
    points = np.array((_POINTS if dtype.kind == "f" else _INTEGER_POINTS)[count], float)
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = [np.append(polynomial.polyfromroots(roots), 0) for roots in others]
    scales = np.append([np.prod(point - roots) for point, roots in zip(points, others)], 1)

    def evaluations(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    first, weights = (
        np.array([*inputs, polynomial.polyfromroots(points)]),
        evaluations(count - m + 1),
    )
    if dtype.kind == "f":
        return Matrices(first, weights / scales[:, None], evaluations(m).T)
    return Matrices(first, weights, evaluations(m).T * (_MULTIPLE[m] / scales))


def _lost_bits(m: int) -> int:
    return 2 * ((_MULTIPLE[m] & -_MULTIPLE[m]).bit_length() - 1)


def largest_exact_sum(m: int) -> int:
    return (1 << 31 - _lost_bits(m)) - 1


def divided_out(total: Vector, m: int) -> Vector:
    """Divide out the transforms' scale.

    Its odd factor has an inverse among the wrapping integers.
    """
    odd = _MULTIPLE[m] ** 2 >> _lost_bits(m)
    return (total * pow(odd, -1, 1 << 32)) >> _lost_bits(m)


# Most points come in pairs of opposite sign. These two write `row @ xs` so that the work of a
# pair is the same ops twice, which are then merged.


def _to_point(row: Sequence[float], xs: Sequence[Vector], stride: int) -> Vector:
    """Apply a row of a transform to the points.

    A pair of rows shares the sum over the even columns of its window, and that over the odd ones.
    """
    terms = [(n // stride % 2, c, x) for n, (c, x) in enumerate(zip(row, xs)) if c]
    halves = [[(c, x) for own, c, x in terms if own == parity] for parity in (0, 1)]
    if xs[0].dtype.kind != "f" and any(c % half[-1][0] for half in halves for c, _ in half):
        return combination(zip(row, xs))
    return combination(
        (half[-1][0], combination((c / half[-1][0], x) for c, x in half)) for half in halves if half
    )


def _from_points(row: Sequence[float], xs: Sequence[Vector], pairs: Sequence[int]) -> Vector:
    """Apply a row of a transform from the points.

    Every row takes either the sum or the difference of a pair of columns.
    """
    alone = [term for n, term in enumerate(zip(row, xs)) if not {n, n - 1} & {*pairs}]
    merged = [
        (row[n], xs[n] + xs[n + 1] if row[n] == row[n + 1] else xs[n] - xs[n + 1]) for n in pairs
    ]
    return combination([*alone, *merged])


def transform(
    matrix: Array, load: Callable[[int, int], Vector], stride: int = 1
) -> Iterator[list[Vector]]:
    """Yield the rows of `matrix @ tile @ matrix.T`. Each is computed when it is asked for."""
    rows, side = matrix.tolist(), matrix.shape[1]
    signs = (-1) ** np.arange(len(rows))
    pairs = [n for n in range(side - 1) if (matrix[:, n] * signs == matrix[:, n + 1]).all()]

    def dot(row: Sequence[float], xs: Sequence[Vector]) -> Vector:
        return _from_points(row, xs, pairs) if len(rows) < side else _to_point(row, xs, stride)

    columns = []
    for j in range(side):
        column = [load(i, j) for i in range(side)]
        columns.append([dot(row, column) for row in rows])
    for line in zip(*columns):
        yield [dot(row, line) for row in rows]
