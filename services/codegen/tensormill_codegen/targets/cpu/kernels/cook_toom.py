"""This module holds the algebra of Winograd's F(m x m, 3 x 3).

It trades multiplications for additions.

An input tile becomes (m + 2)² planes, each plane is one matrix product over the channels, and
the planes become an output tile.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from tensormill.tensors import Array, DType
from tensormill_codegen.kernel.values import Vector

KERNEL = 3
# Where the polynomials are evaluated, beside infinity. For m = 4, points near 1 lose several
# times less precision than the usual 1 and 2.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
TILE_SIZES = tuple(_POINTS)
# On integers the method is exact: the weights' divisors move to the output's transform, times
# this number to keep that whole. The sums wrap, and the square of it is divided out at the end.
_MULTIPLE = {2: 2, 4: 24}
_INTEGER_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}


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


@cache
def matrices(m: int, dtype: DType) -> tuple[Array, Array, Array]:
    """Return the transforms of the input, the weights and the output, by Cook and Toom's method."""
    points = np.array((_POINTS if dtype.kind == "f" else _INTEGER_POINTS)[m], float)
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = [np.append(polynomial.polyfromroots(roots), 0) for roots in others]
    scales = np.append([np.prod(point - roots) for point, roots in zip(points, others)], 1)

    def evaluations(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    first = np.array([*inputs, polynomial.polyfromroots(points)])
    if dtype.kind == "f":
        return first, evaluations(KERNEL) / scales[:, None], evaluations(m).T
    return first, evaluations(KERNEL), evaluations(m).T * (_MULTIPLE[m] / scales)


def combination(terms: Iterable[tuple[float, Vector]]) -> Vector:
    (factor, total), *rest = sorted((t for t in terms if t[0]), key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, x in rest:
        total = total + x if factor == 1 else total - x if factor == -1 else x.fma(factor, total)
    return total


# The points come in pairs of opposite sign. These two write `row @ xs` so that the work of a
# pair is the same ops twice, which are then merged.


def _to_point(row: Sequence[float], xs: Sequence[Vector]) -> Vector:
    """Apply a row of a transform to the points.

    A pair of rows shares the sum over the even columns, and that over the odd ones.
    """
    halves = [[(c, x) for c, x in list(zip(row, xs))[parity::2] if c] for parity in (0, 1)]
    if xs[0].dtype.kind != "f" and any(c % half[-1][0] for half in halves for c, _ in half):
        return combination(zip(row, xs))
    return combination(
        (half[-1][0], combination((c / half[-1][0], x) for c, x in half)) for half in halves if half
    )


def _from_points(row: Sequence[float], xs: Sequence[Vector]) -> Vector:
    """Apply a row of a transform from the points.

    Every row takes either the sum or the difference of a pair of columns.
    """
    pairs = [
        (row[i], xs[i] + xs[i + 1] if row[i] == row[i + 1] else xs[i] - xs[i + 1])
        for i in range(1, len(xs) - 1, 2)
    ]
    return combination([(row[0], xs[0]), (row[-1], xs[-1]), *pairs])


def transform(matrix: Array, load: Callable[[int, int], Vector]) -> Iterator[list[Vector]]:
    """Yield the rows of `matrix @ tile @ matrix.T`. Each is computed when it is asked for."""
    rows, side = matrix.tolist(), matrix.shape[1]
    dot = _from_points if len(rows) < side else _to_point
    columns = []
    for j in range(side):
        column = [load(i, j) for i in range(side)]
        columns.append([dot(row, column) for row in rows])
    for line in zip(*columns):
        yield [dot(row, line) for row in rows]
