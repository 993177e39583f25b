"""Winograd's inner product: its results, the rows that it skips, and where it is not used."""

import re
import zipfile

import numpy as np
import pytest

import tensormill
from compiling import build_here
from emulated_x86 import emulate
from support import Net, OpenNet, assert_like_onnxruntime, f32
from tensormill import targets
from tensormill.targets import cpus, host

ZEN_4, ZEN_5, NAME = "cpu:x86-64-v4-zen4", "cpu:x86-64-v4-zen5", "winograd inner product"
ROWS, DEPTH, COLUMNS = 45, 200, 328  # none fills its tiles, steps or vectors


@pytest.fixture
def target():
    return ZEN_4


on_both = pytest.mark.parametrize("target", [ZEN_4, ZEN_5])


@pytest.fixture
def build(monkeypatch, tmp_path, target):
    """It gives the report and the loaded model, which any processor with AVX2 runs."""
    cpu = targets.resolve(target)
    if host.obstacle(cpu.machine, cpu.features):
        emulate(monkeypatch, target)

    def build(net, **options):
        report, path = build_here(net, tmp_path, target, verify=False, **options)
        return report, tensormill.load(path, threads=2)

    return build


def methods(report):
    return {x.kernel for x in report.layers}


def product(change=lambda weights: weights, rows=ROWS):
    net = Net()
    net.op("MatMul", net.random(rows, DEPTH), f32(change(net.normal(DEPTH, COLUMNS, scale=0.05))))
    return net


def assert_as_good_as_direct(model, x, weights):
    """Each result's error must be a few roundings of its own terms, whatever the others' are."""
    (got,) = model.run({"input0": f32(x)}).values()
    terms = f32(x).astype(float)[:, :, None] * weights
    expected, is_finite = terms.sum(1), np.isfinite(terms.sum(1))
    np.testing.assert_array_equal(got[~is_finite], expected[~is_finite])
    assert (abs(got - expected) <= 1e-6 * abs(terms).sum(1))[is_finite].all()


@on_both
def test_rows_and_weights_of_any_size_keep_their_precision(build):
    units, sizes = np.logspace(-8, 8, DEPTH), np.logspace(-9, 3, COLUMNS)
    net = product(lambda weights: weights / units[:, None] * sizes)
    report, model = build(net)
    assert methods(report) == {NAME}
    x = abs(net.inputs["input0"]) * units * np.logspace(-20, 20, ROWS)[:, None]
    assert_as_good_as_direct(model, x, *net.weights.values())


@pytest.mark.filterwarnings("ignore:invalid value")
def test_odd_rows_are_summed_directly_and_leave_the_others_alone(build):
    def with_zeros(weights):
        weights[:5, 7] = weights[:, 9] = weights[11] = 0
        return weights

    net = product(with_zeros)
    (report, model), x = build(net), net.inputs["input0"]
    assert methods(report) == {NAME}
    (before,) = model.run(net.inputs).values()
    x[0], x[1] = 0, np.eye(DEPTH)[3]
    x[2, 0], x[3, 1], x[4, :2], x[5, 11] = np.nan, -np.inf, np.inf, np.inf
    x[6, 1], x[7, :5], x[8, 11], x[9] = 1e9, 1e7, 1e30, np.sign(x[9]) * 3e37
    assert_as_good_as_direct(model, x, *net.weights.values())
    (after,) = model.run(net.inputs).values()
    np.testing.assert_array_equal(after[10:], before[10:])


def test_large_inputs_do_not_drown_an_output_that_hardly_reads_them(build):
    def change(weights):
        weights[:6, :16] = np.sign(weights[:6, :16]) * 2e-4
        weights[:, 200:] *= 1e6
        return weights

    net = product(change)
    (report, model), x = build(net), net.inputs["input0"]
    assert methods(report) == {NAME}
    x[:, :6] *= 1e4
    x[0, 9] = 1e35
    (got,), (weights,) = model.run(net.inputs).values(), net.weights.values()
    terms = x.astype(float)[:, :, None] * weights[:, :200]
    assert (abs(got[:, :200] - terms.sum(1)) <= 1e-6 * abs(terms).sum(1)).all()


