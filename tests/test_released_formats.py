"""What users stored with a release opens whole. The service's formats are in service/."""

import platform
import shutil

import pytest

import tensormill
from support import RELEASED, Net, assert_close, f32, loaded, parsed, verdicts
from tensormill import targets
from tensormill.inputs.precision_table import read_table

# Each stored bundle computes relu(x @ [[1, -2], [3, 4]] + [0.5, -9]).
X, Y = f32([[1, 2], [0, 3]]), f32([[7.5, 0], [9.5, 3]])
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it is for x86-64")


@on_x86
def test_bundle_1_with_two_signatures_and_a_length_that_the_data_decides():
    model = tensormill.load(RELEASED / "bundle-1.mill")
    assert [output.bounded_axis for output in model.outputs] == [None, 1]
    for rows, found in (1, [[0], [0]]), (2, [[0, 1, 1], [0, 0, 1]]):
        outputs = model.run({"x": X[:rows]})
        assert (outputs["y"].tolist(), outputs["found"].tolist()) == (Y[:rows].tolist(), found)


def test_bundle_1_for_a_gpu():
    if not targets.device_for("vulkan"):
        pytest.skip("there is no Vulkan driver; .ci/run installs lavapipe")
    assert_close(tensormill.load(RELEASED / "bundle-1-vulkan.mill").run({"x": X[1:]})["y"], Y[1:])


def test_tpu_binary_1():
    model = tensormill.load(RELEASED / "tpu-binary-1.mill")
    assert_close(model.run({"x": X[:1]})["y"], Y[:1], 0.01)


def test_chip_file_1():
    net = Net()
    net.op("Relu", net.op("MatMul", net.random(4, 8), net.normal(8, 8)))
    build = tensormill.compile(net.model(), f"tpu:{RELEASED / 'chip-file-1.toml'}", "f16")
    assert (verdicts(build), build.report["fallbacks"]) == (["passed"] * 3, [])
    assert len(build.report["simulation"]["engines"]) == 4 * 5


def test_kernels_file_1():
    model = parsed("(float[1, 8] x) => (a, b) { a, b = example.Halves<gain = 0.5>(x) }", "example")
    build = tensormill.compile(model, kernels=RELEASED / "kernels-file-1.mlir")
    outputs = loaded(build).run({"x": f32([range(0, 16, 2)])})
    assert (outputs["a"].tolist(), outputs["b"].tolist()) == ([[0, 1, 2, 3]], [[4, 5, 6, 7]])


def test_precision_table_1():
    table = read_table(RELEASED / "precision-table-1.csv")
    assert table == {"a": "int8", "=b": "f32", "y": "f16"}


@on_x86
def test_tuning_records_1(cache, monkeypatch):
    shutil.copytree(RELEASED / "tuning-records-1", cache / "tuning")
    monkeypatch.setattr(targets, "device_for", lambda x: targets.Device("A stored processor", [x]))
    net = Net()
    net.op("MatMul", net.random(64, 64), net.normal(64, 64))
    net.op("Conv", net.random(1, 32, 16, 16), net.normal(32, 32, 3, 3), pads=[1] * 4)
    choices = net.check(target="cpu:x86-64-v2")["choices"]
    assert sorted(choices.values()) == ["rows=2 vectors=1", "winograd=2 rows=2 vectors=1"]
