"""This module converts fused activations, products and normalizations."""

import math

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import Value, require
from tensormill.tensors import F32, I32, I64, U8
from tensormill_frontend.microsoft.declaring import declares
from tensormill_frontend.node import Node, axis_of, unless
from tensormill_frontend.operators import activations, linear, quantized, windows
from tensormill_frontend.operators.reductions import over_trailing

Maybe = Value | None
_EPSILON = 1e-12


def plus(x: Value, bias: Maybe) -> Value:
    return x if bias is None else x + bias


@declares("Gelu", "BiasGelu", "FastGelu")
def gelu(node: Node, x: Value, bias: Maybe = None) -> Value:
    return (top.GeluTanh if node.op == "FastGelu" else top.Gelu)(plus(x, bias))


@declares("QuickGelu", alpha=1.702)
def quick_gelu(node: Node, x: Value) -> Value:
    return x * top.Sigmoid(x * node["alpha"])


def _activated(x: Value, name: str | None, settings: tuple[float, ...]) -> Value:
    needed = {"LeakyRelu": 1, "HardSigmoid": 2, "Clip": 2}.get(name or "", len(settings))
    require(len(settings) >= needed, f"the activation {name} needs {needed} setting(s)")
    match name:
        case None:
            return x
        case "Relu":
            return top.maximum(x, 0)
        case "Tanh" | "Sigmoid":
            return top.Tanh(x) if name == "Tanh" else top.Sigmoid(x)
        case "LeakyRelu":
            return activations.leaky_relu(x, settings[0])
        case "HardSigmoid":
            return activations.hard_sigmoid(x, *settings[:2])
    unless(name == "Clip", f"the activation {name!r}")
    return top.clip(x, *settings[:2])


@declares(
    "FusedConv",
    auto_pad="NOTSET",
    group=1,
    activation=str,
    activation_params=tuple,
    **dict.fromkeys(("kernel_shape", "dilations", "strides", "pads"), list),
)
def fused_conv(
    node: Node, x: Value, weight: Value, bias: Maybe = None, skip: Maybe = None
) -> Value:
    result = plus(windows.conv(node, x, weight, bias), skip)
    return _activated(result, node["activation"], node["activation_params"] or ())


@declares(
    "FusedGemm",
    transA=0,
    transB=0,
    alpha=1.0,
    beta=1.0,
    activation=str,
    **dict.fromkeys(("activation_alpha", "activation_beta"), float),
)
def fused_gemm(node: Node, a: Value, b: Value, c: Maybe = None) -> Value:
    settings = (node[f"activation_{name}"] for name in ("alpha", "beta"))
    given = tuple(setting for setting in settings if setting is not None)
    return _activated(linear.gemm(node, a, b, c), node["activation"], given)


