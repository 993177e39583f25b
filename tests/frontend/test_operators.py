"""Each operator means what its opset says. ONNX Runtime gives the expected values."""

import numpy as np
import pytest

import tensormill
from support import Net, f32, i64, loaded, verdicts


def test_opset_7_takes_settings_as_attributes():
    net = Net(opset=7)
    x = net.random(2, 3, 4, 5)
    net.op("Slice", x, starts=[1, -3], ends=[9, -1], axes=[1, 3])
    net.op("Pad", x, pads=[0, 0, 1, 2, 0, 0, 0, -1], value=1.5)
    net.op("Clip", x, min=-0.5)
    net.op("Upsample", x, scales=[1.0, 1.0, 2.0, 1.5], mode="linear")
    net.op("Split", x, axis=3, split=[1, 4], outputs=2)
    net.op("Squeeze", net.op("Unsqueeze", x, axes=[0, 3]), axes=[3])
    net.op("TopK", x, k=2, outputs=2)
    net.op("ReduceSum", x, axes=[0, 2], keepdims=0)
    net.op("BatchNormalization", x, *np.abs(net.normal(4, 3, 4, 5)), spatial=0)
    net.op("LRN", x, size=3, alpha=0.3)
    net.check()


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_spans_the_trailing_axes_only_before_opset_13(opset):
    net = Net(opset)
    x = net.random(2, 3, 4, 5)
    for kind in ("Softmax", "LogSoftmax", "Hardmax"):
        net.op(kind, x)
        net.op(kind, x, axis=2)
    net.check()


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_10_samples_without_half_pixels(mode):
    net = Net(opset=10)
    x = net.random(1, 2, 7, 9)
    for scales in ([2, 3], [0.6, 0.5], [1.3, 0.7]):
        net.op("Resize", x, f32([1, 1, *scales]), mode=mode)
    net.check()


def test_nearest_resize_breaks_ties_as_its_rule_says():
    net = Net(opset=13)
    x = net.random(1, 1, 6, 14)
    for transform in ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"):
        for rule in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
            for size in ([3, 7], [12, 28], [20, 6], [1, 21], [4, 10]):
                modes = {"coordinate_transformation_mode": transform, "nearest_mode": rule}
                net.op("Resize", x, None, None, i64([1, 1, *size]), **modes)
    net.check()


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding(auto_pad):
    net = Net(opset=19)
    x = net.random(1, 4, 7, 10)
    window = {"auto_pad": auto_pad, "strides": [2, 3]}
    net.op("Conv", x, net.normal(3, 4, 2, 4), **window)
    net.op("ConvTranspose", x, net.normal(4, 3, 3, 4), **window)
    net.op("MaxPool", x, kernel_shape=[2, 4], **window)
    net.op("AveragePool", x, kernel_shape=[2, 4], count_include_pad=1, **window)
    net.check()


def test_average_pool_never_counts_the_ceil_mode_overhang():
    net = Net(opset=19)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    x = net.random(1, 2, 4, 8)
    for with_pads in (0, 1):
        net.op("AveragePool", x, count_include_pad=with_pads, **window)
    net.check()


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_respect_each_sequences_length(kind, gates):
    net = Net()
    weights = [net.normal(2, gates * 5, size, scale=0.5) for size in (4, 5)]
    lengths = net.input(np.array([6, 2, 4], np.int32))
    operands = [
        net.random(6, 3, 4),
        *weights,
        net.normal(2, gates * 10),
        lengths,
        net.random(2, 3, 5),
    ]
    settings = {"hidden_size": 5, "direction": "bidirectional"}
    net.op(kind, *operands, outputs=3 if kind == "LSTM" else 2, **settings)
    if kind == "GRU":
        net.op(kind, *operands, linear_before_reset=1, outputs=2, **settings)
    net.check()


def test_einsum():
    net = Net()
    for equation, shapes in {
        "bhid,bhjd->bhij": [(2, 3, 4, 5), (2, 3, 6, 5)],
        "...ij,jk": [(2, 3, 4), (4, 5)],
        "iij,j->ji": [(3, 3, 4), (4,)],
        "ab,bc,cd->da": [(2, 3), (3, 4), (4, 5)],
        "i,j": [(3,), (4,)],
    }.items():
        net.op("Einsum", *(net.random(*shape) for shape in shapes), equation=equation)
    net.check()


def test_empty_tensors_keep_their_shapes():
    net = Net(opset=18)
    empty, x = net.random(0, 3), net.random(2, 3)
    net.op("Relu", empty)
    net.op("Concat", empty, x, axis=0)
    net.op("ReduceSum", empty, i64([0]))
    net.op("ReduceMax", empty, i64([0]))
    net.op("MatMul", net.op("Transpose", empty), empty)
    net.op("Pad", empty, i64([1, 0, 1, 0]), f32(2))
    net.op("Gather", x, i64([]))
    net.check()


def test_half_precision_is_computed_in_float32():
    net = Net()
    x = net.input(net.normal(3, 70_000).astype(np.float16))
    # The count, and the sum of these, are both beyond float16.
    mean = net.op("ReduceMean", net.op("Add", net.op("Abs", x), np.float16(2)), axes=[1])
    net.op("MatMul", mean, net.normal(1, 4).astype(np.float16))
    net.check(tolerance=2e-3)


def test_adding_and_subtracting_a_huge_number_still_rounds():
    net = Net()
    product = net.op("MatMul", net.input(f32([[1.2, 0.4]])), f32([[1, 2], [3, -9]]))
    net.op("Sub", net.op("Add", product, f32(3 << 22)), f32(3 << 22))
    net.check()


def test_integer_means_and_norms_do_not_overflow():
    net = Net()
    x = net.input(np.full((2, 4), 10**9, np.int32))
    net.op("ReduceMean", x, axes=[1])
    net.op("ReduceL2", x, axes=[0])
    net.check()


def test_quantized_operators_are_exact():
    net = Net(opset=19)
    q, scale, zero = net.op("DynamicQuantizeLinear", net.random(1, 4, 6, 6), outputs=3)
    weights = net.rng.integers(-60, 60, (6, 5)).astype(np.int8)
    net.op("MatMulInteger", q, weights, zero, np.int8(0))
    net.op(
        "ConvInteger", q, net.rng.integers(0, 99, (3, 4, 3, 3)).astype(np.uint8), zero, pads=[1] * 4
    )
    net.op("DequantizeLinear", q, scale, zero)
    net.check()


def test_outputs_may_be_inputs_constants_or_each_other():
    net = Net()
    x, _unused = net.random(2, 3), net.random(4)
    y = net.op("Relu", x)
    net.check(x, y, net.op("Identity", y), net.op("Neg", net.normal(40)), net.op("Shape", x))


def test_names_are_data():
    net = Net()
    names = ['a "b" \\ %0', "/head/输出.0", "*/ }; \n#include <x>", "file", "__metadata__", "??/"]
    for name in names:
        net.op("Relu", net.input(net.normal(2), name + " in"), name=name)
    assert [layer["name"] for layer in net.check()["layers"]] == names


def test_the_oracle_does_not_saturate_on_large_integers():
    net = Net()
    x, weight = np.full((3, 64), 255, np.uint8), np.full((64, 5), 127, np.int8)
    net.op("MatMulInteger", net.input(x), weight, name="y")
    build = tensormill.compile(net.model(), inputs=net.inputs)
    assert verdicts(build) == ["passed"] * 3
    assert (loaded(build).run(net.inputs)["y"] == 255 * 127 * 64).all()
