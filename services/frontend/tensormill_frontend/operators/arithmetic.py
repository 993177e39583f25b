"""This module converts arithmetic, logic and casts."""

import functools
from collections.abc import Callable

import numpy as np

from tensormill.ir import top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.value import Value
from tensormill.tensors import BOOL, F32, F64, U8, is_float
from tensormill_frontend import formulas
from tensormill_frontend.node import Node, converts
from tensormill_frontend.reading import dtype_of
from tensormill_frontend.refusing import unless

DIRECT: dict[str, Callable[..., Value]] = {
    "Abs": top.Abs,
    "Acos": top.Acos,
    "Acosh": top.Acosh,
    "Add": top.Add,
    "And": top.And,
    "Asin": top.Asin,
    "Asinh": top.Asinh,
    "Atan": top.Atan,
    "Atanh": top.Atanh,
    "BitwiseAnd": top.And,
    "BitwiseNot": top.Not,
    "BitwiseOr": top.Or,
    "BitwiseXor": top.Xor,
    "Ceil": top.Ceil,
    "Cos": top.Cos,
    "Cosh": top.Cosh,
    "Div": top.Div,
    "Equal": top.Equal,
    "Exp": top.Exp,
    "Expm1": top.Expm1,
    "Floor": top.Floor,
    "Greater": lambda x, y: y < x,
    "GreaterOrEqual": lambda x, y: y <= x,
    "IsNaN": lambda x: ~top.Equal(x, x),
    "Less": top.Less,
    "LessOrEqual": top.LessEqual,
    "Log": top.Log,
    "Log1p": top.Log1p,
    "Max": lambda *xs: functools.reduce(top.Max, xs),
    "Mean": lambda *xs: functools.reduce(top.Add, xs) / len(xs),
    "Min": lambda *xs: functools.reduce(top.Min, xs),
    "Mul": top.Mul,
    "Neg": top.Neg,
    "Not": top.Not,
    "Or": top.Or,
    "Reciprocal": lambda x: 1 / x,
    "Round": top.Round,
    "Sigmoid": top.Sigmoid,
    "Sign": formulas.sign,
    "Sin": top.Sin,
    "Sinh": top.Sinh,
    "Sqrt": top.Sqrt,
    "Sub": top.Sub,
    "Sum": lambda *xs: functools.reduce(top.Add, xs),
    "Tan": top.Tan,
    "Tanh": top.Tanh,
    "Where": top.Select,
    "Xor": top.Xor,
}


@converts(*DIRECT)
def direct(node: Node, *operands: Value) -> Value:
    return DIRECT[node.op](*operands)


def in_floats(function: Callable[[Value], Value], x: Value) -> Value:
    """Apply a function of floats, to integers too."""
    return function(x) if is_float(x.dtype) else top.cast(function(top.cast(x, F64)), x.dtype)


@converts("Erf")
def erf(node: Node, x: Value) -> Value:
    return in_floats(top.Erf, x)


@converts("Pow")
def power(node: Node, x: Value, y: Value) -> Value:
    if is_float(x.dtype) or is_float(y.dtype):
        return in_floats(lambda base: top.Pow(base, top.cast(y, base.dtype)), x)
    return formulas.integer_power(x, y)


@converts("Mod")
def modulo(node: Node, x: Value, y: Value) -> Value:
    return top.Rem(x, y) if node["fmod"] else formulas.floored_remainder(x, y)


@converts("BitShift")
def bit_shift(node: Node, x: Value, y: Value) -> Value:
    left = node.choice("direction", "LEFT", "RIGHT") == "LEFT"
    return top.ShiftLeft(x, y) if left else top.ShiftRight(x, y)


@converts("IsInf")
def is_inf(node: Node, x: Value) -> Value:
    positive = top.equal(x, np.inf) & top.constant(node["detect_positive"], BOOL)
    return positive | (top.equal(x, -np.inf) & top.constant(node["detect_negative"], BOOL))


@converts("Clip")
def clip_by_attributes(node: Node, x: Value) -> Value:
    return top.clip(x, node["min"], node["max"])


@converts("Clip", since=11)
def clip(node: Node, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if low is not None:
        x = top.Max(x, top.reshape(low, ()))
    return x if high is None else top.Min(x, top.reshape(high, ()))


@converts("Cast", "CastLike", keeps_half_precision=True)
def cast(node: Node, x: Value, like: Value | None = None) -> Value:
    node.ignore("saturate", "round_mode")  # they concern 8-bit floats
    to = dtype_of(node["to"]) if like is None else like.dtype
    if x.dtype != to and (x.dtype in HALF_TYPES or to in HALF_TYPES):
        x = top.cast(x, F32)
    return top.cast(x, to)


@converts("BitCast", keeps_half_precision=True)
def bit_cast(node: Node, x: Value) -> Value:
    to = dtype_of(node["to"])
    unless(to != BOOL or x.dtype == BOOL, "taking bits as booleans")
    return x if to == x.dtype else top.Bitcast(top.cast(x, U8) if x.dtype == BOOL else x, to)
