"""This module holds what classifiers and regressors share: their rows, labels and scores."""

import math
from collections.abc import Callable

from tensormill.errors import UnsupportedError
from tensormill.ir import top
from tensormill.ir.value import Value, require
from tensormill.tensors import F32, I64, DType
from tensormill_frontend import node as registry
from tensormill_frontend.node import Convert, Node
from tensormill_frontend.refusing import unless
from tensormill_frontend.structure import CLASSICAL


def converts(*ops: str) -> Callable[[Convert], Convert]:
    return registry.converts(*(f"{CLASSICAL}.{op}" for op in ops))


def rows_of(x: Value, dtype: DType = F32) -> Value:
    require(x.rank in (1, 2), f"its input has rank {x.rank}, and not 1 or 2")
    return top.cast(top.with_rank(x, 2), dtype)


def class_labels(node: Node, name: str) -> tuple[int, ...]:
    if node["classlabels_strings"]:
        raise UnsupportedError(
            "its classes are strings, which no tensor here holds. Fit the model on whole numbers,"
            " as scikit-learn's LabelEncoder gives"
        )
    require(labels := node[name], "it has no classes")
    return tuple(labels)


def label_of(labels: tuple[int, ...], scores: Value) -> Value:
    """Return the label of each row's first highest score."""
    best = top.reshape(top.TopK(scores, 1, True), scores.shape[:1])
    return (
        best
        if labels == tuple(range(scores.shape[1]))
        else top.Gather(top.constant(labels, I64), best, 0)
    )


def transform_of(node: Node) -> str:
    return node.choice("post_transform", "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")


def transformed(scores: Value, transform: str) -> Value:
    if transform == "SOFTMAX_ZERO":  # which leaves out the classes that have no score
        return top.Softmax(top.where(top.Abs(scores) > 1e-7, scores, -math.inf))
    if transform == "NONE":
        return scores
    return top.Sigmoid(scores) if transform == "LOGISTIC" else top.Softmax(scores)


def two_classes(score: Value, transform: str, is_probability: bool) -> tuple[Value, Value]:
    """Return both classes' scores from the second one's: as they are, and transformed."""
    unless(transform in ("NONE", "LOGISTIC"), f"{transform} of a single score")
    both = top.concat([1 - score if is_probability and transform == "NONE" else -score, score], 1)
    return both, transformed(both, transform)
