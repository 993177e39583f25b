"""The guides to extending tensormill: the example target, and the code that they show."""

import json
import os
import re
import subprocess
import sys
import textwrap

import onnx
import pytest

from support import DIGITS, ROOT, assert_close, run_onnxruntime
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
        command = [sys.executable, "-m", "tensormill", *map(str, arguments)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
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
    shown = re.findall(r"under `(\S+)`[^\n]*`(\S+)`:\n\n +```python\n(.*?) +```", guide, re.S)
    assert len(shown) == guide.count("```python") > 0
    for folder, name, code in shown:
        assert textwrap.dedent(code) in (ROOT / folder / name).read_text()
