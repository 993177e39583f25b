"""Quantized models keep their accuracy, on inputs that calibration has not seen."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from PIL import Image

import tensormill
from compiling import build_here
from support import (
    DIGITS,
    ROOT,
    Net,
    f32,
    kernels,
    loaded,
    run_onnxruntime,
    saved,
    thorough,
    verdicts,
)
from tensormill.checks.compare import difference
from tensormill.checks.peer import import_onnxruntime
from tensormill_codegen.numerics import casts

HELD_OUT = dict(np.load(ROOT / "examples" / "digits-test.npz"))


def like(net, count=24):
    """Samples that are distributed as the net's inputs are."""
    return [
        {
            name: net.rng.permuted(x.reshape(-1, x.shape[-1]), axis=0).reshape(x.shape)
            for name, x in net.inputs.items()
        }
        for _ in range(count)
    ]


def normal(net, count=24):
    return [{name: net.normal(*x.shape) for name, x in net.inputs.items()} for _ in range(count)]


def quantized(net, *outputs, calibration=None, **options):
    """The report, and the worst output's SQNR against ONNX Runtime on the net's own inputs."""
    options = {"precision": "int8", "calibration": calibration or normal(net)} | options
    build = tensormill.compile(net.model(*outputs), inputs=net.inputs, **options)
    assert verdicts(build) == ["passed"] * 3
    results = loaded(build, threads=2).run(net.inputs)
    found = [difference("", results[t.name], t.array).sqnr_db for t in outputs or net.leaves()]
    return build.report, min(found)


def precisions(report):
    return {layer["name"]: layer["precision"] for layer in report["layers"] if layer["adjustable"]}


def conv(net, x, outputs, size=3, group=1, **attributes):
    inputs = x.shape[1] // group
    weight = net.normal(outputs, inputs, size, size, scale=(inputs * size * size / 2) ** -0.5)
    bias = net.normal(outputs, scale=0.2)
    return net.op("Conv", x, weight, bias, pads=[size // 2] * 4, group=group, **attributes)


@pytest.fixture(scope="module")
def convolutional():
    net = Net()
    x = net.op("Relu", conv(net, net.random(2, 3, 30, 30), 32, 5))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.op("Relu", net.op("Add", conv(net, net.op("Relu", conv(net, x, 32)), 32), x))
    x = net.op(
        "Concat", net.op("Relu", conv(net, x, 9, 1)), net.op("Tanh", conv(net, x, 9)), axis=1
    )
    x = net.op("Clip", conv(net, conv(net, x, 18, 1), 18, group=18), f32(0), f32(6))
    x = net.op("Flatten", net.op("GlobalAveragePool", conv(net, x, 12, group=3, strides=[2, 2])))
    net.op("Gemm", x, net.normal(7, 12), net.normal(7), transB=1)
    return net


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target": "cpu:x86-64-v2"},
        {"method": "minmax", "symmetric": True},
        *thorough(
            {"method": "percentile", "per_channel": False},
            {"method": "kl", "equalize": False},
            {"method": "mse", "bias_correction": False},
        ),
    ],
    ids=str,
)
def test_a_convolutional_model(convolutional, options):
    report, sqnr = quantized(convolutional, **options)
    assert sqnr > 30
    assert report["int8_mac_fraction"] == 1
    (pool,) = [layer for layer in report["layers"] if layer["op"] == "MaxPool"]
    assert pool["precision"] == "uint8"


def test_every_processor_gives_the_same_bits_from_one_quantization():
    net = Net()
    conv(net, net.op("Relu", conv(net, net.random(1, 32, 20, 20), 48)), 20, 1)
    data = normal(net)
    builds = [
        tensormill.compile(net.model(), t, "int8", calibration=data)
        for t in ("cpu", "cpu:x86-64-v2")
    ]
    stages = builds[1].report["stages"]
    assert [s["name"] for s in stages if s["cached"]][:4] == [
        "import",
        "optimize",
        "calibrate",
        "quantize",
    ]
    first, second = (loaded(build).run(net.inputs) for build in builds)
    assert [x.tobytes() for x in first.values()] == [x.tobytes() for x in second.values()]


def test_one_wrong_integer_fails_the_build_at_its_layer(convolutional, tmp_path, monkeypatch):
    real = casts.quantize
    monkeypatch.setattr(casts, "quantize", lambda x, *rest: real(x + 0.01, *rest))
    with pytest.raises(tensormill.MismatchError, match=r"'Conv0' differs in \d+ .* up to 1"):
        build_here(convolutional, tmp_path, precision="int8", calibration=normal(convolutional, 2))


