"""Strassen's method: its results, and where it must not be used."""

import platform

import numpy as np
import pytest

import tensormill
from support import Net, assert_close, loaded, run_onnxruntime

DEPTH, COLUMNS = 514, 774  # neither half is a whole number of vectors
IN_FOUR = 528, 784
HALF_LARGE = np.where(np.arange(DEPTH) < DEPTH // 2, 200, 1)
# With wide vectors, it takes a larger product to pay.
NARROW = "cpu:x86-64-v2" if platform.machine() == "x86_64" else "cpu"


def layer(*rows, norm=True, gains=1, shift=0, scales=1, size=(DEPTH, COLUMNS)):
    net, (depth, columns) = Net(), size
    x = net.random(*rows, depth)
    if norm:
        x = net.op("LayerNormalization", x, (1 + net.normal(depth, scale=0.1)) * np.float32(gains))
        x = net.op("Add", x, np.asarray(shift, np.float32))
    product = net.op("MatMul", x, net.normal(depth, columns, scale=0.05) * np.float32(scales))
    net.op("Add", net.op("Add", product, net.normal(columns)), net.random(*rows, columns))
    return net


def kernels(report):
    return {each["kernel"] for each in report["layers"]}


@pytest.mark.parametrize("rows", [(200,), (1, 197), (3, 101)])
def test_it_gives_the_product_with_its_epilogue(rows):
    assert "strassen" in kernels(layer(*rows).check(target=NARROW))


@pytest.mark.parametrize("rows", [(200,), (3, 101)])
def test_sizes_that_divide_by_four_are_cut_into_sixteen_blocks(rows):
    (choice,) = layer(*rows, size=IN_FOUR).check(target=NARROW)["choices"].values()
    assert choice.startswith("strassen parts=4")


@pytest.mark.parametrize(
    ("rows", "spoilt"), [((2, 101), (0, 100)), ((200,), (4,)), ((100, 2), (5, 1))]
)
def test_a_nan_stays_in_its_row(rows, spoilt):
    net = layer(*rows, size=IN_FOUR)
    build = tensormill.compile(net.model(), target=NARROW, inputs=net.inputs)
    assert "strassen" in kernels(build.report)
    (expected,) = loaded(build).run(net.inputs).values()
    net.inputs["input0"][*spoilt, 0] = expected[spoilt] = np.nan
    (got,) = loaded(build).run(net.inputs).values()
    np.testing.assert_allclose(got, expected, atol=1e-4, equal_nan=True)


def test_a_tiny_row_is_not_drowned_by_its_neighbour():
    net = layer(200)
    net.inputs["input0"][::2] *= 1e-9  # which is far below the norm's epsilon
    product = net.tensors[2]
    build = tensormill.compile(net.model(product), target=NARROW, verify=False)
    assert "strassen" in kernels(build.report)
    expected = run_onnxruntime(net.model(product), net.inputs)[product.name]
    assert_close(loaded(build).run(net.inputs)[product.name][::2], expected[::2])


def mixing_tokens():
    net = Net()
    gains = np.where(np.arange(200) % 16, 1, 1e4).astype(np.float32)
    x = net.op("LayerNormalization", net.random(DEPTH, 200), gains)
    net.op("MatMul", net.op("Transpose", x, perm=[1, 0]), net.normal(DEPTH, COLUMNS))
    return net


@pytest.mark.parametrize(
    ("net", "options"),
    [
        pytest.param(lambda: layer(200, norm=False), {}, id="inputs of any size"),
        pytest.param(
            lambda: layer(200, scales=np.logspace(0, 4, COLUMNS)), {}, id="uneven weights"
        ),
        pytest.param(
            lambda: layer(200, gains=HALF_LARGE, scales=1 / HALF_LARGE[:, None]),
            {},
            id="gains that the weights undo",
        ),
        pytest.param(lambda: layer(200, shift=np.eye(200, 1) * -1e9), {}, id="one large row"),
        pytest.param(mixing_tokens, {}, id="gains that become rows"),
        pytest.param(lambda: layer(4), {}, id="few rows"),
        pytest.param(lambda: layer(200), {"winograd": False}, id="switched off"),
    ],
)
def test_the_plain_product_stays(net, options):
    net = net()
    build = tensormill.compile(
        net.model(), target=NARROW, inputs=net.inputs, verify=False, **options
    )
    assert kernels(build.report) & {"gemm", "strassen"} == {"gemm"}


def test_a_reports_choices_tell_products_of_one_shape_apart():
    net, weights = Net(), np.random.default_rng(1).standard_normal((2, DEPTH, DEPTH), np.float32)
    x = net.op("MatMul", net.random(200, DEPTH), weights[0])
    net.op("MatMul", net.op("LayerNormalization", x, np.ones(DEPTH, np.float32)), weights[1])
    choices = tensormill.compile(net.model(), NARROW, verify=False).report["choices"]
    again = tensormill.compile(net.model(), NARROW, verify=False, choices=choices)
    assert len(choices) == 2 and kernels(again.report) >= {"gemm", "strassen"}
