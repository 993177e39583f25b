"""One `cpu:x86-64` bundle has every level's code, and runs the best that fits."""

import platform
import zipfile

import numpy as np
import pytest

import tensormill
from compiling import build_here
from foreign import run_under_qemu
from support import Net, assert_close, f32, thorough
from tensormill.ir import top
from tensormill.ir.graph import rebuilt
from tensormill.targets import cpus
from tensormill_codegen.targets.cpu import integer_types

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it is for x86-64")
ANY = "cpu:x86-64"


@pytest.fixture(scope="module")
def net():
    net = Net()
    x = net.op("Conv", net.random(1, 16, 14, 14), net.normal(32, 16, 3, 3, scale=0.1), pads=[1] * 4)
    net.op("MatMul", net.op("Flatten", net.op("Relu", x)), net.normal(6272, 24, scale=0.02))
    return net


def built(net, path, target, precision):
    data = {"calibration": [net.inputs]} if precision == "int8" else {}
    build = tensormill.compile(net.model(), target, precision, inputs=net.inputs, **data)
    build.save(path)
    return build.report


def weights_bytes(path):
    return zipfile.ZipFile(path).getinfo("weights.bin").file_size


@pytest.mark.parametrize(
    ("precision", "count"),
    [("f32", 3), ("int8", 5), *thorough(("w4", 5), ("w8", 5))],
)
def test_each_level_that_runs_here_is_checked_and_the_best_is_native(
    net, tmp_path, precision, count
):
    report = built(net, bundle := tmp_path / "any.mill", ANY, precision)
    runnable = cpus.devices()[0].targets
    verdicts = {x["name"]: x["verdict"] for x in report["levels"]}
    assert len(verdicts) == count
    assert verdicts == {x: "passed" if x in runnable else "not-made" for x in verdicts}
    model, best = tensormill.load(bundle), [x for x in verdicts if x in runnable][-1]
    assert (model.target, model.level, report["level"]) == (ANY, best, best)

    own = built(net, native := tmp_path / "native.mill", best, precision)
    assert [x["kernel"] for x in report["layers"]] == [x["kernel"] for x in own["layers"]]
    np.testing.assert_equal(model.run(net.inputs), tensormill.load(native).run(net.inputs))
    assert weights_bytes(bundle) < 1.05 * weights_bytes(native)

    oldest = tensormill.load(bundle, level="cpu:x86-64-v2")
    assert (oldest.level, tensormill.load(bundle).level) == ("cpu:x86-64-v2", best)
    for path in bundle, native:
        with pytest.raises(tensormill.InputError, match="code for"):
            tensormill.load(path, level="cpu:aarch64")


@pytest.mark.parametrize("processor", ["Nehalem", *thorough("Haswell")])
def test_from_c_it_runs_on_an_older_processor(net, tmp_path, processor):
    built(net, bundle := tmp_path / "any.mill", ANY, "f32")
    expected = {x.name: x.array for x in net.leaves()}
    results = run_under_qemu(bundle, "x86_64", net.inputs, expected, "-cpu", processor)
    for name, array in expected.items():
        assert_close(results[name], array, 1e-4)


def test_a_fault_in_one_levels_code_fails_the_build(monkeypatch, tmp_path):
    def wrong_on_v2(graph, cpu):
        return graph.map(to_difference) if cpu.x86_level == 2 else graph

    def to_difference(old, operands):
        return operands[0] - operands[1] if isinstance(old, top.Add) else rebuilt(old, operands)

    monkeypatch.setattr(integer_types, "fit_to", wrong_on_v2)
    (net := Net()).op("Add", net.random(5), f32(1))
    with pytest.raises(tensormill.MismatchError, match="on cpu:x86-64-v2"):
        build_here(net, tmp_path, ANY)
