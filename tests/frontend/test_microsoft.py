"""ONNX Runtime's own operators, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import tensormill
from compiling import optimized
from support import (
    assert_like_onnxruntime,
    describe,
    f32,
    i64,
    kernels,
    make_model,
    verdicts,
)
from tensormill.ir.evaluator import evaluate
from tensormill_frontend.unsigned_weights import with_unsigned_weights

RNG = np.random.default_rng(0)


def n(*shape):
    return f32(RNG.standard_normal(shape) / 2)


def i32(values):
    return np.array(values, np.int32)


def u8(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


def i8(*shape):
    return RNG.integers(-128, 128, shape, np.int8)


class Fixed:
    """An operand that is a weight."""

    def __init__(self, array):
        self.array = array


X, FLAGS = n(2, 5, 32), i32([[1, 1, 1, 1, 0], [0, 1, 1, 0, 1]])
QKV, HEADS = [X, Fixed(n(32, 96)), Fixed(n(96))], {"num_heads": 4}
ANGLES = [np.cos(n(16, 8) * 4), np.sin(n(16, 8) * 4)]
GROUPED = {"num_heads": 4, "kv_num_heads": 2}
PAST = [n(2, 2, 6, 16), n(2, 2, 6, 16)]
CASES = {
    "gelu": ("Gelu", [X], {}),
    "bias-gelu": ("BiasGelu", [X, n(32)], {}),
    "fast-gelu": ("FastGelu", [X, n(32)], {}),
    "quick-gelu": ("QuickGelu", [X], {"alpha": 1.1}),
    "conv": (
        "FusedConv",
        [n(1, 3, 5, 5), n(4, 3, 3, 3), n(4), n(1, 4, 5, 5)],
        {"pads": [1] * 4, "activation": "Clip", "activation_params": [-0.5, 1.0]},
    ),
    "gemm": (
        "FusedGemm",
        [n(3, 4), n(5, 4), n(5)],
        {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
    ),
    "matmul": (
        "FusedMatMul",
        [n(3, 2, 4), n(2, 5, 4)],
        {"transBatchA": 1, "transB": 1, "alpha": 0.3},
    ),
    "integer-to-float": (
        "MatMulIntegerToFloat",
        [u8(3, 8), Fixed(i8(8, 5)), f32(0.1), n(5), u8(), None, n(5)],
        {},
    ),
    "dynamic": ("DynamicQuantizeMatMul", [X, Fixed(i8(32, 5)), n(5), None, n(5)], {}),
    "4-bits": (
        "MatMulNBits",
        [n(3, 40), Fixed(u8(6, 3, 8)), Fixed(n(18)), Fixed(u8(12))],
        {"K": 40, "N": 6, "bits": 4, "block_size": 16},
    ),
    "8-bits": (
        "MatMulNBits",
        [n(3, 64), Fixed(u8(6, 2, 32)), Fixed(n(6, 2))],
        {"K": 64, "N": 6, "bits": 8, "block_size": 32},
    ),
    "quantize": ("QuantizeLinear", [X, Fixed(f32(0.001)), Fixed(np.array(30000, np.uint16))], {}),
    "dequantize": ("DequantizeLinear", [u8(2, 3), Fixed(n(3)), Fixed(u8(3))], {}),
    "dynamic-lstm": (
        "DynamicQuantizeLSTM",
        [n(4, 2, 6), Fixed(i8(2, 6, 32)), Fixed(i8(2, 8, 32)), Fixed(n(2, 64)), *[None] * 4]
        + [Fixed(f32([0.01, 0.02])), Fixed(np.zeros(2, np.int8))] * 2,
        {"hidden_size": 8, "direction": "bidirectional"},
    ),
    "skip-norm": (
        "SkipLayerNormalization",
        [X, n(2, 5, 32), n(32), n(32), n(32)],
        {"outputs": "y,,,sum"},
    ),
    "skip-simple-norm": (
        "SkipSimplifiedLayerNormalization",
        [X, n(5, 32), n(32)],
        {"outputs": "y,,,sum", "epsilon": 0.1},
    ),
    "simple-norm": ("SimplifiedLayerNormalization", [X, n(32)], {"domain": ""}),
    "embed": (
        "EmbedLayerNormalization",
        [FLAGS * 3, FLAGS, n(9, 8), n(7, 8), n(2, 8), n(8), n(8), FLAGS],
        {"outputs": "y,counts,sum"},
    ),
    "attention": ("Attention", QKV, HEADS),
    "attention-lengths": ("Attention", [*QKV, i32([3, 5])], HEADS),
    "attention-spans": ("Attention", [*QKV, i32([3, 5, 1, 2])], HEADS | {"scale": 0.1}),
    "attention-flags": ("Attention", [*QKV, FLAGS, None, n(1, 4, 5, 5)], HEADS),
    "attention-pairs": ("Attention", [*QKV, i32(RNG.random((2, 5, 5)) < 0.8)], HEADS),
    "attention-sizes": ("Attention", QKV, HEADS | {"qkv_hidden_sizes": [16, 16, 64]}),
    "attention-past": (
        "Attention",
        [*QKV, i32(RNG.random((2, 8)) < 2), n(2, 2, 4, 3, 8)],
        HEADS | {"unidirectional": 1, "outputs": "y,present"},
    ),
    "quantized-attention": (
        "QAttention",
        [u8(2, 5, 32), Fixed(i8(32, 96)), n(96), f32(0.01), f32(0.004), FLAGS, u8()],
        HEADS,
    ),
    "heads": (
        "MultiHeadAttention",
        [n(2, 3, 32), X, n(2, 5, 16), n(80), FLAGS, n(2, 1, 3, 5)],
        HEADS,
    ),
    "heads-split": ("MultiHeadAttention", [X, n(2, 4, 7, 8), n(2, 4, 7, 8)], HEADS),
    "heads-past": (
        "MultiHeadAttention",
        [X, X, X, None, None, None, n(2, 4, 3, 8), n(2, 4, 3, 8)],
        HEADS | {"unidirectional": 1, "outputs": "y,k,v"},
    ),
    "rotary": ("RotaryEmbedding", [X, i64([3]), *ANGLES], {}),
    "rotary-part": (
        "RotaryEmbedding",
        [n(2, 2, 5, 24), i64(FLAGS * 7), *ANGLES],
        {"interleaved": 1, "num_heads": 2, "rotary_embedding_dim": 16},
    ),
    "groups-prompt": (
        "GroupQueryAttention",
        [n(2, 5, 64), X, n(2, 5, 32), None, None, i32([4, 4]), Fixed(i32(5))],
        GROUPED | {"outputs": "y,k,v", "local_window_size": 2, "softcap": 0.5},
    ),
    "groups-padded-prompt": (
        "GroupQueryAttention",
        [
            n(2, 5, 128),
            None,
            None,
            None,
            None,
            i32([4, 2]),
            Fixed(i32(5)),
            *ANGLES,
            i64([[3, 4, 5, 6, 7]] * 2),
        ],
        GROUPED | {"outputs": "y,k,v", "do_rotary": 1},
    ),
    "groups-step": (
        "GroupQueryAttention",
        [n(2, 1, 128), None, None, *PAST, i32([6, 3]), Fixed(i32(7)), *ANGLES],
        GROUPED | {"outputs": "y,k,v", "do_rotary": 1},
    ),
}


def model_of(op, operands, attributes):
    """With its inputs."""
    attributes = {"domain": "com.microsoft"} | attributes
    outputs = attributes.pop("outputs", "y").split(",")
    named = {f"x{index}": x for index, x in enumerate(operands) if x is not None}
    inputs = {name: np.asarray(x) for name, x in named.items() if not isinstance(x, Fixed)}
    weights = {name: x.array for name, x in named.items() if isinstance(x, Fixed)}
    names = [f"x{index}" * (x is not None) for index, x in enumerate(operands)]
    node = helper.make_node(op, names, outputs, **attributes)
    infos = [describe(*item) for item in inputs.items()]
    return make_model([node], infos, [*filter(None, outputs)], weights), inputs


@pytest.mark.parametrize("case", CASES)
def test_it_matches_onnxruntime(case, tmp_path):
    model, inputs = model_of(*CASES[case])
    found = evaluate(optimized(model, tmp_path), inputs)
    assert_like_onnxruntime(found, with_unsigned_weights(model, ()), inputs, 1e-4)


def test_attention_reaches_the_fused_kernel():
    model, inputs = model_of(*CASES["attention-lengths"])
    build = tensormill.compile(model, inputs=inputs)
    assert verdicts(build) == ["passed"] * 3
    assert "attention" in kernels(build.report)


@pytest.mark.parametrize("attribute", [{"do_rotary": 1}, {"newly_added": 1}])
def test_an_attribute_that_is_not_honoured_is_refused(attribute):
    with pytest.raises(tensormill.UnsupportedError, match=f"Attention.*{next(iter(attribute))}"):
        tensormill.compile(model_of("Attention", QKV, HEADS | attribute)[0])
