"""Whole graphs on lavapipe, and on the lane model for the targets that nothing here can run."""

import gc
from dataclasses import replace

import numpy as np
import pytest

import gpus
import tensormill
from compiling import build_here, bundle_of_graph
from forking import cli
from random_graphs import random_net
from support import (
    DIGITS,
    SMALL,
    Net,
    assert_close,
    f32,
    i64,
    loaded,
    run_onnxruntime,
    saved,
    thorough,
    verdicts,
)
from tensormill.common.messages import to_dict
from tensormill.ir import top
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.ir.value import TensorType
from tensormill.tensors import F32
from tensormill_codegen.targets.gpu import emitting, mapping, matrix_units, tilings

BOTH = ["vulkan", "cuda:sm_80"]


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--graphs") // 6))


@pytest.fixture
def check(tmp_path, monkeypatch):
    def check(net, target, tolerance=2e-5, **options):
        gpus.use(target, monkeypatch)
        report, bundle = build_here(net, tmp_path, target, **options)
        assert [x.verdict for x in report.comparisons] == ["passed"] * 3, report.comparisons
        net.assert_gives(tensormill.load(bundle).run(net.inputs), tolerance=tolerance)
        return to_dict(report)

    return check


def small_network():
    net = Net()
    x = net.op(
        "Relu",
        net.op(
            "Conv", net.random(2, 3, 13, 9), net.normal(20, 3, 3, 3), net.normal(20), pads=[1] * 4
        ),
    )
    y = net.op("Conv", x, net.normal(20, 10, 3, 2, scale=0.2), pads=[1, 1, 1, 0], group=2)
    x = net.op("MaxPool", net.op("Add", x, y), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.op("Conv", x, net.normal(20, 1, 3, 3), group=20, dilations=[2, 1])
    net.op("Softmax", net.op("MatMul", net.op("Flatten", x), net.normal(180, 37, scale=0.003)))
    return net


@pytest.mark.parametrize(
    "target", ["vulkan", "cuda:sm_80", "rocm:gfx1100", *thorough("cuda:sm_90a", "rocm:gfx90a")]
)
def test_a_network_in_f16(check, target):
    report = check(small_network(), target, tolerance=4e-3, precision="f16")
    methods = {x["kernel"].removeprefix("split ") for x in report["layers"]}
    unit = tensormill.targets.resolve(target).matrix_unit
    assert methods >= {f"gemm on {unit}" if unit else "gemm", "direct", "window", "rows"}


def encoder_layer(packed):
    """Its projections are three products, or with `packed`, slices of one."""
    net = Net()

    def linear(x, width):
        product = net.op("MatMul", x, net.normal(x.shape[-1], width, scale=x.shape[-1] ** -0.5))
        return net.op("Add", product, net.normal(width, scale=0.1))

    x = net.op("LayerNormalization", net.random(1, 70, 64), net.normal(64), name="normed")
    parts = (
        net.op("Split", linear(x, 192), axis=2, outputs=3)
        if packed
        else [linear(x, 64) for _ in "qkv"]
    )
    heads = (net.op("Reshape", part, i64([1, 70, 2, 32])) for part in parts)
    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    q, k, v = (net.op("Transpose", head, perm=order) for head, order in zip(heads, orders))
    scores = net.op("Softmax", net.op("Mul", net.op("MatMul", q, k), f32(0.1)))
    mixed = net.op("Transpose", net.op("MatMul", scores, v), perm=orders[0])
    net.op("Add", x, linear(net.op("Reshape", mixed, i64([1, 70, 64])), 64))
    return net


@pytest.mark.parametrize(("target", "packed"), [("cuda:sm_90a", False), ("rocm:gfx90a", True)])
def test_an_encoder_layer_in_f16_is_four_kernels(check, target, packed):
    report = check(encoder_layer(packed), target, tolerance=4e-3, precision="f16")
    run = [layer for layer in report["layers"] if layer["kernel"]]
    assert [x["kernel"].split()[0] for x in run] == ["rows", "gemm", "attention", "gemm"]
    assert all(x["fused"][-1] == "cast" for x in run[:3])


@pytest.mark.parametrize("target", ["cuda:sm_90a", *thorough(*BOTH, "rocm:gfx90a", "rocm:gfx1100")])
def test_an_encoder_layer_in_bf16_takes_values_beyond_f16(check, target):
    net = encoder_layer(packed=False)
    net.weights[[node for node in net.nodes if node.op_type == "Add"][2].input[1]][0] = 1e5
    net.tensors[-1].array[...] = run_onnxruntime(net.model(), net.inputs)[net.tensors[-1].name]
    report = check(net, target, tolerance=3e-2, precision="bf16")
    on_unit = [key for key in report["choices"] if key.endswith("bfloat16")]
    assert len(on_unit) == 3 * (target != "vulkan")


@pytest.mark.parametrize(
    "target", ["cuda:sm_80", "rocm:gfx942", *thorough("vulkan", "rocm:gfx90a", "rocm:gfx1100")]
)
def test_int8_is_exact_on_the_integer_units(check, target):
    """The comparison holds each quantized tensor to the evaluator's integers."""
    net = Net()
    x = net.op(
        "Relu", net.op("Conv", net.random(1, 32, 9, 8), net.normal(48, 32, 3, 3), pads=[1] * 4)
    )
    x = net.op("Relu", net.op("Conv", x, net.normal(64, 48, 1, 1, scale=0.1)))
    rows = net.op("Reshape", net.op("Transpose", x, perm=[0, 2, 3, 1]), i64([72, 64]))
    net.op("MatMul", rows, net.normal(64, 37))
    report = check(net, target, 0.15, precision="int8", calibration=[net.inputs], min_cosine=0.99)
    unit = tensormill.targets.resolve(target).matrix_unit
    products = [
        x["kernel"].removeprefix("split ") for x in report["layers"] if "gemm" in x["kernel"]
    ]
    assert products == [f"gemm on {unit}" if unit else "gemm"] * 3


def test_a_table_keeps_an_attention_in_f32_with_its_projection(check):
    net = encoder_layer(packed=False)
    layers = dict.fromkeys(
        [node.output[0] for node in net.nodes if node.op_type == "MatMul"][:1], "f32"
    )
    report = check(net, "cuda:sm_80", tolerance=4e-3, precision="f16", layer_precisions=layers)
    assert any(key.startswith("attention") and key.endswith("float32") for key in report["choices"])


def test_calibration_keeps_an_attention_in_f32_that_would_overflow(check):
    net = encoder_layer(packed=False)
    bias = [node for node in net.nodes if node.op_type == "Add"][2]
    net.weights[bias.input[1]][0] = 1e5
    net.tensors[-1].array[...] = run_onnxruntime(net.model(), net.inputs)[net.tensors[-1].name]
    report = check(net, "cuda:sm_80", tolerance=4e-3, precision="f16", calibration=[net.inputs])
    assert any(key.startswith("attention") and key.endswith("float32") for key in report["choices"])
    with pytest.raises(tensormill.InputError, match="too large for f16"):
        check(net, "cuda:sm_80", precision="f16")


def test_an_overflow_names_its_layer_and_one_that_no_product_reads_is_none(tmp_path, monkeypatch):
    gpus.use("cuda:sm_80", monkeypatch)
    net = Net()
    doubled = net.op("Mul", net.random(2, 32), f32(2), name="doubled")
    net.op("MatMul", net.op("Slice", doubled, i64([0]), i64([1])), net.normal(32, 16))
    model = tensormill.load(build_here(net, tmp_path, "cuda:sm_80", precision="f16")[1])
    net.assert_gives(
        model.run({"input0": net.inputs["input0"] * f32([[1], [1e6]])}), tolerance=4e-3
    )
    with pytest.raises(tensormill.InputError, match=r"layer 'doubled'.*too large for f16"):
        model.run({"input0": net.inputs["input0"] * 1e6})


@pytest.mark.parametrize(
    ("version", "target", "words"),
    [
        (11070, "cuda:sm_80", "11.7, and 11.8 is the oldest"),
        (11080, "cuda:sm_90a", "not for any GPU"),
    ],
)
def test_an_old_driver_is_refused(version, target, words, tmp_path, monkeypatch):
    gpus.use(target, monkeypatch)
    monkeypatch.setattr(gpus.StandIn, "driver_version", version)
    x = top.Input("x", TensorType(F32, (3,)))
    with pytest.raises(tensormill.InputError, match=words):
        tensormill.load(bundle_of_graph(Graph([x], {"y": -x}), tmp_path, target))


@pytest.mark.parametrize("target", ["cuda:sm_80", "rocm:gfx90a", "rocm:gfx1100"])
@pytest.mark.parametrize("operand", ["left", "total"])
def test_the_lane_model_notices_a_wrong_layout(check, target, operand, monkeypatch):
    unit = matrix_units.BY_NAME[tensormill.targets.resolve(target).matrix_unit]
    right = getattr(unit, operand)
    wrong = replace(right, offsets=[*right.offsets[2:4], *right.offsets[:2], *right.offsets[4:]])
    monkeypatch.setitem(vars(unit), operand, wrong)
    monkeypatch.setattr(mapping.Mapping, "swizzled", lambda *_: None)  # so no ldmatrix reads it
    net = Net()
    net.op("MatMul", net.random(20, 40), net.normal(40, 24))
    with pytest.raises(tensormill.MismatchError):
        check(net, target, precision="f16")


@pytest.mark.parametrize(
    ("target", "error"), [("vulkan", tensormill.MismatchError), ("rocm:gfx90a", AssertionError)]
)
def test_a_missing_barrier_is_noticed(check, target, error, monkeypatch):
    monkeypatch.setattr(emitting, "barriers", lambda program, shared: set())
    net = Net()
    net.op("MatMul", net.random(20, 40), net.normal(40, 24))
    with pytest.raises(error, match=r"a race|binary disagrees"):
        check(net, target)


@pytest.mark.parametrize(
    ("target", "precision"),
    [("vulkan", "f32"), pytest.param("rocm:gfx90a", "f16", marks=pytest.mark.thorough)],
)
def test_a_products_candidates_agree(check, target, precision, monkeypatch):
    net = Net()
    net.op("Relu", net.op("MatMul", net.random(70, 270), net.normal(270, 45)))
    every, real = [], tilings.products
    monkeypatch.setattr(tilings, "products", lambda *x: every.append(real(*x)) or every[-1])
    ((key, _),) = check(net, target, 4e-3, precision=precision)["choices"].items()
    for stages, splits in (1, 2), (2, 1), (3, 4):
        tiling = [x for x in every[0] if x and (x.stages, x.splits) == (stages, splits)][-1]
        report = check(net, target, 4e-3, precision=precision, choices={key: str(tiling)})
        assert report["choices"] == {key: str(tiling)}


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize(("depth", "width", "guarded"), [(24, 24, True), (80, 70, False)])
def test_attention_with_edges_and_masked_rows(target, depth, width, guarded, tmp_path, monkeypatch):
    gpus.use(target, monkeypatch)
    rng = np.random.default_rng(0)
    shapes = {"q": (2, 37, depth), "k": (2, depth, 45), "v": (1, 45, width), "bias": (45,)}
    arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    arrays["k"][0, 0, 40] = arrays["v"][0, 40, 3] = np.nan
    arrays["keep"] = np.tri(37, 45, -2, bool)[:, ::-1].copy()
    q, k, v, bias, keep = inputs = [
        top.Input(n, TensorType(x.dtype, x.shape)) for n, x in arrays.items()
    ]
    graph = Graph(inputs, {"y": top.Attention(q, k, v, keep, bias, 0.2, -np.inf, guarded)})
    found = tensormill.load(bundle_of_graph(graph, tmp_path, target)).run(arrays)
    assert_close(found["y"], evaluate(graph, arrays)["y"])


@pytest.mark.parametrize("target", BOTH)
def test_random_graphs(check, target, seed):
    net = random_net(seed + 1000 * BOTH.index(target), steps=8)
    try:
        check(net, target, tolerance=2e-4)
    except tensormill.UnsupportedError as error:
        assert "vulkan has no float64" in str(error)
        assert any(x.array.dtype == np.float64 for x in net.tensors)


@pytest.mark.parametrize("target", ["vulkan", "rocm:gfx942"])
def test_a_bad_index_names_its_layer_and_the_next_run_is_good(target, tmp_path, monkeypatch):
    stand_ins, net = gpus.use(target, monkeypatch), Net()
    picked = net.op("Gather", net.normal(5, 3), net.input(i64([4, -5])), name="lookup")
    net.op("NonZero", net.op("Greater", picked, f32(0)))
    model = tensormill.load(build_here(net, tmp_path, target)[1])
    with pytest.raises(tensormill.InputError, match="an index is out of range"):
        model.run({"input0": i64([5, 0])})
    net.assert_gives(model.run(net.inputs))
    del model
    gc.collect()
    assert not any(each.memories or each.depth for each in stand_ins)


def test_several_shapes_on_vulkan_are_reported_as_emulated():
    gpus.require_vulkan()
    build = tensormill.compile(DIGITS, "vulkan", shapes={"image": [(1, 1, 8, 8), (3, 1, 8, 8)]})
    is_software = "llvmpipe" in build.report["device"]
    assert verdicts(build) == ["passed"] * 3
    assert build.report["ran_on"] == ("emulator" if is_software else "hardware")
    assert loaded(build).run({"image": np.ones((3, 1, 8, 8), F32)})["logits"].shape == (3, 10)


def test_more_blocks_than_one_axis_of_a_vulkan_grid_has(tmp_path):
    gpus.require_vulkan()
    x = top.Input("x", TensorType(F32, (66000, 3)))
    arrays = {"x": np.random.default_rng(0).standard_normal(x.shape, np.float32)}
    model = tensormill.load(
        bundle_of_graph(Graph([x], {"y": top.TopK(x, 1, True)}), tmp_path, "vulkan")
    )
    assert np.array_equal(model.run(arrays)["y"][:, 0], arrays["x"].argmax(1))


def test_a_loop_that_lavapipe_would_cut_short_is_not_run(check, tmp_path):
    net = Net()
    net.op("CumSum", net.input(np.ones(60_000, F32)), i64(0))
    if "llvmpipe" in check(net, "vulkan")["device"]:
        net.op("CumSum", net.input(np.ones(70_000, F32)), i64(0))
        report = build_here(net, tmp_path, "vulkan")[0]
        assert report.ran_on == "not-run" and "lavapipe stops" in report.comparisons[-1].detail


@pytest.mark.parametrize(
    ("target", "words"), [("vulkan", "no float64"), ("cuda:sm_80", "no tanh in float64")]
)
def test_what_a_gpu_lacks_is_refused_by_name(target, words):
    net = Net()
    net.op("Tanh", net.input(np.ones(3)), name="t")
    with pytest.raises(tensormill.UnsupportedError, match=f"layer .*: {target} has {words}"):
        tensormill.compile(net.model(), target)


def test_with_no_such_gpu_the_binary_is_not_run_and_says_so(tmp_path):
    target = next(
        x for x in ("rocm:gfx908", "rocm:gfx1100") if not tensormill.targets.device_for(x)
    )
    model = saved(SMALL, tmp_path / "m.onnx")
    done = cli("compile", model, "--target", target, "-o", tmp_path / "m.mill")
    assert done.returncode == 0 and "binary against optimized model: not made" in done.stderr
    assert "has never been run" in done.stderr
    assert "s_endpgm" in cli("inspect", tmp_path / "m.mill", "--stage", "assembly").stdout
    with pytest.raises(tensormill.InputError, match=f"cannot run .*{target}.* here"):
        tensormill.load(tmp_path / "m.mill")
