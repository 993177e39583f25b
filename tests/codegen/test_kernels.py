"""The tuned kernels, on sizes that leave a remainder in every loop."""

import numpy as np
import pytest

import tensormill
from support import Net, OpenNet, assert_close, f32, i64, kernels, loaded, run_onnxruntime, thorough
from tensormill_codegen.targets.cpu.kernels.cook_toom import Scheme


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 300, 1000), (7, 1, 3), (197, 67, 41), (13, 515, 270), (130, 1100, 50), (600, 9, 24)],
)
def test_matmul_with_a_fused_epilogue(rows, depth, columns):
    net = Net()
    product = net.op("MatMul", net.random(rows, depth), net.normal(depth, columns))
    net.op(
        "Relu",
        net.op("Add", net.op("Add", product, net.normal(columns)), net.random(rows, columns)),
    )
    (layer,) = net.check()["layers"]
    assert layer["fused"] == ["matmul", "add", "add", "max"]
    assert layer["macs"] == rows * depth * columns


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_matmul_of_other_types(dtype):
    net = Net()
    net.op(
        "MatMul",
        *(net.input(net.normal(*s, scale=99).astype(dtype)) for s in [(3, 1, 9, 11), (2, 11, 7)]),
    )
    net.check(tolerance=1e-12)


@pytest.mark.parametrize(
    ("shape", "outputs", "pads", "method"),
    [
        ((1, 33, 30, 27), 41, [1, 1, 1, 1], "winograd 4x4"),
        ((3, 32, 13, 18), 32, [0, 2, 1, 0], "winograd 4x4"),
        ((1, 40, 150, 130), 40, [1, 1, 1, 1], "winograd 4x4"),
        ((1, 90, 70, 66), 101, [1, 1, 1, 1], "winograd 4x4"),
        ((3, 384, 6, 5), 384, [1, 1, 1, 1], "winograd 2x2"),
        ((1, 8, 30, 30), 8, [1, 1, 1, 1], "gemm"),
    ],
)
def test_winograd_is_used_where_it_wins(shape, outputs, pads, method):
    net = Net()
    conv = net.op("Conv", net.random(*shape), net.normal(outputs, shape[1], 3, 3), pads=pads)
    net.op("Relu", net.op("Add", conv, net.random(*conv.shape)))
    assert kernels(net.check(tolerance=1e-4))[0] == method


WINDOWS = [(w, s) for w in range(2, 9) for s in range(1, w) if Scheme.every(w, s)]


