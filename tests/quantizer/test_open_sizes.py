"""int8 is calibrated and gated on samples of different sizes."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import tensormill
from support import (
    Net,
    describe,
    f32,
    kernels,
    loaded,
    make_model,
    parsed,
    run_onnxruntime,
    verdicts,
)

RNG = np.random.default_rng(0)


def opened(net, *shapes):
    inputs = [describe(name, x, shape) for (name, x), shape in zip(net.inputs.items(), shapes)]
    return make_model(net.nodes, inputs, [x.name for x in net.leaves()], net.weights)


def cosine(compiled, model, inputs):
    ((name, expected),) = run_onnxruntime(model, inputs).items()
    found = compiled.run(inputs)[name]
    assert found.shape == expected.shape
    return np.vdot(found, expected) / np.linalg.norm(found) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def convolutions():
    net = Net()
    x = net.op("Conv", net.random(1, 3, 9, 9), net.normal(32, 3, 3, 3, scale=0.2), pads=[1] * 4)
    x = net.op("Conv", net.op("Relu", x), net.normal(32, 32, 3, 3, scale=0.1), pads=[1] * 4)
    x = net.op("Conv", net.op("Relu", x), net.normal(32, 1, 3, 3), group=32, strides=[2, 2])
    net.op("Conv", x, net.normal(16, 32, 1, 1, scale=0.2))
    return opened(net, ["batch", 3, "height", "width"])


@pytest.mark.parametrize("target", ["cpu", "cpu:x86-64-v2"])
def test_samples_differ_in_size_and_the_usual_one_becomes_typical(convolutions, target):
    def image(*size):
        return {"input0": f32(RNG.standard_normal((size[0], 3, *size[1:])))}

    samples = [image(1, *size) for size in [(8, 9), (12, 20), (12, 20), (12, 20), (31, 17)] * 3]
    build = tensormill.compile(convolutions, target, "int8", calibration=samples, min_cosine=0.99)
    assert verdicts(build) == ["passed"] * 3 and build.report["accuracy"]["samples"] == 15
    assert build.report["int8_mac_fraction"] > 0.8, kernels(build.report)
    compiled = loaded(build, threads=2)
    assert compiled.inputs[0].shape == (1, 3, 12, 20)
    for size in (1, 3, 3), (3, 17, 33), (1, 64, 5):
        assert cosine(compiled, convolutions, image(*size)) > 0.99


def test_images_keep_their_own_sizes_also_with_their_preprocessing_fused(convolutions, tmp_path):
    for number, size in enumerate([(10, 14), (21, 9), (10, 14)] * 3):
        Image.fromarray(RNG.integers(0, 256, (*size, 3), np.uint8)).save(tmp_path / f"{number}.png")
    options = {"precision": "int8", "calibration": tmp_path}
    unfused = tensormill.compile(convolutions, verify=False, **options)
    assert loaded(unfused).inputs[0].shape == (1, 3, 10, 14)
    build = tensormill.compile(convolutions, preprocess={"fuse": True}, **options)
    (found,) = loaded(build).run({"input0": np.zeros((2, 7, 11, 3), np.uint8)}).values()
    assert (verdicts(build), found.shape) == (["passed"] * 3, (2, 16, 3, 5))


def test_text_is_calibrated_without_padding(tmp_path):
    net = Net()
    table = net.normal(4, 32)
    table[1] = np.nan  # so that any padding fails the calibration
    x = net.op("Gather", table, net.input(np.zeros((1, 3), np.int64), "input_ids"))
    net.op("MatMul", net.op("Relu", net.op("MatMul", x, net.normal(32, 32))), net.normal(32, 16))
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "[PAD]": 1, "good": 2, "bad": 3}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_padding(pad_id=1, length=20)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "lines.txt").write_text("good\nbad bad good\nx good bad\n" + "bad " * 9 + "\n")
    model = opened(net, ["batch", "length"])
    build = tensormill.compile(model, precision="int8", calibration=tmp_path)
    compiled = loaded(build)
    assert compiled.inputs[0].shape == (1, 3)
    assert cosine(compiled, model, {"input_ids": RNG.choice([0, 2, 3], (5, 41))}) > 0.999


def test_a_recurrent_layer_is_quantized_with_its_loop():
    net = Net()
    weights = net.normal(1, 128, 32, scale=0.2), net.normal(1, 128, 32, scale=0.2)
    net.op("LSTM", net.random(3, 1, 32), *weights, hidden_size=32)
    model = opened(net, ["steps", 1, 32])
    samples = [{"input0": net.normal(steps, 1, 32)} for steps in range(5, 25)]
    build = tensormill.compile(model, precision="int8", calibration=samples)
    assert verdicts(build) == ["passed"] * 3 and build.report["int8_mac_fraction"] > 0.4
    assert loaded(build).inputs[0].shape == (15, 1, 32)
    assert cosine(loaded(build), model, {"input0": net.normal(100, 1, 32)}) > 0.995


def test_outputs_may_be_empty_and_one_value_serves_all_rows_of_an_input_with_no_batch():
    model = parsed("""(float[n, 32] x, float floor) => (y) <int64 zero = {0}> {
        first = Gather<axis = 1>(x, zero) keep = Greater(first, floor)
        kept = Compress<axis = 0>(x, keep) y = MatMul(kept, w) }""")
    model.graph.initializer.append(from_array(f32(RNG.standard_normal((32, 32))), "w"))
    samples = [{"x": f32(RNG.standard_normal((4, 32))), "floor": f32(n % 2)} for n in range(12)]
    build = tensormill.compile(model, "cpu", "int8", calibration=samples)
    assert build.report["accuracy"]["samples"] == 48
    inputs = {"x": f32(RNG.standard_normal((30, 32))), "floor": f32(0)}
    assert cosine(loaded(build), model, inputs) > 0.99
