"""This module holds the algebra of Strassen's method, with Hopcroft and Kerr's count of products.

The left factor is 2 x k blocks and the right one k x k. The product then takes (3k² + k) / 2
products of blocks, in place of 2k². With k = 2, those are Strassen's seven.

Each column i of the left factor gets a slope t, and its blocks become p = top + t * bottom and
q = bottom. Two products serve that column, and three more each pair of columns.
"""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tensormill.tensors import Array

# For each k, slopes that round little. With 2, all factors are whole numbers.
# Past 4, the sums of blocks cost more than the products that they save.
_SLOPES = {2: (0, 1), 4: (-1.125, -0.375, 0.375, 1.125)}
PARTS = tuple(_SLOPES)


class Mixes(NamedTuple):
    """These are the matrices that are applied to blocks, each in turn. Blocks go row by row."""

    # From each factor's blocks to those of the products.
    left: tuple[Array, ...]
    right: tuple[Array, ...]
    # From the products to the result's blocks.
    result: tuple[Array, ...]


def products(k: int) -> int:
    return (3 * k * k + k) // 2


@cache
def mixes(k: int) -> Mixes:
    slopes = _SLOPES[k]
    (p, q), weight = np.eye(2 * k).reshape(2, k, -1), np.eye(k * k).reshape(k, k, -1)
    # For each product: its two factors, and the sums that it goes into.
    terms = []
    for i in range(k):
        terms += [(p[i], weight[:, i].sum(0), p[i]), (q[i], weight[i].sum(0), q[i])]
    for i, j in combinations(range(k), 2):
        gap = slopes[j] - slopes[i]
        read, written = p[i] - p[j], (q[j] - q[i]) / gap
        terms += [
            (read, weight[j, i] - weight[i, j], written),
            (read + gap * q[i], weight[i, j], written + p[j]),
            (read + gap * q[j], -weight[j, i], written + p[i]),
        ]
    left, right, result = map(np.array, zip(*terms))
    shear = np.diag(slopes, k)
    return Mixes((np.eye(2 * k) + shear, left), (right,), (result.T, np.eye(2 * k) - shear))
