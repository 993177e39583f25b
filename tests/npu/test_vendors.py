"""Sophgo's and Arm's own tools."""

import io
import json

import numpy as np
import pytest

import npus
import tensormill
from compiling import build_here
from forking import cli
from support import DIGITS, DIGITS_SAMPLES, Net, f32, thorough, verdicts
from tensormill.targets import toolchains

TEST = dict(np.load(DIGITS_SAMPLES))
FEW = [{"image": x[None]} for x in TEST["image"].reshape(-1, 1, 8, 8)[:8]]


def compiled(folder, target, precision):
    npus.require(target)
    options = {"calibration": DIGITS_SAMPLES, "validation": FEW} if precision == "int8" else {}
    build = tensormill.compile(DIGITS, target, precision, **options)
    build.save(bundle := folder / "digits.mill")
    assert build.report["ran_on"] == "vendor-simulator"
    assert "failed" not in verdicts(build) and build.report["outputs"][0]["cosine"] > 0.99
    return build, bundle


@pytest.mark.parametrize("precision", ["int8", *thorough("f32", "f16")])
def test_sophgo_runs_the_example(tmp_path, precision):
    build, bundle = compiled(tmp_path, "sophgo", precision)
    assert build.report.get("fallbacks", []) == [] and npus.member(bundle, "part0.bmodel")
    assert (
        f'module.mode = "{precision.upper()}"'
        in npus.member(bundle, "stages/sophgo-tpu.mlir").decode()
    )
    assert (verdicts(build)[-1] == "passed") == (precision == "f32")


def test_ethos_u_runs_the_example_and_has_a_command_stream(tmp_path):
    build, bundle = compiled(tmp_path, "ethos-u", "int8")
    assert verdicts(build) == ["passed"] * 3
    assert sum(x.get("macs", 0) for x in build.report["fallbacks"]) == 0
    assert any("has not been run" in note for note in build.report["notes"])
    assert np.load(io.BytesIO(npus.member(bundle, "part0.vela.npz")))["cmd_data"].nbytes > 100


@pytest.mark.parametrize("seed", [0, 1, *thorough(2)])
def test_random_layers_are_bit_exact_on_arms_reference_model(tmp_path, seed):
    npus.require("ethos-u")
    net = npus.random_cnn(seed)
    npus.assert_bit_exact(npus.built(net, tmp_path, "ethos-u")[1], tmp_path, net.inputs)


@pytest.mark.thorough
@pytest.mark.parametrize("seed", [0, *thorough(1, 2)])
def test_random_layers_agree_on_sophgos_simulator(tmp_path, seed):
    npus.require("sophgo")
    npus.built(npus.random_cnn(seed), tmp_path, "sophgo", "f32")


@pytest.mark.parametrize("chip", ["u55-128", "u65-256", "u85-256"])
def test_ethos_u_counts_weights_as_constants_and_feature_maps_as_arena(tmp_path, chip):
    npus.require("ethos-u")
    net = Net()
    net.op("Conv", net.random(1, 8, 96, 96), net.normal(8, 8, 1, 1))
    options = {"precision": "int8", "calibration": [net.inputs], "verify": False}
    report, _ = build_here(net, tmp_path, f"ethos-u:{chip}", **options)
    assert report.constants_bytes < 4096 and report.arena_bytes >= 8 * 96 * 96


def test_ethos_u_is_not_given_a_scale_that_broadcasts(tmp_path):
    npus.require("ethos-u")
    net = Net()
    x = net.random(1, 4, 8, 8)
    x = net.op("Add", *(net.op("Conv", x, net.normal(n, 4, 3, 3)) for n in (1, 8)))
    x = net.op("Relu", net.op("Mul", x, np.abs(net.normal(8, 1, 1))))
    net.op("Conv", x, net.normal(4, 8, 1, 1))
    npus.built(net, tmp_path, "ethos-u")


def test_sophgo_is_not_given_what_it_aborts_on(tmp_path):
    npus.require("sophgo")
    net = Net()
    positive = net.op("MatMul", net.input(f32([[1, 2, 3]])), f32([[1, 2], [3, 4], [5, 6]]))
    column = net.op("MatMul", net.random(9, 4), net.normal(4, 1))
    net.op("Slice", net.op("Reshape", column, np.array([9])), np.array([2]), np.array([6]))
    vector = net.op("Relu", net.op("MatMul", net.random(16), net.normal(16, 8)))
    net.op("MatMul", vector, net.normal(8, 4))
    masked = net.op(
        "Add", net.op("MatMul", net.random(2, 8), net.normal(8, 2, scale=0.3)), f32([0, -1e9])
    )
    net.op("Softmax", masked)
    report, _ = build_here(net, tmp_path, "sophgo", precision="int8", calibration=[net.inputs])
    assert positive.name in [x.name for x in report.outputs]
    assert min(x.cosine for x in report.outputs) > 0.99


def test_without_its_toolchain_a_target_says_how_to_get_it(tmp_path, cache, monkeypatch):
    monkeypatch.setenv(toolchains.VARIABLE, str(tmp_path / "none"))
    done = cli("compile", DIGITS, "-o", tmp_path / "m.mill", "--target", "sophgo")
    assert done.returncode == 2 and "tensormill toolchain install sophgo" in done.stderr
    listed = {x["name"]: x for x in json.loads(cli("targets", "--json").stdout)}
    assert not listed["sophgo:bm1684x"]["runs_here"] and listed["tpu:edge"]["runs_here"]
    for arguments, words in (["vitis"], "ethos-u"), (["sophgo", "--python", "sh"], "Python 3.10"):
        done = cli("toolchain", "install", *arguments)
        assert done.returncode == 2 and words in done.stderr
