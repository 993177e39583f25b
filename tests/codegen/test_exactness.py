"""Quicker methods are exact where a direct sum is, and spread an odd value no wider."""

import numpy as np
import pytest

import tensormill
from support import Net, assert_close, f32, i64, kernels, loaded, run_onnxruntime

PADS = {"pads": [1] * 4}


def test_a_mask_that_is_convolved_with_ones_is_zero_inside_a_hole():
    net = Net()
    mask = np.ones((1, 32, 24, 24), np.float32)
    mask[..., 5:15, 6:17] = 0
    count = net.op("Conv", net.input(mask), np.ones((32, 32, 3, 3), np.float32), **PADS)
    net.op("Div", count, f32(2))
    assert kernels(net.check(tolerance=0))[0] == "gemm"


@pytest.mark.parametrize("step", ["Floor", "Greater", "Cast"])
def test_a_sum_ahead_of_a_step_is_direct(step):
    net = Net()
    sums = net.op("Conv", net.random(1, 32, 24, 24), net.normal(32, 32, 3, 3), **PADS)
    operands = [net.op("Mul", sums, f32(0.5)), *[f32(0)] * (step == "Greater")]
    net.op(step, *operands, **({"to": 6} if step == "Cast" else {}))
    assert kernels(tensormill.compile(net.model(), verify=False).report)[0] == "gemm"


@pytest.mark.parametrize("ignored", [np.s_[:, :, 2], np.s_[0, 20:], np.s_[:16, 0]], ids=str)
def test_a_layer_that_ignores_part_of_its_window_is_direct(ignored):
    net = Net()
    weight = net.normal(32, 32, 3, 3)
    weight[ignored] *= 1e-7
    net.op("Conv", net.random(1, 32, 24, 24), weight, **PADS)
    assert kernels(tensormill.compile(net.model(), verify=False).report)[0] == "gemm"


@pytest.mark.parametrize(
    ("shape", "outputs"), [((2, 33, 22, 19), 41), ((1, 90, 70, 66), 101), ((3, 384, 5, 5), 384)]
)
def test_an_odd_value_changes_only_the_windows_that_hold_it(shape, outputs):
    net = Net()
    net.op("Conv", net.random(*shape), net.normal(outputs, shape[1], 3, 3), name="y", **PADS)
    build = tensormill.compile(net.model(), verify=False)
    assert kernels(build.report)[0].startswith("winograd")
    model, (clean,) = loaded(build, threads=2), net.leaves()
    for value, (row, column) in zip([np.inf, np.nan, 1e8, -np.inf], [(0, 0), (2, 3), (4, 1)] * 2):
        x = net.inputs["input0"].copy()
        x[-1, -1, row, column] = value
        expected = run_onnxruntime(net.model(), {"input0": x})["y"]
        found, is_outside = model.run({"input0": x})["y"], expected == clean.array
        assert_close(found[is_outside], expected[is_outside], 1e-4)
        np.testing.assert_allclose(found[~is_outside], expected[~is_outside], 1e-2)
    x = net.inputs["input0"].copy()
    x[..., 1:4, 1:4] = 0
    assert not model.run({"input0": x})["y"][..., 2, 2].any()


@pytest.mark.parametrize(("window", "stride", "dilation"), [(3, 2, 1), (2, 3, 1), (3, 4, 2)])
def test_a_transposed_convolution_keeps_a_nan_in_its_window(window, stride, dilation):
    net = Net()
    x = net.normal(1, 4, 5, 6)
    x[0, 1, 2, 3] = np.nan
    settings = {"strides": [stride] * 2, "dilations": [dilation] * 2, "group": 2}
    y = net.op("ConvTranspose", net.input(x), net.normal(4, 3, window, window), **settings)
    assert np.isnan(y.array).sum() == 3 * window**2
    net.check()


def test_antialiasing_keeps_a_nan_in_its_windows():
    net = Net(opset=18)
    x = net.normal(1, 1, 8, 8)
    x[0, 0, 2, 5] = np.nan
    net.op("Resize", net.input(x), None, None, i64([1, 1, 5, 5]), mode="linear", antialias=1)
    net.check()


def test_an_infinity_spoils_only_the_regions_that_read_it():
    net = Net()
    x = net.normal(1, 2, 16, 16)
    x[0, 0, 3, 3], x[0, 1, 12, 4] = np.inf, np.nan
    boxes = f32([[1.2, 1.3, 6.1, 7.2], [8.3, 8.1, 14.2, 14.9], [2.1, 9.2, 7.3, 15.1]])
    sizes = {"output_height": 2, "output_width": 2}
    y = net.op("RoiAlign", net.input(x), net.input(boxes), net.input(i64([0, 0, 0])), **sizes)
    assert np.isfinite(y.array[1]).all() and not np.isfinite(y.array).all()
    net.check()


def test_exponential_units_are_accurate_near_zero():
    net, small = Net(), -np.logspace(-12, 1, 50, dtype=np.float32)
    x = net.input(small)
    for kind in "Elu", "Selu", "Celu":
        net.op(kind, x, name=kind, alpha=1.0, **({"gamma": 1.0} if kind == "Selu" else {}))
    for found in loaded(tensormill.compile(net.model())).run(net.inputs).values():
        np.testing.assert_allclose(found, np.expm1(small.astype(float)), 1e-6)


def test_denormal_weights_keep_what_they_contribute():
    net = Net()
    x, weight = net.normal(5, 40, scale=1e30), net.normal(40, 6) * f32([1e-40] * 3 + [1e-30] * 3)
    net.op("MatMul", net.input(x), weight, name="y")
    net.op("Log", net.input(f32([1e-42])), name="other")
    found = loaded(tensormill.compile(net.model(), verify=False)).run(net.inputs)
    np.testing.assert_allclose(found["y"], x.astype(float) @ weight.astype(float), 1e-4)
    assert found["other"] == pytest.approx(np.log(float(f32(1e-42))))
    assert f32(1e-40) * f32(2) > 0, "the caller's thread still flushes denormals"


def test_a_layer_that_divides_by_a_denormal_keeps_it():
    net = Net()
    x = net.input(f32([0, 2, -3]))
    net.op("Mul", net.op("Div", x, net.op("Add", net.op("Abs", x), f32(1e-40))), f32([1, 2, 1e-32]))
    net.check()
