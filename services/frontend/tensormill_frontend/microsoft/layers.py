"""This module converts fused activations, products and normalizations."""

import math

from tensormill.ir import top
from tensormill.ir.value import Value, require
from tensormill.tensors import F32, I32, I64, U8
from tensormill_frontend import formulas
from tensormill_frontend.block_weights import dequantized, unpacked
from tensormill_frontend.microsoft.declaring import declares
from tensormill_frontend.node import Node
from tensormill_frontend.operators import linear, quantized, recurrent, windows
from tensormill_frontend.operators.reductions import over_trailing
from tensormill_frontend.refusing import axis_of, unless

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
            return formulas.leaky_relu(x, settings[0])
        case "HardSigmoid":
            return formulas.hard_sigmoid(x, *settings[:2])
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
        return formulas.swap_last(x) if node[f"trans{which}"] else x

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
    node.ignore("accuracy_level")  # it only allows less accuracy
    depth, width, bits, block = (node[name] for name in ("K", "N", "bits", "block_size"))
    unless(bits in (2, 4, 8) and groups is None, f"{bits} bits, or a table of groups,")
    blocks = math.ceil(depth / block)

    def numbers(x: Value, count: int) -> Value:
        x = top.reshape(x, (width, x.size // width))
        return top.narrow(unpacked(x, bits) if x.dtype == U8 else x, 1, 0, count)

    zeros = numbers(zeros, blocks) if zeros else top.constant(1 << bits - 1, U8)
    weights = dequantized(numbers(packed, depth), numbers(scales, blocks), zeros, block, 1)
    return plus(linear.matmul(a, formulas.swap_last(top.cast(weights, a.dtype))), bias)


@declares("GatherBlockQuantized", bits=4, block_size=128, gather_axis=0, quantize_axis=1)
def gather_block_quantized(
    node: Node, table: Value, indices: Value, scales: Value, zeros: Maybe = None
) -> Value:
    """Gather from a table of 4-bit integers, which come as int8, or of bytes that hold several."""
    bits, axis = node["bits"], axis_of(node["quantize_axis"], table.rank)
    if table.dtype == U8:
        unless(bits in (2, 4, 8) and axis == table.rank - 1, "such a packing of bytes")
        table = unpacked(table, bits)
        zeros = zeros and top.narrow(unpacked(zeros, bits), axis, 0, scales.shape[axis])
    zeros = zeros or table.lift((1 << bits - 1) * (table.dtype == U8))
    whole = dequantized(table, scales, zeros, node["block_size"], axis)
    found = top.Gather(whole, top.cast(indices, I64), axis_of(node["gather_axis"], table.rank))
    return top.cast(found, scales.dtype)


@declares("QuantizeLinear", axis=1)
def quantize_linear(node: Node, x: Value, scale: Value, zero: Maybe = None) -> Value:
    return quantized.quantize(node, x, scale, zero)


@declares("DequantizeLinear", axis=1)
def dequantize_linear(node: Node, x: Value, scale: Value, zero: Maybe = None) -> Value:
    return quantized.dequantize(node, x, scale, zero)


@declares(
    "DynamicQuantizeLSTM",
    hidden_size=int,
    direction="forward",
    clip=float,
    input_forget=0,
    outputs=3,
)
def dynamic_quantize_lstm(
    node: Node,
    x: Value,
    w: Value,
    r: Value,
    bias: Maybe = None,
    lengths: Maybe = None,
    first_h: Maybe = None,
    first_c: Maybe = None,
    peepholes: Maybe = None,
    w_scale: Maybe = None,
    w_zero: Maybe = None,
    r_scale: Maybe = None,
    r_zero: Maybe = None,
) -> tuple[Value, ...]:
    """Convert an LSTM whose weights are 8-bit, and whose products round their inputs to 8 bits."""

    def restored(levels: Value, *parameters: Maybe) -> Value:
        scale, zero = (
            top.reshape(top.cast(p, F32), (levels.shape[0], 1, p.size // levels.shape[0]))
            for p in filter(None, parameters)
        )
        return formulas.swap_last((top.cast(levels, F32) - zero) * scale)

    def rounded(x: Value) -> Value:
        levels, scale, zero = quantized.dynamic_quantize(node, x)
        return (top.cast(levels, F32) - top.cast(zero, F32)) * scale

    require(w_scale and w_zero and r_scale and r_zero, "a scale or a zero point is missing")
    w, r = restored(w, w_scale, w_zero), restored(r, r_scale, r_zero)
    optional = bias, lengths, first_h, first_c, peepholes
    return recurrent.layer(node, "LSTM", x, w, r, optional, rounded)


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
