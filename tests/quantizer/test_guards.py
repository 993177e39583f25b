"""A value that a precision cannot hold fails the run, and never becomes an answer."""

import numpy as np
import pytest

import gpus
import npus
import tensormill
from compiling import build_here
from support import Net, f32, i64


def product(scale=1):
    net = Net()
    x = net.op("Mul", net.input(net.normal(4, 32), "pixels"), f32(scale), name="scaled")
    net.op("MatMul", net.op("Relu", x), net.normal(32, 16), name="y")
    return net


@pytest.mark.parametrize("target", ["cpu", "tpu:edge", "tpu:quad", "hls", "ethos-u"])
def test_int8_names_an_input_that_is_not_finite(target, tmp_path):
    if target == "ethos-u":
        npus.require(target)
    net = product()
    bundle = build_here(net, tmp_path, target, precision="int8", calibration=[net.inputs])[1]
    model = tensormill.load(bundle)
    for value in np.nan, np.inf:
        x = net.inputs["pixels"].copy()
        x[3, 31] = value
        with pytest.raises(tensormill.InputError, match="input 'pixels' holds NaN or infinity"):
            model.run({"pixels": x})
    net.assert_gives(model.run(net.inputs), tolerance=0.1)


def test_a_nan_that_the_model_makes_names_its_layer(tmp_path):
    net = Net()
    root = net.op("Sqrt", net.input(np.abs(net.normal(4, 32))), name="root")
    net.op("MatMul", root, net.normal(32, 16))
    bundle = build_here(net, tmp_path, precision="int8", calibration=[net.inputs])[1]
    with pytest.raises(tensormill.InputError, match=r"layer 'root.* is NaN, infinite"):
        tensormill.load(bundle).run({"input0": -net.inputs["input0"]})


def test_a_model_that_arrives_quantized_saturates_an_infinity_and_refuses_nan(tmp_path):
    net = Net()
    net.op("QuantizeLinear", net.input(f32([np.inf, -np.inf, 1])), f32(0.5), np.int8(0), name="y")
    model = tensormill.load(build_here(net, tmp_path)[1])
    assert model.run(net.inputs)["y"].tolist() == [127, -128, 2]
    with pytest.raises(tensormill.InputError, match="input 'input0' holds NaN"):
        model.run({"input0": f32([0, np.nan, 0])})


@pytest.mark.parametrize("target", ["cuda:sm_80", "rocm:gfx942", "tpu:quad"])
def test_f16_does_not_overflow_in_silence(target, tmp_path, monkeypatch):
    gpus.use(target, monkeypatch)
    net = product()
    model = tensormill.load(build_here(net, tmp_path, target, precision="f16")[1])
    with pytest.raises(tensormill.InputError, match="too large for f16"):
        model.run({"pixels": net.inputs["pixels"] * 1e5})


def test_calibration_keeps_a_layer_that_would_overflow_in_f32(tmp_path, monkeypatch):
    gpus.use("cuda:sm_80", monkeypatch)
    net = product(1e5)
    bundle = build_here(net, tmp_path, "cuda:sm_80", precision="f16", calibration=[net.inputs])[1]
    net.assert_gives(tensormill.load(bundle).run(net.inputs))


def test_a_tied_table_is_halved_once(tmp_path):
    net = Net()
    table = net.op("Identity", net.normal(4000, 64))
    net.op("MatMul", net.op("Gather", table, net.input(i64([1, 7]))), net.op("Transpose", table))
    report, _ = build_here(net, tmp_path, precision="f16", verify=False)
    assert report.bundle_bytes < 0.6 * table.array.nbytes
