"""Several shapes in one bundle."""

import json
import zipfile

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import tensormill
from forking import cli
from support import (
    DIGITS,
    assert_close,
    assert_like_onnxruntime,
    loaded,
    parsed,
    run_onnxruntime,
    thorough,
    verdicts,
)

IMAGES = np.load(DIGITS.with_name("digits-test.npz"))["image"].reshape(-1, 1, 8, 8)
BATCHES = {"image": [(1, 1, 8, 8), (5, 1, 8, 8), (16, 1, 8, 8)]}


def weights_bytes(build, folder):
    build.save(folder / "m.mill")
    with zipfile.ZipFile(folder / "m.mill") as archive:
        return archive.getinfo("weights.bin").file_size


@pytest.mark.parametrize("precision", ["f32", "int8", *thorough("f16")])
def test_each_shape_runs_as_its_own_bundle_would_on_one_copy_of_the_weights(precision, tmp_path):
    options = {"precision": precision, "calibration": {"image": IMAGES[:64]}}
    single = tensormill.compile(DIGITS, **options)
    build = tensormill.compile(DIGITS, shapes=BATCHES, **options)
    assert verdicts(build) == ["passed"] * 3
    assert all(each["latency_seconds"] > 0 for each in build.report["signatures"])
    assert weights_bytes(build, tmp_path) < 1.02 * weights_bytes(single, tmp_path)
    model, one = loaded(build, threads=2), loaded(single)
    assert [each.outputs[0].shape for each in model.signatures] == [(1, 10), (5, 10), (16, 10)]
    if precision == "int8":  # its ranges cover the statistics of every shape
        one = model
        assert [each["accuracy"]["agreement"] for each in build.report["signatures"]] == [1] * 3
    expected = np.concatenate([one.run({"image": x[None]})["logits"] for x in IMAGES[:16]])
    for count in 16, 1, 5:
        assert_close(model.run({"image": IMAGES[:count]})["logits"], expected[:count], 1e-4)


def test_the_command_takes_a_list_and_a_run_lists_the_choices(tmp_path):
    bundle, given = tmp_path / "m.mill", tmp_path / "in.npz"
    np.savez(given, image=IMAGES[:5])
    flags = ["--shape", "image=1x1x8x8, 5x1x8x8", "--inputs", given, "--json"]
    done = cli("compile", DIGITS, "-o", bundle, *flags)
    assert len(json.loads(done.stdout)["signatures"]) == 2, done.stderr
    assert cli("run", bundle, "--inputs", given, "-o", tmp_path / "out.npz").returncode == 0
    assert cli("inspect", bundle, "--stage", "optimize").stdout.count("// signature") == 2
    np.savez(given, image=IMAGES[:2])
    done = cli("run", bundle, "--inputs", given, "-o", tmp_path / "out.npz")
    assert (done.returncode, "image=1x1x8x8; image=5x1x8x8" in done.stderr) == (2, True)
    assert "none of the shapes" in cli("compile", DIGITS, "-o", bundle, *flags).stderr


def test_lists_go_together_and_other_inputs_follow_or_repeat():
    model = parsed(
        "(float[n, m] a, float[n, m] b, float[k] c) => (y, z) { y = Mul(a, b) z = NonZero(c) }"
    )
    compiled = loaded(tensormill.compile(model, shapes={"a": [(1, 2), (3, 4)], "c": (6,)}))
    for shape in (3, 4), (1, 2):
        a = np.random.default_rng(0).standard_normal(shape, np.float32)
        given = {"a": a, "b": a + 1, "c": np.arange(6, dtype=np.float32) % 3}
        assert_like_onnxruntime(compiled.run(given), model, given)


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"image": [(1, 1, 8, 8)] * 2}, "twice"),
        ({"image": [(n, 1, 8, 8) for n in range(1, 34)]}, "limit of 32"),
        ({"image": [(1, 1, 8, 8)] * 2, "other": [(1,)] * 3}, "2 and 3 shapes"),
        ({"image": [(1, 1, 8, 8), 4]}, "the shape of 'image'"),
        ({"image": [(1,), (8,)]}, "a comma starts another shape"),
    ],
)
def test_bad_lists_are_refused(shapes, words):
    with pytest.raises(tensormill.InputError, match=words):
        tensormill.compile(DIGITS, shapes=shapes)


def summing(lengths, sampled, **options):
    """The longer its input, the wider the range that the product reads."""
    model = parsed(
        "(float[1, n, 16] x) => (y) { a = Constant<value_ints = [1]>() s = ReduceSum(x, a)"
        " y = MatMul(s, w) }"
    )
    rng = np.random.default_rng(0)
    model.graph.initializer.append(from_array(rng.standard_normal((16, 8), np.float32), "w"))
    samples = [{"x": rng.standard_normal((1, n, 16), np.float32)} for n in sampled * 48]
    shapes = {"x": [(1, n, 16) for n in lengths]}
    build = tensormill.compile(
        model, precision="int8", shapes=shapes, calibration=samples, **options
    )
    return build, model, samples


def test_each_shape_is_calibrated_and_gated_in_any_order():
    figures = []
    for lengths in [2, 128], [128, 2]:
        build, model, samples = summing(lengths, [2, 128], min_cosine=0.99)
        figures.append(build.report["accuracy"]["gates"])
        compiled = loaded(build)
        for x in samples[:2]:
            assert_close(compiled.run(x)["y"], run_onnxruntime(model, x)["y"], 0.3)
        with pytest.raises(tensormill.AccuracyError, match="x=1x2x16"):
            summing(lengths, [2, 128], min_cosine=0.9997)
    assert figures[0] == figures[1]
    with pytest.raises(tensormill.InputError, match="no samples for x=1x128x16"):
        summing([2, 128], [2])
