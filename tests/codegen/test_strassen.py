"""Strassen's method: its results, and where it must not be used."""

import platform

import numpy as np
import pytest

import tensormill
from support import Net, loaded

DEPTH, COLUMNS = 514, 774  # neither half is a whole number of vectors
# With wide vectors, it takes a larger product to pay.
NARROW = "cpu:x86-64-v2" if platform.machine() == "x86_64" else "cpu"


def layer(*rows, norm=True, scales=1):
    net = Net()
    x = net.random(*rows, DEPTH)
    if norm:
        x = net.op("LayerNormalization", x, 1 + net.normal(DEPTH, scale=0.1))
    product = net.op("MatMul", x, net.normal(DEPTH, COLUMNS, scale=0.05) * np.float32(scales))
    net.op("Add", net.op("Add", product, net.normal(COLUMNS)), net.random(*rows, COLUMNS))
    return net


def kernels(report):
    return {each["kernel"] for each in report["layers"]}


@pytest.mark.parametrize("rows", [(200,), (1, 197), (3, 101)])
def test_it_gives_the_product_with_its_epilogue(rows):
    assert "strassen" in kernels(layer(*rows).check(target=NARROW))


def test_a_nan_stays_within_its_item_of_the_batch():
    net = layer(2, 101)
    build = tensormill.compile(net.model(), target=NARROW, inputs=net.inputs)
    assert "strassen" in kernels(build.report)
    (clean,) = loaded(build).run(net.inputs).values()
    net.inputs["input0"][0, -1, 0] = np.nan
    (spoiled,) = loaded(build).run(net.inputs).values()
    assert np.isnan(spoiled[0, -1]).all()
    np.testing.assert_array_equal(spoiled[0, :-1], clean[0, :-1])
    np.testing.assert_array_equal(spoiled[1], clean[1])


@pytest.mark.parametrize(
    ("net", "options"),
    [
        pytest.param(lambda: layer(200, norm=False), {}, id="inputs of any size"),
        pytest.param(
            lambda: layer(200, scales=np.logspace(0, 4, COLUMNS)), {}, id="uneven weights"
        ),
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
