"""The random operators draw from their distributions, and repeat with a seed."""

import numpy as np
import pytest

import tensormill
from support import f32, parsed, verdicts

MODEL = parsed("""(float[n] x) => (uniform, normal, other, coin, kept, picks, steps)
    <float share = {0.25}, bool yes = {1}, float[1, 3] logits = {0, 0, 0.693147}, int64 i2 = {2}> {
    uniform = RandomUniformLike<low = 2.0, high = 4.0>(x)
    normal = RandomNormalLike<mean = 1.0, scale = 3.0>(x) other = RandomNormalLike(x)
    coin = Bernoulli(x) kept = Dropout(x, share, yes)
    picks = Multinomial<sample_size = 9999>(logits)
    steps = Loop(i2, yes) <body = b (int64 i, bool c) => (bool d, float[n] r) {
        d = Identity(c) r = RandomUniformLike(x) }> }""")
INPUTS = {"x": f32([0.3] * 40_000)}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    tensormill.compile(MODEL).save(path := tmp_path_factory.mktemp("random") / "model.mill")
    return path


def test_the_numbers_have_their_distributions_and_are_unrelated(bundle):
    drawn = tensormill.load(bundle, seed=1).run(INPUTS)
    assert 2 <= drawn["uniform"].min() < 2.01 and 3.99 < drawn["uniform"].max() <= 4
    assert (drawn["normal"].mean(), drawn["normal"].std()) == pytest.approx((1, 3), abs=0.06)
    assert (np.abs(drawn["other"]) > 2).mean() == pytest.approx(0.0455, abs=0.005)
    assert drawn["coin"].mean() == pytest.approx(0.3, abs=0.01)
    assert np.unique(drawn["kept"]) == pytest.approx([0, 0.4])
    assert (drawn["kept"] == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert np.bincount(drawn["picks"][0]) / 9999 == pytest.approx([0.25, 0.25, 0.5], abs=0.02)
    series = [drawn["uniform"], drawn["normal"], drawn["other"], *drawn["steps"]]
    correlations = np.corrcoef([*series, np.roll(series[0], 1)])
    assert np.abs(correlations - np.eye(6)).max() < 0.025


def test_a_seed_repeats_run_for_run_on_any_number_of_threads(bundle):
    def two_runs(**options):
        model = tensormill.load(bundle, **options)
        return [model.run(INPUTS)["normal"].tobytes() for _ in range(2)]

    first = two_runs(seed=7, threads=1)
    assert first == two_runs(seed=7, threads=2)
    assert len({*first, *two_runs(seed=8), *two_runs(), *two_runs()}) == 8


def test_onnxruntime_is_given_the_same_numbers_for_the_comparison():
    model = parsed("(float[n, 3] x) => (y) { r = RandomNormalLike(x) t = Add(x, r) y = Tanh(t) }")
    assert verdicts(tensormill.compile(model)) == ["passed"] * 3


def test_a_target_that_cannot_draw_refuses():
    model = parsed("(float[2] x) => (y) { y = RandomNormalLike(x) }")
    with pytest.raises(tensormill.UnsupportedError, match=r"random numbers, which only a CPU"):
        tensormill.compile(model, "tpu")
