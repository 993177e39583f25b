"""This module masks the operators that work by element, by row, or along an axis."""

import math
from typing import Any

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.tensors import BOOL, I64, is_float
from tensormill_frontend.bounded import (
    Bounded,
    Tensor,
    aligned,
    bounded,
    checked,
    length_of,
    masked,
    padded,
    refusal,
    stretched,
)
from tensormill_frontend.node import Node, Plain, axes_of, axis_of, honours
from tensormill_frontend.operators.arithmetic import DIRECT

_BY_ELEMENT = (
    "BitCast BitShift Cast Celu Clip Elu Erf Gelu HardSigmoid HardSwish IsInf LeakyRelu Mish Mod"
    " Pow PRelu Relu Selu Sign Softplus Softsign ThresholdedRelu"
)
_BY_IMAGE = (
    "AveragePool Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool GlobalMaxPool"
    " GroupNormalization InstanceNormalization LpPool LRN MaxPool SpaceToDepth BatchNormalization"
)
# For each reduction: how it combines, which gives the padding that leaves it unchanged.
_REDUCTIONS = {
    **dict.fromkeys(("Sum", "L1", "L2", "SumSquare", "LogSum", "Mean"), "add"),
    "Max": "max",
    "LogSumExp": "max",
    "Min": "min",
    "Prod": "mul",
}


def only_first(x: Any, *others: Any) -> Bounded:
    if not isinstance(x, Bounded) or any(isinstance(other, Bounded) for other in others):
        raise refusal()
    return x


def _neutral(combine: str, x: Tensor) -> Any:
    return combine != "max" if x.dtype == BOOL else top.identity(combine, x.dtype)


@honours(*DIRECT, *_BY_ELEMENT.split())
def by_element(node: Node, plain: Plain, *operands: Tensor | None) -> Tensor:
    given = [x for x in operands if x is not None]
    first = next(x for x in given if isinstance(x, Bounded))
    back = first.rank - first.axis
    values, length = stretched(given, back)
    bound = values[given.index(first)].shape[-back]
    if node.op in ("Div", "Mod") and not is_float(values[1].dtype):
        values[1] = top.where(top.iota(bound, 0, back) < length, values[1], 1)
    rest = iter(values)
    result: Value = plain(*(x and next(rest) for x in operands))
    return Bounded(result, result.rank - back, length) if bound else result


@honours("CastLike")
def cast_like(node: Node, plain: Plain, x: Tensor, like: Tensor) -> Tensor:
    result = plain(padded(x), padded(like))
    return x.holding(result) if isinstance(x, Bounded) else result


@honours("Identity")
def identity(node: Node, plain: Plain, x: Bounded) -> Tensor:
    return x


@honours(*_BY_IMAGE.split())
def by_image(node: Node, plain: Plain, x: Tensor, *others: Any) -> Tensor:
    batch = only_first(x, *others)
    if batch.axis or node.wants(1) or node["training_mode"]:
        raise refusal()
    return batch.holding(plain(batch.masked(0), *others))


@honours("MatMul", "Gemm")
def by_row(node: Node, plain: Plain, x: Tensor, weight: Tensor, *bias: Any) -> Tensor:
    rows = only_first(x, weight, *bias)
    has_rows = any(c is not None and c.rank == 2 and c.shape[0] != 1 for c in bias)
    if rows.axis == rows.rank - 1 or weight.rank > 2 or node["transA"] or has_rows:
        raise refusal()
    return rows.holding(plain(rows.masked(0), weight, *bias))