@pytest.mark.parametrize(("window", "stride"), [(3, 2), *thorough(*{*WINDOWS} - {(3, 1), (3, 2)})])
def test_every_scheme_of_winograds_takes_open_sizes_and_keeps_a_nan_in_its_windows(window, stride):
    net, settings = OpenNet(), {"strides": [stride] * 2, "pads": [1, 0, 0, 1]}
    x = net.random(1, 65, 40, 43)
    net.op("Conv", x, net.normal(67, 65, window, window), name="y", **settings)
    (key,) = tensormill.compile(net.model(), inputs=net.inputs, verify=False).report["choices"]
    for m in (scheme.m for scheme in Scheme.every(window, stride)):
        choices = {key: f"winograd={m} rows=2 vectors=1"}
        build = tensormill.compile(net.model(), inputs=net.inputs, choices=choices)
        assert kernels(build.report)[0] == f"winograd {m}x{m}"
        model = loaded(build, threads=2)
        for height in range(window, window + 9):
            x = net.normal(2, 65, height, 24 - height // 2)
            x[1, 3, height // 2, -1], x[0, 0, -1, 0], x[0, :, :, 3:9] = np.nan, 1e8, 0
            expected = run_onnxruntime(net.model(), {"input0": x})["y"]
            found, is_plain = model.run({"input0": x})["y"], ~(np.abs(expected) > 1e3)
            assert_close(found[is_plain], expected[is_plain], 1e-4)
            assert not found[expected == 0].any()


@pytest.mark.parametrize(
    ("window", "stride", "dilation"), [(3, 1, 1), (3, 2, 1), (5, 1, 2), (13, 1, 1)]
)
def test_depthwise_convolution(window, stride, dilation):
    net = Net()
    settings = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [window // 2] * 4}
    conv = net.op(
        "Conv", net.random(2, 21, 17, 19), net.normal(21, 1, window, window), group=21, **settings
    )
    net.op("Clip", conv, f32(0), f32(6))
    assert kernels(net.check())[0] == "depthwise"


def test_a_convolution_chain_copies_only_its_input_and_output():
    net = Net()
    x = net.op("Conv", net.random(1, 3, 20, 20), net.normal(8, 3, 3, 3), pads=[1] * 4)
    branches = [net.op("Conv", x, net.normal(8, 8, k, k), pads=[k // 2] * 4) for k in (1, 3)]
    net.op("MaxPool", net.op("Concat", *branches, axis=1), kernel_shape=[3, 3], pads=[1] * 4)
    assert kernels(net.check()) == ["gemm", "gemm", "gemm", "window", "copy"]


@pytest.mark.parametrize(("queries", "keys", "depth"), [(1, 9, 64), (37, 37, 20), (310, 45, 32)])
@pytest.mark.parametrize("guarded", [False, True])
def test_attention_with_a_row_that_is_all_masked(queries, keys, depth, guarded):
    net = Net()
    mask = np.where(net.rng.random((2, 1, queries, keys)) < 0.4, f32(-np.inf), f32(0))
    mask[0, 0, 0] = -np.inf
    key = net.op("Transpose", net.random(2, keys, 3, depth), perm=[0, 2, 3, 1])
    scores = net.op("Mul", net.op("MatMul", net.random(2, 3, queries, depth), key), f32(0.2))
    weights = net.op("Softmax", net.op("Add", scores, net.input(mask)))
    if guarded:
        weights = net.op("Where", net.op("IsNaN", weights), f32(0), weights)
    result = net.op("MatMul", weights, net.random(2, 3, keys, depth))
    assert np.isnan(result.array[0, 0, 0, 0]) != guarded
    assert kernels(net.check())[0] == "attention"


def test_layer_norm_stays_accurate_when_the_mean_dwarfs_the_spread():
    net = Net()
    x = net.normal(3, 5003) + f32([[5000], [-3000], [0]])
    net.op("LayerNormalization", net.input(x), np.ones(5003, np.float32), name="y")
    exact = (x - x.mean(1, float, keepdims=True)) / np.sqrt(x.var(1, float, keepdims=True) + 1e-5)
    result = loaded(tensormill.compile(net.model())).run(net.inputs)["y"]
    np.testing.assert_allclose(result, exact, atol=3e-4)


def test_long_sums_do_not_drift():
    net = Net()
    x = net.input(np.full((1_000_000, 3), 0.1, np.float32))
    net.op("ReduceSum", x, i64([0]), name="columns")
    net.op("ReduceSum", x, name="all")
    net.op("MatMul", net.op("Transpose", x), np.ones((1_000_000, 2), np.float32), name="product")
    image = net.op("Reshape", x, i64([1, 3, 1000, 1000]))
    net.op("Conv", image, np.ones((1, 3, 999, 999), np.float32), strides=[2, 2], name="conv")
    results = loaded(tensormill.compile(net.model(), verify=False)).run(net.inputs)
    assert_close(results["product"], f32([[1e5] * 2] * 3), 5e-5)
    assert_close(results["conv"], f32([[[[0.3 * 999**2]]]]), 5e-5)
    assert_close(results["columns"], f32([[1e5] * 3]), 1e-6)
    assert_close(results["all"], f32([[3e5]]), 1e-6)


def test_selection_keeps_the_order_of_equals():
    net = Net()
    x = net.input(f32(net.rng.integers(0, 4, (5, 70))))
    for largest in (0, 1):
        for k in (1, 2, 7, 8, 30, 70):
            net.op("TopK", x, i64([k]), largest=largest, outputs=2)
        net.op("ArgMax" if largest else "ArgMin", x, axis=1, select_last_index=largest)
    net.check()


def test_a_long_elementwise_chain_is_cut_into_few_kernels():
    net = Net()
    x = net.random(70_001)
    for _ in range(50):
        x = net.op("Tanh", net.op("Add", x, f32(0.1)))
    assert kernels(net.check()) == ["elementwise"] * 4


def test_winograd_at_a_stride_goes_over_a_large_image_in_bands():
    net = Net()
    net.op("Conv", net.random(1, 130, 150, 61), net.normal(140, 130, 3, 3), strides=[2, 2])
    assert kernels(net.check(tolerance=1e-4))[0].startswith("winograd")


def test_same_padding_may_be_open_and_always_zero():
    net, settings = OpenNet(), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}
    net.op("MaxPool", net.random(1, 8, 9, 10), kernel_shape=[2, 2], **settings)
    assert net.check()["compared_sizes"]


@pytest.mark.parametrize("kind", [Net, OpenNet])
def test_a_few_planes_become_pixels(kind):
    net = kind()
    x = net.random(2, 4, 47, 51)
    for channels in 2, 3, 4:
        planes = net.op("Slice", x, i64([0]), i64([channels]), i64([1]))
        net.op("Transpose", net.op("Mul", planes, net.normal(channels, 1, 1)), perm=[0, 2, 3, 1])
    build = tensormill.compile(net.model(), inputs=net.inputs)
    net.assert_gives(loaded(build, threads=2).run(net.inputs))
