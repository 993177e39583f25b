"""One GPU bundle takes any batch and length."""

from types import SimpleNamespace

import numpy as np
import pytest

import gpus
import tensormill
from compiling import build_here, bundle_of_graph
from open_graphs import check_open_graph
from support import (
    Net,
    assert_close,
    describe,
    f32,
    i64,
    make_model,
    parsed,
    run_onnxruntime,
    thorough,
)
from tensormill import InputError
from tensormill.ir import top
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.ir.sizes import Symbol
from tensormill.ir.value import TensorType
from tensormill.runtime.gpu import launching
from tensormill.tensors import F32

LENGTH = Symbol("n", 0, 1 << 20, 5).size


def encoder():
    """A layer of a masked encoder with a mean over its tokens, and inputs of any size for it."""
    net = Net()

    def linear(x):
        return net.op("Add", net.op("MatMul", x, net.normal(64, 64, scale=0.12)), net.normal(64))

    x, mask = net.random(2, 9, 64), net.random(2, 9)
    x = net.op("LayerNormalization", x, net.normal(64, scale=0.3))
    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    heads = (net.op("Reshape", linear(x), i64([0, 0, 2, 32])) for _ in orders)
    q, k, v = (net.op("Transpose", head, perm=order) for head, order in zip(heads, orders))
    scores = net.op("Mul", net.op("MatMul", q, k), f32(0.1))
    weights = net.op("Softmax", net.op("Add", scores, net.op("Unsqueeze", mask, i64([1, 2]))))
    mixed = net.op("Transpose", net.op("MatMul", weights, v), perm=orders[0])
    y = net.op("Add", x, linear(net.op("Reshape", mixed, i64([0, 0, 64]))))
    names = [y.name, net.op("ReduceMean", y, axes=[1]).name]
    infos = [describe(n, x, ["batch", "length", *x.shape[2:]]) for n, x in net.inputs.items()]
    model = make_model(net.nodes, infos, names, net.weights, net.opset)

    def inputs(*sizes):
        return {n: net.normal(*sizes, *x.shape[2:]) for n, x in net.inputs.items()}

    return SimpleNamespace(model=lambda: model, inputs=net.inputs, at=inputs)


@pytest.mark.parametrize(
    "target", ["vulkan", *thorough("cuda:sm_90a", "cuda:sm_80", "rocm:gfx90a", "rocm:gfx1100")]
)
def test_an_encoder_at_mixed_sizes(target, tmp_path, monkeypatch):
    gpus.use(target, monkeypatch)
    report, bundle = build_here(net := encoder(), tmp_path, target, precision="f16")
    assert [x.verdict for x in report.comparisons] == ["passed"] * 3 and report.compared_sizes
    model = tensormill.load(bundle)
    for sizes in (1, 1), (1, 200), (3, 17), (1, 64):
        found = model.run(inputs := net.at(*sizes))
        for name, expected in run_onnxruntime(net.model(), inputs).items():
            assert_close(found[name], expected, 4e-3, f"{name} at {sizes}")
    assert [x.shape for x in model.run(net.at(0, 5)).values()] == [(0, 5, 64), (0, 1, 64)]
    with pytest.raises(InputError, match=r"axis 1 of input 'input1' is 4, but must equal axis 1"):
        model.run(net.at(1, 3) | {"input1": np.zeros((1, 4), F32)})


@pytest.mark.parametrize("target", ["vulkan", "cuda:sm_80"])
def test_sums_of_any_length(target, tmp_path, monkeypatch):
    """Two sets of shapes stay recorded, so that older ones have to be released."""
    stand_ins = gpus.use(target, monkeypatch)
    monkeypatch.setattr(launching, "_KEPT", 2)
    x, y = (
        top.Input("x", TensorType(F32, (20, LENGTH))),
        top.Input("y", TensorType(F32, (LENGTH, 24))),
    )
    outputs = {
        "product": top.Matmul(x, y),
        "softmax": top.Softmax(x),
        "sum": top.reduce(y, [0], "add"),
    }
    graph, rng = (
        Graph([x, y], outputs | {"count": top.iota(LENGTH) + LENGTH}),
        np.random.default_rng(0),
    )
    model, held = tensormill.load(bundle_of_graph(graph, tmp_path, target)), []
    for n in 130, 0, 1, 16, 17, 130:
        inputs = {"x": f32(rng.normal(size=(20, n))), "y": f32(rng.normal(size=(n, 24)))}
        found = model.run(inputs)
        for name, expected in evaluate(graph, inputs).items():
            assert_close(found[name], expected, label=f"{name} at {n}")
        held.append([len(each.memories) + len(each.handles) for each in stand_ins])
    assert held[2] == held[-1]