@honours("Softmax", "LogSoftmax", "LayerNormalization")
def normalize(node: Node, plain: Plain, x: Tensor, *others: Any) -> Tensor:
    rows = only_first(x, *others)
    axis, is_softmax = axis_of(node["axis"], x.rank), node.op != "LayerNormalization"
    is_across = rows.axis == axis or (rows.axis > axis and not (is_softmax and node.opset >= 13))
    reaches = any(other is not None and other.rank >= rows.rank - rows.axis for other in others)
    if not is_softmax and (is_across or reaches or node.wants(1) or node.wants(2)):
        raise refusal()
    result = plain(rows.masked(-np.inf) if is_across else rows.padded, *others)
    return rows.holding(result if is_softmax else result[0])


@honours("CumSum", "CumProd")
def running(node: Node, plain: Plain, x: Tensor, axis: Value) -> Tensor:
    rows = only_first(x, axis)
    return rows.holding(plain(rows.masked(int(node.op == "CumProd")), axis))


def _after_reducing(node: Node, x: Bounded, result: Value, axes: tuple[int, ...]) -> Tensor:
    if x.axis in axes:
        return result
    return x.holding(result, x.axis - (0 if node["keepdims"] else sum(a < x.axis for a in axes)))


@honours(*(f"Reduce{name}" for name in _REDUCTIONS))
def reduce(node: Node, plain: Plain, x: Tensor, given: Value | None = None) -> Tensor:
    rows, default = only_first(x, given), () if node["noop_with_empty_axes"] else range(x.rank)
    axes = axes_of(node.setting("axes", given) or default, x.rank)
    if rows.axis not in axes:
        return _after_reducing(node, rows, plain(rows.padded, given), axes)
    if node.op in ("ReduceMean", "ReduceLogSumExp") and not is_float(x.dtype):
        raise refusal()
    result: Value = plain(rows.masked(_neutral(_REDUCTIONS[node.op[6:]], rows)), given)
    if node.op == "ReduceMean":
        return result * (rows.bound / top.cast(top.maximum(rows.length, 1), result.dtype))
    return result


@honours("ArgMax", "ArgMin")
def arg_extreme(node: Node, plain: Plain, x: Bounded) -> Tensor:
    axis = axis_of(node["axis"], x.rank)
    if axis != x.axis:
        return _after_reducing(node, x, plain(x.padded), (axis,))
    if node["select_last_index"]:
        raise refusal()
    return checked(plain(x.masked(_worst(x, node.op == "ArgMax"))), x.length > 0)


def _worst(x: Tensor, largest: bool) -> Any:
    """Return the value that ranks last.

    It loses every tie too, since the padding comes last. NaN ranks above all numbers.
    """
    return (
        math.nan if is_float(x.dtype) and not largest else _neutral("max" if largest else "min", x)
    )


@honours("TopK", sizes=(1,))
def top_k(node: Node, plain: Plain, x: Tensor, k: Value | None = None) -> tuple[Tensor, ...]:
    axis, wanted = axis_of(node["axis"], x.rank), k or top.constant(node["k"], I64)
    if isinstance(wanted, Bounded):
        raise refusal()
    wanted, is_fixed = top.reshape(wanted, ()), node.facts.content(wanted) is not None
    if isinstance(x, Bounded) and x.axis != axis:
        return tuple(map(x.holding, plain(x.padded, k)))
    most = node.facts.most(wanted)
    most = most if is_fixed else max(min(most, x.shape[axis]), 0)
    found = plain(masked(x, _worst(x, node.get("largest", 1))), k and top.constant([most], I64))
    fits = (wanted >= 0) & (wanted <= length_of(x, axis))
    if is_fixed:
        return tuple(checked(result, fits) for result in found)
    values = bounded(found[0], axis, checked(wanted, fits))
    return values, values.holding(found[1]) if isinstance(values, Bounded) else found[1]


@honours("RoiAlign")
def roi_align(node: Node, plain: Plain, x: Tensor, rois: Tensor, images: Tensor) -> Tensor:
    (image, *regions), length = aligned([x, rois, images], [None, 0, 0])
    return Bounded(
        plain(image, *(Bounded(tensor, 0, length).masked(0) for tensor in regions)), 0, length
    )
