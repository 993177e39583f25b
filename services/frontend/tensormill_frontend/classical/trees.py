"""This module converts the three operators for ensembles of decision trees."""

from dataclasses import replace

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import Value, require
from tensormill.tensors import F32, F64, I64, Array
from tensormill_frontend.classical import forests
from tensormill_frontend.classical.forests import Branches, tree_sum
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

# In `TreeEnsemble`, by their numbers.
_MEMBER, _AVERAGE, _SUM = 6, 0, 1
_TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"


def _integers(node: Node, *names: str) -> list[Array]:
    columns = [np.array(node[name] or (), I64) for name in names]
    require(len({*map(len, columns)}) == 1, f"{' and '.join(names)} differ in length")
    return columns


def _floats(node: Node, name: str) -> Array:
    """Return numbers that are a list of float32, or a tensor."""
    tensor, listed = node[f"{name}_as_tensor"], node[name]
    return node.array(tensor, name).ravel() if tensor else np.array(listed or (), F32)


def _takes_nan(node: Node, count: int) -> Array:
    given = np.array(node["nodes_missing_value_tracks_true"] or (), bool)
    return np.pad(given, (0, count - len(given)))


def _votes(node: Node, x: Value, prefix: str, columns: Array, targets: int) -> tuple[Value, int]:
    """Return the summed votes of the older operators, which list leaves among the nodes."""
    node.ignore("nodes_hitrates", "nodes_hitrates_as_tensor")
    names = "treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"
    trees, ids, features, yes, no = _integers(node, *(f"nodes_{name}" for name in names))
    modes, thresholds = node["nodes_modes"] or (), _floats(node, "nodes_values")
    require(len(trees) == len(modes) == len(thresholds) > 0, "its nodes' lists differ in length")
    numbered = {name: number for number, name in enumerate(forests.TESTS)} | {"LEAF": -1}
    require({*modes} <= numbered.keys(), "a node's mode is not valid")
    tests = np.array([numbered[mode] for mode in modes])
    is_branch = tests >= 0
    numbers = np.where(
        is_branch, np.cumsum(is_branch, dtype=I64) - 1, -np.cumsum(tests < 0, dtype=I64)
    )
    order = np.argsort(keys := trees << 32 | ids)

    def found(tree: Array, id: Array) -> Array:
        at = order[np.searchsorted(keys, tree << 32 | id, sorter=order).clip(max=len(keys) - 1)]
        require(((trees[at] == tree) & (ids[at] == id)).all(), "a tree has a missing node")
        return np.asarray(numbers[at])

    every = Branches(features, tests, thresholds, _takes_nan(node, len(trees)), yes, no)
    branches, own = every.chosen(is_branch), trees[is_branch]
    branches = replace(branches, yes=found(own, branches.yes), no=found(own, branches.no))
    roots = numbers[np.sort(np.unique(trees, return_index=True)[1])]
    voters = found(*_integers(node, f"{prefix}_treeids", f"{prefix}_nodeids"))
    weights = _floats(node, f"{prefix}_weights")
    require(len(voters) == len(columns) == len(weights), "its votes' lists differ in length")
    wide = F64 if F64 in (x.dtype, thresholds.dtype) else F32
    votes = ~voters[voters < 0], columns[voters < 0], weights[voters < 0].astype(wide)
    return tree_sum(rows_of(x, wide), branches, roots, votes, targets), len(roots)


@converts("TreeEnsembleRegressor")
def regressor(node: Node, x: Value) -> Value:
    total, trees = _votes(
        node, x, "target", _integers(node, "target_ids")[0], node["n_targets"] or 1
    )
    if node.choice("aggregate_function", "SUM", "AVERAGE") == "AVERAGE":
        total = total / trees
    if len(base := _floats(node, "base_values")):
        total = total + top.constant(base, total.dtype)
    return transformed(top.cast(total, F32), transform_of(node))


@converts("TreeEnsembleClassifier")
def classifier(node: Node, x: Value) -> tuple[Value, Value]:
    labels, (classes,) = class_labels(node, "classlabels_int64s"), _integers(node, "class_ids")
    # With two classes, the trees may vote for the second alone, under either number.
    is_single = len(labels) == 2 and len({*classes}) == 1
    total, _ = _votes(node, x, "class", classes * (not is_single), 1 if is_single else len(labels))
    if len(base := _floats(node, "base_values")):
        total = total + top.constant(
            base[classes[:1] % len(base)] if is_single else base, total.dtype
        )
    scores, transform = top.cast(total, F32), transform_of(node)
    if not is_single:
        return label_of(labels, total), transformed(scores, transform)
    both, shown = two_classes(scores, transform, _floats(node, "class_weights").min() >= 0)
    return label_of(labels, both), shown


@converts("TreeEnsemble")
def ensemble(node: Node, x: Value) -> Value:
    node.ignore("nodes_hitrates")
    names = "featureids", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"
    features, yes, yes_ends, no, no_ends = _integers(node, *(f"nodes_{name}" for name in names))
    tests, thresholds, weights = (
        node.array(node[name], name).ravel()
        for name in ("nodes_modes", "nodes_splits", "leaf_weights")
    )
    (roots,), (targets,) = _integers(node, "tree_roots"), _integers(node, "leaf_targetids")
    fits = len(tests) == len(thresholds) == len(features) and len(targets) == len(weights)
    require(fits and tests.max() <= _MEMBER, "its lists do not fit each other")
    children = np.where(yes_ends, ~yes, yes), np.where(no_ends, ~no, no)
    require(min(yes.min(), no.min(), roots.min()) >= 0, "a node's number is negative")
    require(~min(map(min, children)) < len(weights), "a tree has a missing leaf")
    branches = Branches(
        features, tests.astype(I64), thresholds, _takes_nan(node, len(tests)), *children
    )
    if members := node["membership_values"]:
        branches = _with_members(branches, node.array(members, "sets").ravel())
    require(branches.tests.max() < _MEMBER, "a set of values is missing")
    votes = np.arange(len(weights)), targets, weights.astype(x.dtype)
    total = tree_sum(rows_of(x, x.dtype), branches, roots, votes, node["n_targets"] or 1)
    unless(node["aggregate_function"] in (_AVERAGE, _SUM), "the least or the greatest vote")
    unless(0 <= node["post_transform"] < len(_TRANSFORMS), "that post_transform")
    total = total / len(roots) if node["aggregate_function"] == _AVERAGE else total
    return transformed(total, _TRANSFORMS[node["post_transform"]])


def _with_members(branches: Branches, values: Array) -> Branches:
    """Turn each test of membership into a chain of tests of equality. NaN ends each set."""
    (which,), ends = np.nonzero(branches.tests == _MEMBER), np.isnan(values)
    require(ends.sum() == len(which) and ends[-1:].all(), "its sets do not fit its nodes")
    # The NaN, which nothing equals, is the last link.
    links = branches.chosen(which[np.cumsum(ends) - ends])
    following = len(branches.no) + np.arange(len(values)) + 1
    equal = np.full(len(values), forests.EQ)
    links = replace(links, tests=equal, thresholds=values, no=np.where(ends, links.no, following))
    tests, thresholds, no = (x.copy() for x in (branches.tests, branches.thresholds, branches.no))
    tests[which], thresholds[which] = forests.EQ, np.nan
    no[which] = len(no) + np.append(0, np.flatnonzero(ends)[:-1] + 1)[: len(which)]
    return replace(branches, tests=tests, thresholds=thresholds, no=no).joined(links)
