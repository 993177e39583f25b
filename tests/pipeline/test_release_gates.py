"""A build is judged against a baseline, and by its latency, its size and its checks."""

import json
import random

import numpy as np
import pytest

import tensormill
from forking import cli
from releases import LABELLED, WORSE, damaged
from support import DIGITS, RELEASED, SMALL, Net, parsed, saved
from tensormill.common import timing


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    tensormill.compile(DIGITS).save(path := tmp_path_factory.mktemp("old") / "old.mill")
    return path


def test_the_same_model_meets_every_gate_and_the_summary_says_so(shipped, tmp_path):
    gates = "--max-regression 0 --max-latency-ms 1000 --max-size-mb 2 --require-checked"
    given = "--baseline", shipped, "--validation", LABELLED, "--summary", tmp_path / "a.md"
    done = cli("compile", DIGITS, "-o", tmp_path / "a.mill", *given, *gates.split())
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith("The binary was checked on")
    summary = (tmp_path / "a.md").read_text()
    assert (summary.count("| met |"), "Top-1" in summary) == (4, True)
    raced = json.loads(cli("bench", shipped, "--against", tmp_path / "a.mill", "--json").stdout)
    assert list(raced["seconds"]) == ["tensormill", "baseline"]


def test_a_failure_is_summed_up_with_names_as_plain_text(shipped, tmp_path):
    model = saved(damaged(), tmp_path / "[a](b) @team <i>|.onnx")
    given = "--baseline", shipped, "--validation", LABELLED, "--max-regression", 0.01
    done = cli("compile", model, "-o", tmp_path / "a.mill", *given, "--summary", tmp_path / "a.md")
    assert (done.returncode, "against the baseline's" in done.stderr) == (3, True)
    assert done.stdout.splitlines()[-1].startswith("The binary was checked on")
    title, *rest = (tmp_path / "a.md").read_text().splitlines()
    assert title.endswith(": failed") and not {*title} & {*"[(@<|"}
    assert any(line.endswith("| missed |") for line in rest)


def test_the_last_line_says_when_the_binary_was_not_checked(tmp_path):
    model = saved(SMALL, tmp_path / "m.onnx")
    done = cli("compile", model, "-o", tmp_path / "a.mill", "--target", "cpu:riscv64")
    assert done.stdout.splitlines()[-1].startswith("The binary was NOT checked")


def test_with_no_labels_changed_predictions_count(shipped):
    images = {"image": np.load(LABELLED)["image"]}
    with pytest.raises(tensormill.AccuracyError, match="predictions are not the baseline's"):
        tensormill.compile(damaged(), baseline=shipped, validation=images, max_regression=0.01)
    with pytest.raises(tensormill.AccuracyError, match="its quickest run takes"):
        tensormill.compile(WORSE["max_size_mb"][0](), target="tpu:edge", max_latency_ms=1e-6)


def test_a_baseline_that_does_not_fit_is_refused(shipped):
    (other := Net()).op("Relu", other.random(2))
    for model, options, cause in (
        (DIGITS, {"max_slowdown": 1.1}, "needs a baseline"),
        (DIGITS, {"baseline": shipped, "max_regression": 0.1}, "no data to judge"),
        (DIGITS, {"baseline": DIGITS}, "bundle"),
        (DIGITS, {"baseline": "0" * 20}, "only its service has"),
        (other.model(), {"baseline": RELEASED / "bundle-1.mill"}, "the baseline gives"),
    ):
        with pytest.raises(tensormill.InputError, match=cause):
            tensormill.compile(model, **options)


@pytest.mark.parametrize("ratio", [1.0, 1.2])
def test_a_race_goes_on_until_noise_cannot_explain_it(ratio):
    """The times are drawn, not measured. A third of them are up to three times too long."""
    rng = random.Random(0)

    def noisy(seconds):
        return lambda: seconds * (rng.uniform(1, 3) if rng.random() < 1 / 3 else 1)

    for _ in range(50):
        new, old = zip(*timing.race_until_clear(noisy(ratio), noisy(1), 1.1))
        assert (timing.speedup(old, new) > 1.1) == (ratio > 1.1)


def two_heads(sign=1, classes=4, heads=("logits", "boxes")):
    x = (net := Net()).random(1, 8)
    weights = {"logits": net.normal(8, 9)[:, :classes], "boxes": sign * net.normal(8, 20)}
    for name in heads:
        net.op("MatMul", x, weights[name], name=name)
    return net.model()


def test_every_output_of_the_baseline_counts(tmp_path):
    tensormill.compile(two_heads()).save(old := tmp_path / "old.mill")
    data = {"input0": Net().normal(20, 8)}
    gate = {"baseline": old, "validation": data, "max_regression": 0.01}
    assert tensormill.compile(two_heads(), **gate).report["gates"][0]["value"] == 0
    for model, cause in (
        (two_heads(sign=-1), "cosine with the baseline is -1"),
        (two_heads(heads=["logits"]), "lacks the baseline's output 'boxes'"),
        (two_heads(classes=5), "output 'logits' is 1x4, and this build's 1x5"),
    ):
        with pytest.raises(tensormill.Error, match=cause):
            tensormill.compile(model, **gate)


def test_the_slowest_signature_is_the_one_that_is_judged():
    """The simulator's times are counted, not measured."""
    model = parsed("(float[n, 64] x) => (y) { y = Relu(x) }")
    shapes = {"x": [(1, 64), (256, 64)]}
    report = tensormill.compile(model, "tpu:edge", shapes=shapes, max_latency_ms=1e3).report
    small, large = (x["latency_seconds"] * 1e3 for x in report["signatures"])
    assert report["gates"][0]["value"] == pytest.approx(large) and large > 2 * small