def test_a_transformer_keeps_its_mask_softmax_and_norms_in_float():
    net = Net(opset=20)
    ids, mask = net.input(net.rng.integers(0, 600, (1, 24))), net.input(f32([[0] * 20 + [1] * 4]))
    x = net.op("LayerNormalization", net.op("Gather", net.normal(600, 64), ids), f32([1] * 64))
    q, k, v = (net.op("MatMul", x, net.normal(64, 64, scale=0.07)) for _ in range(3))
    scores = net.op("MatMul", q, net.op("Transpose", k, perm=[0, 2, 1]))
    weights = net.op("Softmax", net.op("Add", scores, net.op("Mul", mask, f32(-3e38))))
    x = net.op("Add", net.op("MatMul", weights, v), x)
    net.op(
        "MatMul",
        net.op("Gelu", net.op("MatMul", x, net.normal(64, 96, scale=0.1))),
        net.normal(96, 8),
    )
    data = [{"input0": net.rng.integers(0, 600, (1, 24)), "input1": mask.array} for _ in range(24)]
    report, sqnr = quantized(net, calibration=data)
    assert sqnr > 30
    assert list(precisions(report).values()) == ["int8"] * 6
    assert {layer["precision"] for layer in report["layers"] if layer["kernel"] == "attention"} == {
        "f32"
    }
    assert report["bundle_bytes"] < 0.6 * report["float_bundle_bytes"]


def test_equalizing_saves_small_channels_beside_large_ones():
    net = Net()
    sizes = f32([60] * 3 + [1] * 61)
    x = net.op("Mul", net.random(40, 64), sizes)
    net.op(
        "MatMul",
        net.op("Tanh", net.op("MatMul", x, net.normal(64, 32, scale=0.1) / sizes[:, None])),
        net.normal(32, 4),
    )
    plain = quantized(net, equalize=False, min_cosine=0)[1]
    assert quantized(net, min_cosine=0)[1] > plain + 10


def test_bias_correction_undoes_the_mean_error_of_the_weights():
    net = Net()
    weight = np.full((256, 4), 0.4, np.float32)
    weight[0] = 127
    net.op("MatMul", net.input(f32(net.rng.uniform(0.9, 1, (8, 256)))), weight)
    options = {"calibration": like(net), "equalize": False, "min_cosine": 0}
    assert quantized(net, **options)[1] > quantized(net, **options, bias_correction=False)[1] + 20


def test_one_wild_sample_does_not_set_the_range():
    net = Net()
    conv(net, net.random(1, 2, 16, 16), 2, 1)
    data = normal(net, 20)
    data[7]["input0"] *= 50
    assert quantized(net, calibration=data)[1] > 33
    assert quantized(net, calibration=data, method="minmax", min_cosine=0)[1] < 15


def test_odd_layers():
    """Weights on the left, shared, zero or tiny, and an input that is always zero."""
    net = Net()
    x, weight = net.random(3, 16, 10), net.normal(10, 10)
    weight[:, 2], weight[:, 3] = 0, 1e-12
    left = net.op("MatMul", net.normal(12, 16), x)
    dead = net.op("Relu", net.op("Sub", x, f32(100)))
    twice = net.op("MatMul", net.op("MatMul", x, weight), weight[None])
    total = net.op("Add", net.op("Add", net.op("MatMul", dead, weight), f32([1.5] * 10)), twice)
    report, sqnr = quantized(net, left, total)
    assert (sqnr > 30, report["int8_mac_fraction"]) == (True, 1)


def test_a_layer_whose_input_is_infinite_stays_in_float():
    net = Net()
    x = net.random(4, 8)
    masked = net.op("Add", x, f32([[0]] * 3 + [[-np.inf]]))
    net.op("Sigmoid", net.op("MatMul", masked, np.abs(net.normal(8, 3)), name="masked"))
    net.op("MatMul", x, net.normal(8, 30), name="plain")
    report, sqnr = quantized(net)
    assert (sqnr > 30, precisions(report)) == (True, {"masked": "f32", "plain": "int8"})
    assert "not always finite" in str(report["layers"])


@pytest.mark.parametrize(("precision", "least"), [("f16", 60), ("bf16", 42)])
def test_halves(convolutional, precision, least):
    build = tensormill.compile(
        convolutional.model(), precision=precision, inputs=convolutional.inputs
    )
    assert verdicts(build) == ["passed"] * 3
    assert set(precisions(build.report).values()) == {precision}
    assert least < build.report["outputs"][0]["sqnr_db"] < least + 30


def test_halves_halve_the_bundle_but_not_weights_that_would_overflow():
    net = Net()
    x = net.op("MatMul", net.random(2, 700), net.normal(700, 700), name="large")
    net.op("MatMul", x, net.normal(700, 2, scale=1e5), name="huge")
    report = tensormill.compile(net.model(), precision="f16").report
    assert precisions(report) == {"large": "f16", "huge": "f32"}
    assert report["bundle_bytes"] < 0.55 * report["float_bundle_bytes"]


def test_the_digits_keep_their_top1_and_the_figures_are_the_binarys():
    images, labels = HELD_OUT["image"], HELD_OUT["labels"]
    validation = {"image": images[100:], "labels": labels[100:]}
    build = tensormill.compile(
        DIGITS,
        precision="int8",
        calibration={"image": images[:100]},
        validation=validation,
        max_drop=0.01,
    )
    model, found = loaded(build), build.report["accuracy"]
    picks = [model.run({"image": image[None]})["logits"].argmax() for image in images[100:]]
    assert (found["data"], found["measured_by"], found["labelled"]) == ("validation", "binary", 260)
    assert found["top1"] == np.mean(picks == labels[100:]) > 0.98
    for layer in filter(lambda layer: layer["adjustable"], build.report["layers"]):
        assert layer["cosine"] > 0.999 and layer["sqnr_db"] > 27 and layer["seconds"] > 0
        assert layer["low"] < layer["high"] and layer["clipped"] < 0.01
        assert sum(layer["histogram"]) == pytest.approx(1, abs=1e-4)