@pytest.mark.parametrize("target", ["vulkan", *thorough("cuda:sm_80")])
def test_random_graphs(target, tmp_path, monkeypatch):
    gpus.use(target, monkeypatch)
    seeds = range(6) if target == "vulkan" else range(6, 9)
    assert sum(check_open_graph(seed, tmp_path, runs=3, target=target) for seed in seeds)


def test_a_size_that_the_device_cannot_take_is_refused(tmp_path):
    gpus.require_vulkan()
    x = top.Input("x", TensorType(F32, (LENGTH,)))
    model = tensormill.load(
        bundle_of_graph(Graph([x], {"y": top.Scan(x, "add")}), tmp_path, "vulkan")
    )
    assert model.run({"x": np.ones(60_000, F32)})["y"][-1] == 60_000
    if "llvmpipe" in model._device.name:
        with pytest.raises(InputError, match="lavapipe stops"):
            model.run({"x": np.ones(70_000, F32)})


def open_model(net, *shapes):
    infos = [describe(name, x, shape) for (name, x), shape in zip(net.inputs.items(), shapes)]
    model = make_model(net.nodes, infos, net.nodes[-1].output, net.weights, net.opset)
    return SimpleNamespace(model=lambda: model, inputs=net.inputs)


def test_an_empty_piece_of_a_result_is_not_launched(tmp_path, monkeypatch):
    gpus.use("cuda:sm_80", monkeypatch)
    net = Net()
    net.op("Concat", net.random(2, 5, 8), net.random(2, 3, 8), axis=1)
    joining = open_model(net, [2, "past", 8], [2, "new", 8])
    model = tensormill.load(build_here(joining, tmp_path, "cuda:sm_80")[1])
    past, new = net.inputs
    (joined,) = model.run({past: net.inputs[past][:, :0], new: net.inputs[new]}).values()
    assert np.array_equal(joined, net.inputs[new])


def test_working_memory_that_indices_cannot_reach_is_refused(tmp_path, monkeypatch):
    gpus.use("cuda:sm_80", monkeypatch)
    net = Net()
    net.op("Conv", net.random(1, 1, 32, 32), net.normal(8, 1, 8, 8), strides=[8, 8])
    conv = open_model(net, ["batch", 1, 32, 32])
    model = tensormill.load(build_here(conv, tmp_path, "cuda:sm_80", precision="f16")[1])
    # Its copy with eight channels is over the limit, and no tensor of the model is.
    with pytest.raises(InputError, match="needs over 1073741824 elements"):
        model._engine._sizes(0, ((200_000, 1, 32, 32),))


def test_vulkan_resizes_an_open_axis_at_a_fixed_size(tmp_path):
    gpus.require_vulkan()
    net = Net()
    net.op("Resize", net.random(1, 2, 6, 7), None, f32([1, 1, 2, 2]), mode="linear")
    report, bundle = build_here(open_model(net, [1, 2, "height", "width"]), tmp_path, "vulkan")
    assert {x.verdict for x in report.comparisons} == {"passed"}
    assert not tensormill.load(bundle).inputs[0].is_open


def test_vulkan_sums_no_64_bit_integers(tmp_path):
    gpus.require_vulkan()
    net = Net()
    net.op("ReduceSum", net.input(i64([[1, 2], [3, 4]])), i64([1]))
    model = tensormill.load(build_here(open_model(net, [2, "n"]), tmp_path, "vulkan")[1])
    (total,) = model.run({model.inputs[0].name: np.zeros((2, 0), np.int64)}).values()
    assert total.tolist() == [[0], [0]]


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_onnxs_attention_with_an_open_length_and_a_mask_stores_no_scores(target, tmp_path):
    if target == "vulkan":
        gpus.require_vulkan()
    net, mask = Net(opset=23), np.tri(5, k=-1, dtype=bool)
    net.op("Attention", *(net.random(1, heads, 5, 16) for heads in (4, 2, 2)), net.input(mask))
    shapes = [*([1, heads, "n", 16] for heads in (4, 2, 2)), ["n", "n"]]
    report, _ = build_here(open_model(net, *shapes), tmp_path, target)
    assert {x.verdict for x in report.comparisons} == {"passed"}
    assert "attention" in {layer.kernel for layer in report.layers}


@pytest.mark.parametrize("target", ["rocm:gfx942", "cuda:sm_80", "vulkan"])
def test_a_deep_product_with_open_rows_is_still_tiled(target):
    model = parsed("(float[rows, 1536] x, float[1536, 384] w) => (y) { y = MatMul(x, w) }")
    inputs = {"x": np.ones((128, 1536), np.float32), "w": np.ones((1536, 384), np.float32)}
    report = tensormill.compile(model, target, inputs=inputs, verify=False).report
    assert "gemm" in report["layers"][-1]["kernel"]