@pytest.mark.parametrize(("window", "stride"), [((1, 1), 2), ((1, 3), 1)])
def test_a_convolution_takes_any_size_with_its_epilogue(build, window, stride):
    net = OpenNet()
    weights, bias = net.normal(264, 150, *window, scale=0.1), net.normal(264)
    pads = [0, window[1] // 2] * 2
    x = net.op("Conv", net.random(1, 150, 20, 20), weights, bias, strides=[stride] * 2, pads=pads)
    net.op("Relu", x)
    report, model = build(net)
    assert NAME in methods(report)
    for size in (1, 150, 20, 20), (1, 150, 1, 1), (3, 150, 9, 23):
        inputs = {"input0": net.normal(*size)}
        assert_like_onnxruntime(model.run(inputs), net.model(), inputs)


@pytest.mark.parametrize(("depth", "columns"), [(514, 774), (640, 704)])
def test_after_a_layer_norm_it_does_the_products_of_strassens_method(build, depth, columns):
    net = Net()
    x = net.op("LayerNormalization", net.random(2, 101, depth), 1 + net.normal(depth, scale=0.1))
    for scale in 1e-6, 30:
        net.op("MatMul", x, net.normal(depth, columns, scale=scale))
    model = net.model()
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    net.model = lambda: model
    report, loaded = build(net)
    assert [x.split()[0] for x in report.choices.values() if "paired" in x] == ["strassen"]
    for length in 101, 128, 3:
        inputs = {"input0": net.normal(2, length, depth)}
        assert_like_onnxruntime(loaded.run(inputs), model, inputs)
        # Two outliers in one pair are the worst case, for which the manual gives this bound.
        inputs["input0"][0, 1, :2] = 1e3
        assert_like_onnxruntime(loaded.run(inputs), model, inputs, 1e-4)


@on_both
def test_products_with_and_without_pairs_may_share_their_rows(build):
    net = Net()
    x = net.op("LayerNormalization", net.random(200, 640), 1 + net.normal(640, scale=0.1))
    first, second, third = net.normal(3, 640, 704)
    for weights in first, second * (second > -1) * np.resize(f32([1, 1e3]), 704), third:
        net.op("MatMul", x, weights)
    report, model = build(net)
    assert sorted("paired" in x for x in report.choices.values()) == [False, True]
    assert methods(report) >= {"strassen"} and not methods(report) & {"gemm", NAME}
    net.assert_gives(model.run(net.inputs))


def before_a_step():
    net = product()
    net.op("Floor", net.tensors[-1])
    return net


@pytest.mark.parametrize(
    ("net", "options"),
    [
        pytest.param(lambda: product(lambda w: w * (w > -0.05)), {}, id="pruned"),
        pytest.param(lambda: product(lambda w: np.round(w * 100)), {}, id="whole numbers"),
        pytest.param(before_a_step, {}, id="before a step"),
        pytest.param(lambda: product(rows=4), {}, id="few rows"),
        pytest.param(product, {"winograd": False}, id="switched off"),
    ],
)
def test_the_plain_product_stays(build, net, options):
    assert methods(build(net(), **options)[0]) == {"gemm"}


@pytest.mark.parametrize(("target", "is_folded"), [(ZEN_4, True), (ZEN_5, False)])
def test_only_zen_4_has_the_broadcasts_within_its_additions(tmp_path, target, is_folded):
    _, path = build_here(product(), tmp_path, target, verify=False)
    assembly = zipfile.ZipFile(path).read("stages/assembly.s").decode()
    assert (len(re.findall(r"vaddps.*1to16", assembly)) >= 24) == is_folded


@pytest.mark.parametrize(
    ("more", "chosen"),
    [({"sse4a"}, ZEN_4), ({"sse4a", "avx_vnni"}, ZEN_5), ({"avx_vnni"}, "cpu:x86-64-v4-vnni")],
)
def test_it_is_the_default_only_on_amd(monkeypatch, more, chosen):
    monkeypatch.setattr(host, "features", lambda: {*targets.resolve(ZEN_4).features, *more})
    monkeypatch.setattr(host.platform, "machine", lambda: "x86_64")
    assert cpus.FAMILY.default().name == chosen


def test_a_bundle_for_a_fleet_takes_it_where_a_build_for_one_machine_would(tmp_path):
    report, path = build_here(net := product(), tmp_path, "cpu:x86-64")
    assert {ZEN_4, ZEN_5} < {x.name for x in report.levels}
    model = tensormill.load(path)
    for level in ZEN_4, ZEN_5:
        assert (model.level == level) == (targets.resolve("cpu").name == level)
    net.assert_gives(model.run(net.inputs))
