"""This module converts matrix products."""

import math
import re
from collections import Counter

from tensormill.ir import top
from tensormill.ir.value import Value, broadcast_shapes, require
from tensormill_frontend.formulas import swap_last
from tensormill_frontend.node import Node, converts
from tensormill_frontend.refusing import unless

_LARGEST_DETERMINANT = 256


def matmul(a: Value, b: Value) -> Value:
    """Multiply as `numpy.matmul` does: a vector counts as a matrix, and loses that axis again."""
    require(a.rank and b.rank, "it cannot multiply scalars")
    product = top.Matmul(top.with_rank(a, 2), top.reshape(b, (b.size, 1)) if b.rank == 1 else b)
    *batch, rows, columns = product.shape
    return top.reshape(product, batch + [rows] * (a.rank > 1) + [columns] * (b.rank > 1))


converts("MatMul")(lambda node, a, b: matmul(a, b))


@converts("Gemm")
def gemm(node: Node, a: Value, b: Value, c: Value | None = None) -> Value:
    result = matmul(swap_last(a) if node["transA"] else a, swap_last(b) if node["transB"] else b)
    alpha, beta = node["alpha"], node["beta"]
    whole = a.dtype.kind == "f" or (alpha % 1 == 0 and beta % 1 == 0)
    unless(whole, "a fractional alpha or beta on integers")
    if alpha != 1:
        result = result * alpha
    if c is None or beta == 0:
        return result
    result = top.expect(result, broadcast_shapes(c.shape, result.shape))
    require(broadcast_shapes(c.shape, result.shape) == result.shape, "its C does not fit")
    return result + (c if beta == 1 else c * beta)


# A tensor with a label for each axis. The axes under an ellipsis are labelled with digits.
Labelled = tuple[Value, list[str]]


@converts("Einsum")
def einsum(node: Node, *operands: Value) -> Value:
    equation = node["equation"].replace(" ", "")
    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    require(re.fullmatch(f"{term}(,{term})*(->{term})?", equation), f"{equation!r} is not valid")
    left, arrow, right = equation.partition("->")
    terms = [_labelled(x, text) for x, text in zip(operands, left.split(","), strict=True)]
    hidden = max(sum(label.isdigit() for label in labels) for _, labels in terms)
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    wanted = _labels(right, hidden)

    result = terms.pop(0)
    while terms:
        other = terms.pop(0)
        result = _contract(result, other, wanted + [n for _, labels in terms for n in labels])
    x, labels = _sum_others(result, wanted)
    return top.transpose(x, map(labels.index, wanted))


def _labels(text: str, hidden: int) -> list[str]:
    head, dots, tail = text.partition("...")
    return [*head, *(map(str, reversed(range(hidden))) if dots else ()), *tail]


def _labelled(x: Value, text: str) -> Labelled:
    """Label the axes, and take the diagonal where a label repeats."""
    labels = _labels(text, x.rank - len(text.replace("...", "")))
    require(len(labels) == x.rank, f"{text!r} does not fit rank {x.rank}")
    while repeated := [label for label in labels if labels.count(label) > 1]:
        for _ in range(2):
            x = top.move_axis(x, labels.index(repeated[0]), -1)
            labels.remove(repeated[0])
        size = x.shape[-1]
        x = top.narrow(top.reshape(x, (*x.shape[:-2], size * size)), -1, 0, size, size + 1)
        labels.append(repeated[0])
    return x, labels


def _sum_others(term: Labelled, kept: list[str]) -> Labelled:
    x, labels = term
    total = top.reduce(x, (axis for axis, label in enumerate(labels) if label not in kept))
    shape = [size for size, label in zip(x.shape, labels) if label in kept]
    return top.reshape(total, shape), [label for label in labels if label in kept]


def _contract(first: Labelled, second: Labelled, kept: list[str]) -> Labelled:
    a, left = _sum_others(first, kept + second[1])
    b, right = _sum_others(second, kept + left)
    shared = [label for label in left if label in right]
    batch, summed = [n for n in shared if n in kept], [n for n in shared if n not in kept]
    rows, columns = [n for n in left if n not in right], [n for n in right if n not in left]
    sizes = dict(zip(left, a.shape))
    for label, size in zip(right, b.shape):
        (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (size,))

    def matrices(x: Value, labels: list[str], down: list[str], across: list[str]) -> Value:
        x = top.broadcast(x, map(sizes.__getitem__, labels))
        x = top.transpose(x, map(labels.index, batch + down + across))
        groups = [[label] for label in batch] + [down, across]
        return top.reshape(x, (math.prod(sizes[label] for label in group) for group in groups))

    product = top.Matmul(matrices(a, left, rows, summed), matrices(b, right, summed, columns))
    labels = batch + rows + columns
    return top.reshape(product, map(sizes.__getitem__, labels)), labels


@converts("Det")
def determinant(node: Node, x: Value) -> Value:
    """Compute a determinant by Gaussian elimination, pivoting on each column's largest element."""
    require(x.rank >= 2 and int(x.shape[-1]) == int(x.shape[-2]), "its matrices are not square")
    unless(x.shape[-1] <= _LARGEST_DETERMINANT, f"a size over {_LARGEST_DETERMINANT}")
    result, rows = top.full((*x.shape[:-2], 1, 1), 1, x.dtype), x.rank - 2
    while size := x.shape[-1]:
        best = top.TopK(swap_last(top.Abs(top.narrow(x, -1, 0, 1))), 1, True)
        is_pivot = top.Equal(top.iota(size, 0, 2), best)
        pivot_row = top.reduce(top.where(is_pivot, x, 0), [rows])
        pivot = top.narrow(pivot_row, -1, 0, 1)
        result = result * top.where(best > 0, -pivot, pivot)
        others = top.narrow(top.where(is_pivot, top.narrow(x, rows, 0, 1), x), rows, 1, size - 1)
        factors = top.narrow(others, -1, 0, 1) / top.where(top.equal(pivot, 0), x.lift(1), pivot)
        x = top.narrow(others - factors * pivot_row, -1, 1, size - 1)
    return top.reshape(result, result.shape[:-2])
