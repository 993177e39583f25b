"""The guides to extending tensormill: the example target, and the code that they show."""

import json
import os
import re
import subprocess
import sys
import textwrap

import onnx
import pytest

import tensormill
from support import DIGITS, ROOT, assert_close, f32, fresh_cli, run_onnxruntime
from tensormill.common.files import read_npz


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """Runs the command with the example package installed, in a folder that no other test sees."""
    folder = tmp_path_factory.mktemp("toy")
    flags = ["--no-index", "--no-build-isolation", "--target", folder / "packages"]
    command = [sys.executable, "-m", "pip", "install", *flags, ROOT / "examples" / "toy-target"]
    subprocess.run(command, check=True, capture_output=True)

    def run(*arguments, code=0):
        environment = os.environ | {"PYTHONPATH": str(folder / "packages")}
        done = fresh_cli(*arguments, env=environment)
        assert done.returncode == code, done.stderr
        return done.stdout

    run.package = folder / "packages" / "tensormill_toy"
    return run


def test_an_installed_target_is_listed(toy):
    (found,) = (x for x in json.loads(toy("targets", "--json")) if x["name"] == "toy:one")
    assert found["runs_here"]


def test_an_installed_target_shares_a_model_with_the_cpu(toy, cache, tmp_path):
    bundle, inputs = tmp_path / "d.mill", DIGITS.with_name("digits-input.npz")
    report = json.loads(toy("compile", DIGITS, "-o", bundle, "--target", "toy", "--json"))
    assert [each["verdict"] for each in report["comparisons"]] == ["passed"] * 3
    assert report["ran_on"] == "simulator"
    assert "the toy has no conv" in {each["reason"] for each in report["fallbacks"]}
    assert '"MUL"' in toy("inspect", bundle, "--stage", "toy")

    toy("run", bundle, "--inputs", inputs, "-o", tmp_path / "out.npz")
    expected = run_onnxruntime(onnx.load(DIGITS), read_npz(inputs))
    assert_close(read_npz(tmp_path / "out.npz")["logits"], expected["logits"])


def test_an_installed_targets_option_is_a_flag_and_a_key(toy, cache, tmp_path):
    (config := tmp_path / "toy.toml").write_text("widest = 7")
    command = "compile", DIGITS, "-o", tmp_path / "d.mill", "--target", "toy", "--json"
    command += ("--no-verify",)
    for flags, widest in (["--config", config], 7), (["--config", config, "--widest", 9], 9):
        reasons = {each["reason"] for each in json.loads(toy(*command, *flags))["fallbacks"]}
        assert f"its rows are longer than {widest}" in reasons
    config.write_text("widest = 7.5")
    toy(*command, "--config", config, code=2)


def test_an_installed_front_end_is_used_and_judged(tmp_path):
    (metadata := tmp_path / "polynomials-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: polynomials\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[tensormill.frontends]\np = foreign_format:POLYNOMIAL"
    )
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT / 'tests'}"}
    model, bundle = tmp_path / "p.json", tmp_path / "p.mill"
    for judged_by, code in ([2, 0, 2], 1), ([2, 0, 1], 0):
        model.write_text(
            json.dumps({"coefficients": [2, 0, 1], "shape": [3], "judged_by": judged_by})
        )
        done = fresh_cli("compile", model, "-o", bundle, env=environment)
        assert done.returncode == code, done.stderr
    assert tensormill.load(bundle).run({"x": f32([0, 1, 2])})["y"].tolist() == [1, 3, 9]


NEW_OP = """
import sys, numpy as np, pathlib, pytest
from tensormill.ir import top

class SoftSign(top.Unary, top.Composite):
    def definition(self):
        return self.x / (top.Abs(self.x) + 1)

import gpus
from compiling import run_graph
from edges import graph_input
from tensormill.ir.graph import Graph

inputs = {"x": np.float32([[-3, 0, 1]])}
x, folder = graph_input("x", inputs["x"]), pathlib.Path(sys.argv[1])
graph = Graph([x], {"y": SoftSign(top.Matmul(x, top.Constant(np.eye(3, dtype="f"))))})
for target in "cpu", "cuda:sm_80", "tpu:quad", "hls":
    gpus.use(target, pytest.MonkeyPatch())
    found = run_graph(graph, inputs, folder, target)["y"]
    np.testing.assert_allclose(found, [[-0.75, 0, 0.5]], 1e-6)
"""


def test_an_op_that_has_only_a_definition_runs_on_each_kind_of_target(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, "-c", NEW_OP, tmp_path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_edit_to_a_targets_engine_is_checked_anew(toy, cache, tmp_path):
    command = "compile", DIGITS, "-o", tmp_path / "d.mill", "--target", "toy"
    toy(*command)
    right = (engine := toy.package / "engine.py").read_text()
    engine.write_text(right.replace("np.add", "np.subtract"))
    try:
        toy(*command, code=1)
    finally:
        engine.write_text(right)


def test_the_guides_show_the_code_as_it_is():
    guide = (ROOT / "docs" / "extending.md").read_text()
    shown = re.findall(r"under `(\S+)`[^\n]*`(\S+)`:\n\n *```python\n(.*?) *```", guide, re.S)
    assert len(shown) == guide.count("```python") > 0
    for folder, name, code in shown:
        assert textwrap.dedent(code) in (ROOT / folder / name).read_text()