@declares("FusedMatMul", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
def fused_matmul(node: Node, a: Value, b: Value) -> Value:
    def turned(x: Value, which: str) -> Value:
        x = top.move_axis(x, 0, -2) if node[f"transBatch{which}"] else x
        return linear.swap_last(x) if node[f"trans{which}"] else x

    return linear.matmul(turned(a, "A"), turned(b, "B")) * float(node["alpha"])


@declares("MatMulIntegerToFloat")
def dynamic_product(
    node: Node,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Maybe = None,
    b_zero: Maybe = None,
    bias: Maybe = None,
) -> Value:
    product = quantized.matmul_integer(node, a, b, a_zero, b_zero)
    return plus(top.cast(product, F32) * (a_scale * b_scale), bias)


@declares("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    node: Node, a: Value, b: Value, b_scale: Value, b_zero: Maybe = None, bias: Maybe = None
) -> Value:
    levels, scale, zero = quantized.dynamic_quantize(node, a)
    return dynamic_product(node, levels, b, scale, b_scale, zero, b_zero, bias)


def _unpacked(packed: Value, bits: int, rows: int) -> Value:
    """Return each byte's numbers, lowest bits first."""
    shifts = top.constant(np.arange(0, 8, bits), U8)
    numbers = top.ShiftRight(top.reshape(packed, (packed.size, 1)), shifts)
    return top.reshape(numbers & numbers.lift((1 << bits) - 1), (rows, numbers.size // rows))


@declares("MatMulNBits", K=int, N=int, bits=4, block_size=int, accuracy_level=0)
def matmul_n_bits(
    node: Node,
    a: Value,
    packed: Value,
    scales: Value,
    zeros: Maybe = None,
    groups: Maybe = None,
    bias: Maybe = None,
) -> Value:
    """Multiply by packed weights, which are unpacked to float when the bundle loads."""
    node.ignore("accuracy_level")  # it only allows less accuracy
    depth, width, bits, block = (node[name] for name in ("K", "N", "bits", "block_size"))
    unless(bits in (2, 4, 8) and groups is None, f"{bits} bits, or a table of groups,")
    blocks = math.ceil(depth / block)
    levels = top.reshape(top.cast(_unpacked(packed, bits, width), a.dtype), (width, blocks, block))
    zero = a.lift(1 << bits - 1)
    if zeros is not None:
        zero = (
            top.narrow(_unpacked(zeros, bits, width), 1, 0, blocks) if zeros.dtype == U8 else zeros
        )
        zero = top.reshape(top.cast(zero, a.dtype), (width, blocks, 1))
    weights = (levels - zero) * top.reshape(scales, (width, blocks, 1))
    weights = top.narrow(top.reshape(weights, (width, blocks * block)), 1, 0, depth)
    return plus(linear.matmul(a, linear.swap_last(weights)), bias)


def _root_mean_square_norm(x: Value, epsilon: float) -> Value:
    return x * (1 / top.Sqrt(top.mean(x * x, [x.rank - 1]) + epsilon))


@declares("SimplifiedLayerNormalization", domain="", outputs=2, axis=-1, epsilon=1e-5, stash_type=1)
def simplified_layer_norm(node: Node, x: Value, scale: Value) -> Value:
    node.ignore("stash_type")
    axis, epsilon = axis_of(node["axis"], x.rank), node["epsilon"]
    return over_trailing(x, axis, lambda rows: _root_mean_square_norm(rows, epsilon)) * scale


@declares("SkipLayerNormalization", outputs=4, epsilon=_EPSILON)
def skip_layer_norm(
    node: Node, x: Value, skip: Value, scale: Value, shift: Maybe = None, bias: Maybe = None
) -> tuple[Maybe, ...]:
    total = plus(x, bias) + skip
    return plus(top.LayerNorm(total, node["epsilon"]) * scale, shift), None, None, total


@declares("SkipSimplifiedLayerNormalization", outputs=4, epsilon=_EPSILON)
def skip_simplified_layer_norm(
    node: Node, x: Value, skip: Value, scale: Value, bias: Maybe = None
) -> tuple[Maybe, ...]:
    total = plus(x, bias) + skip
    return _root_mean_square_norm(total, node["epsilon"]) * scale, None, None, total


@declares("EmbedLayerNormalization", outputs=3, epsilon=_EPSILON, mask_index_type=1)
def embed_layer_norm(
    node: Node,
    ids: Value,
    segments: Maybe = None,
    words: Maybe = None,
    places: Maybe = None,
    kinds: Maybe = None,
    scale: Maybe = None,
    shift: Maybe = None,
    mask: Maybe = None,
    positions: Maybe = None,
) -> tuple[Value, ...]:
    node.ignore("mask_index_type")  # it only says whether the second output is wanted
    require(words and places and scale and shift, "a table is missing")
    assert words and places and scale and shift

    def look_up(table: Value, at: Value) -> Value:
        return top.Gather(table, top.cast(at, I64), 0)

    total = look_up(words, ids) + look_up(places, positions or top.iota(ids.shape[1], 1, 2))
    if segments and kinds:
        total = total + look_up(kinds, segments)
    counts = (
        top.reduce(top.cast(top.equal(mask, 1), I32), [1])
        if mask
        else top.full(ids.shape[:1], 0, I32)
    )
    result = top.LayerNorm(total, node["epsilon"]) * scale + shift
    return result, top.reshape(counts, ids.shape[:1]), total
