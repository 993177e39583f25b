"""This module converts linear models and support vector machines."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tensormill.ir import top
from tensormill.ir.looping import Body, Iteration
from tensormill.ir.value import Value, require
from tensormill.tensors import BOOL, F32, F64, I64, Array
from tensormill_frontend import formulas
from tensormill_frontend.classical.scores import (
    class_labels,
    converts,
    label_of,
    rows_of,
    transform_of,
    transformed,
    two_classes,
)
from tensormill_frontend.node import Node
from tensormill_frontend.refusing import unless

# Beyond this, `gamma` times a squared length, float32 would lose a distance in its expansion.
_LARGEST_EXPONENT = 100
# libsvm's settings for turning the probabilities of pairs into those of classes.
_MOST_SWEEPS, _ACCURACY, _LEAST_PROBABILITY = 100, 0.005, 1e-7
_MOST_COUPLED = 100


def _affine(x: Value, coefficients: Array, offsets: float | Sequence[float] | None) -> Value:
    return top.Matmul(x, top.constant(coefficients.T, x.dtype)) + top.constant(
        offsets or 0, x.dtype
    )


@converts("LinearRegressor")
def linear_regressor(node: Node, x: Value) -> Value:
    weights = np.reshape(node["coefficients"], (node["targets"], -1))
    return transformed(_affine(rows_of(x), weights, node["intercepts"]), transform_of(node))


@converts("LinearClassifier")
def linear_classifier(node: Node, x: Value) -> tuple[Value, Value]:
    node.ignore("multi_class")  # it says how the model was fitted
    labels, rows = class_labels(node, "classlabels_ints"), rows_of(x)
    weights = np.reshape(node["coefficients"], (len(node["intercepts"] or labels), -1))
    scores = _affine(rows, weights, node["intercepts"])
    if (len(weights), len(labels)) == (1, 2):
        either = top.concat([-scores, scores], 1)
        return label_of(labels, either), two_classes(scores, transform_of(node), True)[1]
    require(len(weights) == len(labels), "its coefficients do not fit its classes")
    return label_of(labels, scores), transformed(scores, transform_of(node))


def _kernel(node: Node, x: Value, count: int) -> Value:
    """Return the kernel of each row with each support vector."""
    vectors = np.reshape(node["support_vectors"], (count, -1))
    kind = node.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    gamma, offset, degree = node["kernel_params"] or (0, 0, 0)
    if kind == "RBF":
        centre = vectors.mean(0).astype(F32)
        lengths = np.square(vectors - centre).sum(1)
        wide = top.cast(x, F64 if gamma * lengths.max() > _LARGEST_EXPONENT else F32)
        moved = wide - top.constant(centre, wide.dtype)
        squares = _affine(moved, -2 * (vectors - centre), [*lengths]) + top.reduce(
            moved * moved, [1]
        )
        return top.Exp(top.cast(top.maximum(squares, 0), F32) * -gamma)
    products = top.Matmul(x, top.constant(vectors.T, F32))
    if kind == "LINEAR":
        return products
    inner = products * gamma + offset
    return top.Tanh(inner) if kind == "SIGMOID" else top.Pow(inner, inner.lift(degree))


@converts("SVMRegressor")
def svm_regressor(node: Node, x: Value) -> Value:
    node.ignore("kernel_type", "kernel_params")  # which mean nothing without support vectors
    features = _kernel(node, rows_of(x), node["n_supports"]) if node["n_supports"] else rows_of(x)
    score = _affine(features, np.reshape(node["coefficients"], (1, -1)), node["rho"][0])
    return top.where(score > 0, score.lift(1), -1) if node["one_class"] else score


@converts("SVMClassifier")
def svm_classifier(node: Node, x: Value) -> tuple[Value, Value]:
    """Score each pair of classes. The label is the class that wins the most pairs."""
    labels, counts = class_labels(node, "classlabels_ints"), node["vectors_per_class"] or ()
    unless(len(counts) == len(labels) > 1, "a classifier without support vectors for each class")
    unless(len(labels) <= _MOST_COUPLED, f"a classifier of over {_MOST_COUPLED} classes")
    owners, pairs = np.repeat(range(len(labels)), counts), [*combinations(range(len(labels)), 2)]
    given = np.reshape(node["coefficients"], (len(labels) - 1, len(owners)))
    weights = np.array([given[j - 1] * (owners == i) + given[i] * (owners == j) for i, j in pairs])
    scores = _affine(_kernel(node, rows_of(x), len(owners)), weights, node["rho"])
    first, second = (np.eye(len(labels))[list(side)] for side in zip(*pairs))
    wins = top.reshape(top.cast(scores > 0, F32), (*scores.shape, 1))
    votes = top.reduce(wins * top.constant(first - second, F32), [1]) + top.constant(
        second.sum(0), F32
    )
    label, transform = label_of(labels, top.pick(votes, 1, 0)), transform_of(node)
    if node["prob_a"]:
        slopes, shifts = (top.constant(node[name], F32) for name in ("prob_a", "prob_b"))
        chances: Value = top.Sigmoid(-(scores * slopes + shifts))
        chances = top.clip(chances, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return label, transformed(_coupled(node, chances, pairs, len(labels)), transform)
    node.ignore("prob_b")
    if len(labels) == 2:
        return label, two_classes(scores, transform, False)[1]
    return label, transformed(scores, transform)


def _coupled(node: Node, chances: Value, pairs: list[tuple[int, int]], classes: int) -> Value:
    """Return the classes' probabilities from each pair's, by the method of Wu, Lin and Weng.

    It stops early, as libsvm does, so the sweeps must be the same as there.
    """
    places = np.full((classes, classes), 2 * len(pairs))
    for number, (i, j) in enumerate(pairs):
        places[i, j], places[j, i] = number, len(pairs) + number
    every = top.pad_axis(top.concat([chances, 1 - chances], 1), 1, 0, 1)
    beats, loses = (top.Gather(every, top.constant(x, I64), 1) for x in (places, places.T))
    is_diagonal = top.constant(np.eye(classes), BOOL)
    matrix = top.where(is_diagonal, top.reduce(loses * loses, [2]), -(beats * loses))

    def gaps(shares: Value) -> Value:
        """Return how far each class is from the optimum's condition, as a row like `shares`."""
        sums = top.reshape(top.reduce(matrix * shares, [2]), shares.shape)
        return top.reduce(shares * sums, [2]) - sums

    def is_unsettled(shares: Value) -> Value:
        return top.reduce(top.Abs(gaps(shares)), [2], "max") >= _ACCURACY / classes

    def any_of(flags: Value) -> Value:
        return top.reshape(formulas.reduce_any_type(flags, [0], "max"), ())

    def sweep(body: Body, states: list[Value]) -> Iteration:
        shares = states[0]
        for n in range(classes):
            step = top.narrow(gaps(shares), 2, n, 1) / top.narrow(
                top.narrow(matrix, 1, n, 1), 2, n, 1
            )
            shares = (shares + step * top.constant(np.eye(classes)[n], F32)) / (1 + step)
        shares = top.where(is_unsettled(states[0]), shares, states[0])
        return Iteration([shares], going=any_of(is_unsettled(shares)))

    even = top.full((chances.shape[0], 1, classes), 1 / classes, F32)
    (found,), _ = node.loops.loop(node.region, _MOST_SWEEPS, [even], sweep)
    return top.pick(found, 1, 0)
