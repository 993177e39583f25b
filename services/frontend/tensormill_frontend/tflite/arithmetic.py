"""This module converts TFLite's elementwise operators, reductions and normalizations."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.value import Value
from tensormill.tensors import BOOL, F32, I32, I64, Ints, is_float
from tensormill_frontend import formulas
from tensormill_frontend.refusing import axes_of, axis_of, unless
from tensormill_frontend.tflite import levels
from tensormill_frontend.tflite.node import Node, clipped, converts, exactly

# Addends are shifted so far left before they are brought to one scale.
_HEADROOM = 20


def _floor_divide(x: Value, y: Value) -> Value:
    return top.Floor(x / y) if is_float(x.dtype) else (x - formulas.floored_remainder(x, y)) / y


_FORMULAS: dict[str, Callable[..., Value]] = {
    "ABS": top.Abs,
    "ADD_N": lambda *xs: functools.reduce(top.Add, xs),
    "ATAN2": formulas.atan2,
    "BITWISE_XOR": top.Xor,
    "CEIL": top.Ceil,
    "COS": top.Cos,
    "DENSIFY": lambda x: x,
    "DEQUANTIZE": lambda x: x,
    "ELU": lambda x: formulas.elu(x, 1),
    "EQUAL": top.Equal,
    "EXP": top.Exp,
    "FLOOR": top.Floor,
    "FLOOR_DIV": _floor_divide,
    "FLOOR_MOD": formulas.floored_remainder,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "HARD_SWISH": lambda x: x * formulas.hard_sigmoid(x, 1 / 6, 0.5),
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "LOG": top.Log,
    "LOGICAL_AND": top.And,
    "LOGICAL_NOT": top.Not,
    "LOGICAL_OR": top.Or,
    "LOGISTIC": top.Sigmoid,
    "LOG_SOFTMAX": formulas.log_softmax,
    "MAXIMUM": top.Max,
    "MINIMUM": top.Min,
    "NEG": top.Neg,
    "NOT_EQUAL": lambda x, y: ~top.Equal(x, y),
    "POW": lambda x, y: top.Pow(x, y) if is_float(x.dtype) else formulas.integer_power(x, y),
    "PRELU": formulas.leaky_relu,
    "RIGHT_SHIFT": top.ShiftRight,
    "ROUND": top.Round,
    "RSQRT": lambda x: 1 / top.Sqrt(x),
    "SELECT": lambda c, x, y: top.where(top.reshape(c, (*c.shape, *[1] * (x.rank - c.rank))), x, y),
    "SELECT_V2": top.Select,
    "SIGN": formulas.sign,
    "SIN": top.Sin,
    "SQRT": top.Sqrt,
    "SQUARE": lambda x: x * x,
    "SQUARED_DIFFERENCE": lambda x, y: (gap := x - y) * gap,
    "TANH": top.Tanh,
    "ZEROS_LIKE": lambda x: top.full(x.shape, 0, x.dtype),
}
_ACTIVATED: dict[str, Callable[[Value, Value], Value]] = {
    "ADD": top.Add,
    "DIV": top.Div,
    "MUL": top.Mul,
    "SUB": top.Sub,
}
_RELUS = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}
_COMBINERS = {
    "REDUCE_ALL": "min",
    "REDUCE_ANY": "max",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "mul",
    "SUM": "add",
}

converts(*_FORMULAS)(lambda node, *operands: _FORMULAS[node.kind](*operands))
converts(*_ACTIVATED)(lambda node, x, y: node.activated(_ACTIVATED[node.kind](x, y)))
converts(*_RELUS)(lambda node, x: clipped(x, *_RELUS[node.kind]))
converts("LEAKY_RELU")(lambda node, x: formulas.leaky_relu(x, node["alpha"]))
converts("GELU")(lambda node, x: top.GeluTanh(x) if node["approximate"] else top.Gelu(x))
converts("SOFTMAX")(lambda node, x: top.Softmax(x * node["beta"]))
converts("CAST", takes="levels")(lambda node, x: top.cast(x, node.dtype))
converts("BITCAST", takes="levels")(lambda node, x: formulas.bits_as(x, node.dtype))


@converts("QUANTIZE", takes="levels")
def quantize(node: Node, x: Value) -> Value:
    given, wanted = node.scales(0), node.operator.outputs[0].scales
    if given is None:
        levels.single(wanted)
        assert wanted
        return levels.quantized(top.cast(x, F32), wanted, node.dtype, formulas.round_away)
    return _rescaled(node, x, (-np.inf, np.inf))


@exactly(*_RELUS)
def _rescaled(node: Node, x: Value, limits: tuple[float, float] | None = None) -> Value:
    scale, zero = levels.single(node.scales(0))
    gain = levels.fixed_point(scale / levels.single(node.operator.outputs[0].scales)[0])
    return levels.as_output(node, levels.rescaled(x, -zero, *gain), limits or _RELUS[node.kind])


@exactly("ADD", "SUB")
def _sum_of_levels(node: Node, *operands: Value) -> Value:
    given = [levels.single(node.scales(n)) for n in range(2)]
    unit = 2 * max(scale for scale, _ in given) / (1 << _HEADROOM)
    terms = []
    for x, (scale, zero) in zip(operands, given, strict=True):
        multiplier, shift = levels.fixed_point(scale / unit)
        if (extra := int(shift) + _HEADROOM - 31) <= 0:  # which is one rounding
            terms.append(levels.rescaled(x, -zero, multiplier, shift))
        else:
            whole = levels.rescaled(x, -zero, np.array(1 << 30), np.array(30 - _HEADROOM))
            terms.append(levels.rescaled(whole, 0, multiplier, np.array(min(31 + extra, 62))))
    gain = levels.fixed_point(unit / levels.single(node.operator.outputs[0].scales)[0])
    return levels.as_output(node, levels.rescaled(_ACTIVATED[node.kind](*terms), 0, *gain))


@exactly("MUL")
def _product_of_levels(node: Node, x: Value, y: Value) -> Value:
    first, second, wanted = (
        np.float32(levels.single(scales)[0])
        for scales in (node.scales(0), node.scales(1), node.operator.outputs[0].scales)
    )
    x, y = (top.cast(z, I32) - levels.single(node.scales(n))[1] for n, z in enumerate((x, y)))
    return levels.as_output(
        node, levels.rescaled(x * y, 0, *levels.fixed_point(first * second / wanted))
    )


def _axes(node: Node, x: Value, axes: Value) -> Ints:
    return axes_of(node.ints(axes, "axes"), x.rank) if x.rank else ()


def _finished(node: Node, reduced: Value, axes: Ints) -> Value:
    return reduced if node["keepDims"] else formulas.without_axes(reduced, axes)


@converts(*_COMBINERS)
def reduction(node: Node, x: Value, axes: Value) -> Value:
    chosen = _axes(node, x, axes)
    return _finished(node, formulas.reduce_any_type(x, chosen, _COMBINERS[node.kind]), chosen)


@converts("MEAN")
def mean(node: Node, x: Value, axes: Value) -> Value:
    chosen = _axes(node, x, axes)
    wide = x if is_float(x.dtype) else top.cast(x, I64)
    return _finished(node, top.cast(top.mean(wide, chosen), x.dtype), chosen)


@exactly("MEAN")
def _mean_of_levels(node: Node, x: Value, axes: Value) -> Value | None:
    chosen, (scale, zero) = _axes(node, x, axes), levels.single(node.scales(0))
    count = math.prod(x.shape[axis] for axis in set(chosen))
    if sizes.is_open(count) or not 0 < count < 1 << 23:
        return None
    multiplier, shift = levels.fixed_point(
        scale / levels.single(node.operator.outputs[0].scales)[0]
    )
    extra = min(count.bit_length() - 1, 62 - int(shift))
    total = top.reduce(top.cast(x, I32), chosen)
    result = levels.rescaled(total, -zero * count, (multiplier << extra) // count, shift + extra)
    return _finished(node, levels.as_output(node, result), chosen)


@converts("ARG_MAX", "ARG_MIN", takes="levels")
def arg_extreme(node: Node, x: Value, axis: Value) -> Value:
    (chosen,), keys = _axes(node, x, axis), top.cast(x, I32) if x.dtype == BOOL else x
    found = formulas.along(keys, chosen, lambda rows: top.TopK(rows, 1, node.kind == "ARG_MAX"))
    return top.cast(formulas.without_axes(found, [chosen]), node.dtype)


@converts("TOPK_V2", takes="levels")
def top_k(node: Node, x: Value, k: Value) -> list[Value]:
    found = top.TopK(x, node.sizes(k)[0], True)
    return [
        formulas.take_along(x, found, x.rank - 1),
        top.cast(found, node.operator.outputs[1].dtype),
    ]


@converts("CUMSUM")
def cumulative_sum(node: Node, x: Value, axis: Value) -> Value:
    chosen = axis_of(node.ints(axis, "axis")[0], x.rank)
    return formulas.running(x, chosen, "add", node["exclusive"], node["reverse"])


@converts("L2_NORMALIZATION")
def l2_normalization(node: Node, x: Value) -> Value:
    unless(not node["fusedActivationFunction"], "a fused activation")
    return x / top.maximum(top.Sqrt(top.reduce(x * x, [x.rank - 1])), 1e-6)


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Node, x: Value) -> Value:
    radius, squares = node["radius"], top.reshape(x * x, (math.prod(x.shape[:-1]), 1, x.shape[-1]))
    sums = top.Pool(squares, (1,), (1,), (radius,), (radius,), (2 * radius + 1,), "add")
    return x * top.Pow(
        top.reshape(sums, x.shape) * node["alpha"] + node["bias"], x.lift(-node["beta"])
    )
