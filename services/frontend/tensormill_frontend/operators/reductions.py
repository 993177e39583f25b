"""This module converts reductions, softmax, running sums and selection."""

import math
from collections.abc import Callable

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.value import Value
from tensormill.tensors import Ints
from tensormill_frontend import formulas
from tensormill_frontend.formulas import along, take_along
from tensormill_frontend.node import Node, converts
from tensormill_frontend.operators.arithmetic import in_floats
from tensormill_frontend.refusing import axes_of, axis_of


def _log_sum_exp(x: Value, axes: Ints) -> Value:
    peak = top.reduce(x, axes, "max")
    shift = top.where(top.Abs(peak) < np.inf, peak, 0)
    return top.Log(top.reduce(top.Exp(x - shift), axes)) + shift


_REDUCTIONS: dict[str, Callable[[Value, Ints], Value]] = {
    "ReduceSum": top.reduce,
    "ReduceMean": lambda x, axes: in_floats(lambda y: top.mean(y, axes), x),
    "ReduceMax": lambda x, axes: formulas.reduce_any_type(x, axes, "max"),
    "ReduceMin": lambda x, axes: formulas.reduce_any_type(x, axes, "min"),
    "ReduceProd": lambda x, axes: top.reduce(x, axes, "mul"),
    "ReduceL1": lambda x, axes: top.reduce(top.Abs(x), axes),
    "ReduceL2": lambda x, axes: in_floats(lambda y: top.Sqrt(top.reduce(y * y, axes)), x),
    "ReduceSumSquare": lambda x, axes: top.reduce(x * x, axes),
    "ReduceLogSum": lambda x, axes: in_floats(lambda y: top.Log(top.reduce(y, axes)), x),
    "ReduceLogSumExp": lambda x, axes: in_floats(lambda y: _log_sum_exp(y, axes), x),
}


def _finish(node: Node, reduced: Value, axes: Ints) -> Value:
    return reduced if node["keepdims"] else formulas.without_axes(reduced, axes)


@converts(*_REDUCTIONS)
def reduction(node: Node, x: Value, axes: Value | None = None) -> Value:
    default = () if node["noop_with_empty_axes"] else range(x.rank)
    chosen = axes_of(node.setting("axes", axes) or default, x.rank)
    return _finish(node, _REDUCTIONS[node.op](x, chosen), chosen)


@converts("ArgMax", "ArgMin")
def arg_extreme(node: Node, x: Value) -> Value:
    axis, last = axis_of(node["axis"], x.rank), node["select_last_index"]
    searched = top.flip(x, axis) if last else x
    found = along(searched, axis, lambda rows: top.TopK(rows, 1, node.op == "ArgMax"))
    return _finish(node, x.shape[axis] - 1 - found if last else found, (axis,))


@converts("TopK")
def top_k(node: Node, x: Value, k: Value | None = None) -> tuple[Value, Value]:
    node.ignore("sorted")  # a sorted result is right either way
    axis, count = axis_of(node["axis"], x.rank), node["k"] if k is None else node.integer(k, "k")
    found = along(x, axis, lambda rows: top.TopK(rows, count, bool(node.get("largest", 1))))
    return take_along(x, found, axis), found


@converts("CumSum", "CumProd")
def running(node: Node, x: Value, axis: Value) -> Value:
    combine = "add" if node.op == "CumSum" else "mul"
    chosen = axis_of(node.integer(axis, "axis"), x.rank)
    return formulas.running(x, chosen, combine, node["exclusive"], node["reverse"])


def _hardmax(x: Value) -> Value:
    first = top.TopK(x, sizes.smaller(x.shape[-1], 1), True)
    return top.cast(top.Equal(first, top.iota(x.shape[-1])), x.dtype)


_ROW_OPS: dict[str, Callable[[Value], Value]] = {
    "Softmax": top.Softmax,
    "LogSoftmax": formulas.log_softmax,
    "Hardmax": _hardmax,
}


def over_trailing(x: Value, axis: int, row_op: Callable[[Value], Value]) -> Value:
    """Apply an op of the last axis to all the axes from `axis` on, taken as one."""
    rows = top.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return top.reshape(row_op(rows), x.shape)


@converts(*_ROW_OPS)
def softmax_of_trailing_axes(node: Node, x: Value) -> Value:
    return over_trailing(x, axis_of(node["axis"], x.rank), _ROW_OPS[node.op])


@converts(*_ROW_OPS, since=13)
def softmax(node: Node, x: Value) -> Value:
    return along(x, axis_of(node["axis"], x.rank), _ROW_OPS[node.op])
