"""A window runs line by line with the convolutions around it, and gives their bits."""

import numpy as np
import pytest

import tensormill
from compiling import build_here
from support import Net, OpenNet, f32
from tensormill_codegen.targets.cpu import lowering


def relu6(net, x):
    return net.op("Clip", x, f32(0), f32(6))


def pointwise(net, x, outputs):
    return net.op("Conv", x, net.normal(outputs, x.shape[1], 1, 1, scale=0.2), net.normal(outputs))


def depthwise(net, x, size=3, **settings):
    channels = x.shape[1]
    taps = net.normal(channels, 1, size, size, scale=0.3)
    return relu6(net, net.op("Conv", x, taps, group=channels, **settings))


def block(net, x, width=92, **settings):
    return pointwise(net, depthwise(net, relu6(net, pointwise(net, x, width)), **settings), 12)


def network(kind=Net):
    net = kind()
    image = net.input(net.normal(2, 3, 93, 101), "image")
    x = net.op("Relu", net.op("Conv", image, net.normal(36, 3, 5, 5, scale=0.1), pads=[2] * 4))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = pointwise(net, x, 12)
    x = net.op("Add", x, block(net, x, pads=[1] * 4))
    block(net, x, size=5, pads=[4, 0, 1, 3], dilations=[2, 1])
    block(net, x, 172, size=2, strides=[3, 2])  # in bytes too, that is more than the cache holds
    pointwise(net, depthwise(net, net.op("Concat", *[x] * 8, axis=1), pads=[1] * 4), 7)
    return net


def chains(report):
    return [layer.kernel for layer in report.layers if ", " in layer.kernel]


@pytest.mark.parametrize(
    ("kind", "precision"),
    [(Net, "f32"), (Net, "int8"), pytest.param(OpenNet, "f32", marks=pytest.mark.thorough)],
)
def test_any_number_of_threads_gives_the_bits_of_the_separate_kernels(kind, precision, tmp_path):
    net = network(kind)
    options = {"calibration": [net.inputs], "min_cosine": 0.9} if precision == "int8" else {}
    report, path = build_here(net, tmp_path, precision=precision, **options)
    assert [x.verdict for x in report.comparisons] == ["passed"] * 3
    names = [name.replace("int8 ", "") for name in chains(report)]
    assert sorted(names) == [
        "depthwise, gemm",
        *["gemm, depthwise, gemm"] * 3,
        "gemm, window, gemm",
    ]
    # With 64, each has too few lines, and the separate kernels run.
    apart, *others = (tensormill.load(path, threads) for threads in (64, 1, 2, 5))
    sizes = [(1, 3, 19, 15), (3, 3, 150, 9)] * (kind is OpenNet)
    for inputs in net.inputs, *({"image": net.normal(*size)} for size in sizes):
        expected = apart.run(inputs)
        for model in others:
            np.testing.assert_equal(model.run(inputs), expected)


def test_the_report_has_all_the_work_and_every_layer(tmp_path, monkeypatch):
    net = Net()
    net.op("GlobalMaxPool", block(net, net.random(1, 12, 40, 40), pads=[1] * 4))
    together = build_here(net, tmp_path)[0].layers
    monkeypatch.setattr(lowering, "chained", lambda graph, groups, cpu: groups)
    apart = build_here(net, tmp_path)[0].layers
    assert [x.name for x in together] == [x.name for x in apart]
    assert [x.runs_in for x in together] == ["", "Conv0", "Conv0", ""]
    assert together[0].macs == sum(x.macs for x in apart)


def test_a_tensor_that_is_read_elsewhere_is_kept(tmp_path):
    net = Net()
    wide = pointwise(net, net.random(1, 12, 40, 40), 92)
    pointwise(net, depthwise(net, wide, pads=[1] * 4), 12)
    net.op("Neg", wide)
    report, path = build_here(net, tmp_path)
    assert chains(report) == ["depthwise, gemm"]
    net.assert_gives(tensormill.load(path).run(net.inputs))


def test_what_is_constant_stays_out_of_a_chain(tmp_path):
    net = Net()
    wide = net.op("Conv", net.normal(1, 8, 50, 50), net.normal(21, 8, 1, 1))
    net.op("Conv", wide, net.random(21, 1, 3, 3), group=21, pads=[1] * 4)
    assert not chains(build_here(net, tmp_path)[0])