def test_a_layers_histogram_is_that_of_its_input_beyond_the_range_too():
    net = Net()
    net.op("MatMul", net.random(64, 256), net.normal(256, 16))
    samples = [{"input0": np.maximum(net.normal(64, 256), 0) ** 2} for _ in range(16)]
    build = tensormill.compile(net.model(), precision="int8", calibration=samples, method="kl")
    (layer,) = (layer for layer in build.report["layers"] if layer["adjustable"])
    values, seen = np.stack([sample["input0"] for sample in samples]), layer["seen"]
    assert (seen["low"], seen["high"]) == (0, values.max()) and layer["high"] < seen["high"]
    counted = np.histogram(values, len(seen["shares"]))[0] / values.size
    np.testing.assert_allclose(seen["shares"], counted, rtol=0.05, atol=5 / values.size)


def test_fused_preprocessing_takes_pixels(tmp_path):

    net = Net()
    conv(net, net.random(1, 3, 8, 8), 6)
    pixels = net.rng.integers(0, 256, (20, 8, 8, 3), np.uint8)
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    how = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4], "channel_order": "bgr", "fuse": True}
    x = f32((pixels[:1, ..., ::-1] / 255 - how["mean"]) / how["std"]).transpose(0, 3, 1, 2)
    (expected,) = run_onnxruntime(net.model(), {"input0": x}).values()
    for precision, least in ("f32", 100), ("int8", 33):
        build = tensormill.compile(
            net.model(), "cpu", precision, calibration=tmp_path, preprocess=how
        )
        (result,) = loaded(build).run({"input0": pixels[:1]}).values()
        assert (verdicts(build), difference("", result, expected).sqnr_db > least) == (
            ["passed"] * 3,
            True,
        )


@pytest.mark.parametrize("weights", [np.int8, np.uint8])
@pytest.mark.parametrize("levels", [np.int8, np.uint8])
def test_a_model_that_arrives_quantized_runs_on_integers(levels, weights):
    net = Net()

    def draw(dtype, *shape):
        return net.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)

    def restored(x, *settings, **axis):
        return net.op("DequantizeLinear", x, *settings, **axis)

    step, zero, steps = f32(0.25), draw(levels), f32(2.0 ** -net.rng.integers(0, 3, 6))
    x = restored(net.op("QuantizeLinear", net.random(2, 4, 5, 5), step, zero), step, zero)
    for shape, group in ((6, 4, 3, 3), 1), ((6, 2, 3, 3), 2):
        taps = restored(draw(weights, *shape), steps, draw(weights, 6), axis=0)
        net.op("Conv", x, taps, pads=[1] * 4, group=group)
    matrix = restored(draw(weights, 6, 100), steps, draw(weights, 6), axis=0)
    net.op("Gemm", net.op("Flatten", x), matrix, transB=1)
    q, _, found = net.op("DynamicQuantizeLinear", net.random(1, 4, 6, 6), outputs=3)
    small = draw(np.uint8, 3, 4, 2, 2) // 2
    net.op("ConvInteger", q, small, found, np.uint8(9), pads=[1] * 4)
    net.op("MatMulInteger", q, draw(np.uint8, 6, 5), found, np.uint8(200))
    report = net.check(*[t for t in net.leaves() if t.shape])
    assert report["int8_mac_fraction"] == 1
    assert "gemm" not in kernels(report)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_what_onnxruntimes_quantizer_writes(form, tmp_path):
    import_onnxruntime()
    from onnxruntime import quantization

    net = Net()
    x = net.op("Relu", conv(net, net.random(1, 3, 12, 12), 8))
    x = net.op("Add", net.op("LeakyRelu", conv(net, x, 8), alpha=0.2), x)
    x = net.op("Concat", net.op("Mul", x, net.op("Sigmoid", x)), x, axis=1)
    x = net.op("GlobalAveragePool", net.op("AveragePool", x, kernel_shape=[2, 2]))
    net.op(
        "Softmax",
        net.op("Gemm", net.op("Flatten", x), net.normal(5, 16, scale=0.3), net.normal(5), transB=1),
    )
    samples = iter([*normal(net), None])
    quantization.quantize_static(
        saved(net.model(), tmp_path / "float.onnx"),
        tmp_path / "int8.onnx",
        SimpleNamespace(get_next=lambda: next(samples)),
        quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )
    build = tensormill.compile(tmp_path / "int8.onnx", inputs=net.inputs)
    assert (verdicts(build)[2], build.report["int8_mac_fraction"]) == ("passed", 1)
    ((name, expected),) = run_onnxruntime(onnx.load(tmp_path / "int8.onnx"), net.inputs).items()
    np.testing.assert_allclose(loaded(build).run(net.inputs)[name], expected, atol=1.01 / 255)
