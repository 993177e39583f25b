"""One bundle takes inputs of any size, and says what is wrong with a size that it cannot take."""

import ctypes
import json
import platform
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensormill
from foreign import c_program, run_from_c, run_under_qemu
from forking import cli
from support import (
    assert_like_onnxruntime,
    f32,
    i64,
    loaded,
    parsed,
    run_onnxruntime,
    saved,
    verdicts,
)
from tensormill import InputError
from tensormill.runtime.library import Result

RNG = np.random.default_rng(0)
ENCODER = parsed("""(float[batch, length, 4] x, int64[batch, length] mask) => (y, pooled)
    <float[4, 4] w = {1, 2, 0, -1, 0, 1, 1, 0, -2, 0, 1, 1, 1, -1, 0, 2}, int64[1] a1 = {1},
    int64[1] a2 = {2}> {
    h = MatMul(x, w) t = Transpose<perm = [0, 2, 1]>(x) s = MatMul(h, t) p = Softmax(s)
    m = MatMul(p, x) k = Cast<to = 1>(mask) u = Unsqueeze(k, a2) y = Mul(m, u)
    pooled = ReduceSum<keepdims = 0>(y, a1) }""")


def request(batch, length):
    x = f32(RNG.standard_normal((batch, length, 4)))
    return {"x": x, "mask": RNG.integers(0, 2, (batch, length))}


def assert_matches(outputs, inputs, model=ENCODER):
    assert_like_onnxruntime(outputs, model, inputs, 1e-4)


@pytest.fixture(scope="module")
def build():
    return tensormill.compile(ENCODER)


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    path = tmp_path_factory.mktemp("limited") / "model.mill"
    shapes = {"x": (range(1, 5), range(2, 41), 4)}
    tensormill.compile(ENCODER, shapes=shapes, inputs=request(2, 9)).save(path)
    return path


def test_axes_stay_open_with_no_option_and_other_sizes_are_compared(build):
    assert verdicts(build) == ["passed"] * 3
    assert "x=1x1x4 mask=1x1" in build.report["compared_sizes"]
    model = loaded(build, threads=2)
    assert model.inputs[0].shape[0] == 1
    assert [axis.name for axis in model.inputs[0].axes] == ["batch", "length", ""]
    for size in (1, 1), (3, 17), (1, 300), (9, 2):
        assert_matches(model.run(inputs := request(*size)), inputs)


@pytest.mark.parametrize("size", [(0, 5), (2, 0), (0, 0)])
def test_an_empty_input_gives_empty_outputs_and_sums_of_zero(build, size):
    outputs = loaded(build).run(request(*size))
    assert outputs["y"].shape == (*size, 4)
    assert np.array_equal(outputs["pooled"], np.zeros((size[0], 4)))


def test_threads_run_one_model_at_different_sizes_and_outputs_outlive_it(build):
    model, requests = loaded(build, threads=2), [request(n % 3 + 1, n + 1) for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.run, requests))
    del model
    for outputs, inputs in zip(results, requests):
        assert_matches(outputs, inputs)


def test_given_inputs_are_typical_and_a_range_limits_every_axis_of_its_name(limited):
    x, mask = tensormill.load(limited).inputs
    assert (x.shape, mask.shape) == ((2, 9, 4), (2, 9))
    assert [axis.range for axis in mask.axes] == [range(1, 5), range(2, 41)]
    assert json.loads(zipfile.ZipFile(limited).read("manifest.json"))["format_version"] == 3


BAD_SIZES = [
    ((5, 9, 4), (5, 9), "axis 0 of input 'x' is 5, but must be from 1 to 4"),
    ((1, 1, 4), (1, 1), "axis 1 of input 'x' is 1, but must be from 2 to 40"),
    ((2, 9, 4), (2, 8), "axis 1 of input 'mask' is 8, but must equal axis 1 of input 'x'"),
]


@pytest.mark.parametrize(("x", "mask", "words"), BAD_SIZES)
def test_a_bad_size_names_the_input_and_the_axis_in_python_and_in_c(limited, x, mask, words):
    model, inputs = tensormill.load(limited), {"x": np.zeros(x, "f"), "mask": np.zeros(mask, int)}
    axis, name = re.match(r"(axis \d) of (input '\w+')", words).groups()
    with pytest.raises(InputError, match=f"{name}.*{axis}|{axis} of {name}"):
        model.run(inputs)
    c, results = model._engine._library.c, (Result * 2)()
    shapes = [i64(x), i64(mask)]
    data, sizes = (
        (ctypes.c_void_p * 2)(*(a.ctypes.data for a in n)) for n in (inputs.values(), shapes)
    )
    assert c.tensormill_run_shaped(model._engine._handle, 0, data, sizes, results) == 9
    assert words in c.tensormill_failure().decode()
    assert_matches(model.run(inputs := request(4, 40)), inputs)


def test_a_c_program_runs_the_typical_sizes_or_its_own(limited):
    program = c_program(limited, platform.machine())
    for size, is_told in ((2, 9), False), ((3, 33), True):
        expected = run_onnxruntime(ENCODER, inputs := request(*size))
        assert_matches(run_from_c([program], inputs, expected, is_told), inputs)
    assert BAD_SIZES[0][2] in run_from_c([program], request(5, 9), expected, True)


def test_another_processor_takes_open_sizes(tmp_path):
    tensormill.compile(ENCODER, "cpu:aarch64").save(bundle := tmp_path / "model.mill")
    expected = run_onnxruntime(ENCODER, inputs := request(3, 21))
    assert_matches(run_under_qemu(bundle, "aarch64", inputs, expected, with_shapes=True), inputs)


def test_what_the_model_assumes_of_its_sizes_is_checked_in_each_run():
    model = parsed("""(float[n] x, float[m] z) => (y) <int64[2] to = {-1, 3}>
        { rows = Reshape(x, to) column = Reshape(z, to) y = Add(rows, column) }""")
    compiled = loaded(tensormill.compile(model))
    assert compiled.inputs[0].shape[0] % 3 == 0
    inputs = {"x": f32(range(6)), "z": f32(range(3))}
    assert_matches(compiled.run(inputs), inputs, model)
    with pytest.raises(InputError, match=r"axis 0 of input 'x'\) is 7"):
        compiled.run(inputs | {"x": f32(range(7))})
    with pytest.raises(InputError, match=r"0 of input 'z'\) is 9.*0 of input 'x'\) is 6"):
        compiled.run(inputs | {"z": f32(range(9))})


@pytest.mark.parametrize("to", [(2**20, 2**20), (2**31, 2**31), (2**62, 2**62), (2**33, -5)])
def test_a_size_that_overflows_or_exhausts_memory_is_an_error(to):
    model = parsed("(float[1] x, int64[2] to) => (y) { e = Expand(x, to) y = Softmax(e) }")
    inputs = {"x": f32([1]), "to": i64([2, 4])}
    compiled = loaded(tensormill.compile(model, inputs=inputs))
    with pytest.raises(tensormill.Error, match=r"memory|size"):
        compiled.run(inputs | {"to": i64(to)})
    assert compiled.run(inputs)["y"].tolist() == [[0.25] * 4] * 2


def test_narrow_integers_that_come_of_a_size_wrap_around():
    model = parsed("""(float[n] x) => (y) <int32 prime = {1000003}, int32 seven = {7}> {
        n = Shape(x) narrow = Cast<to = 6>(n) p = Mul(narrow, prime) y = Div(p, seven) }""")
    inputs = {"x": np.zeros(3000, np.float32)}
    assert_matches(loaded(tensormill.compile(model)).run(inputs), inputs, model)


def test_the_typical_length_fits_a_short_table_of_positions():
    model = parsed("""(float[batch, length] x) => (y) <int64 zero = {0}, int64 one = {1},
        float[5] table = {1, 2, 3, 4, 5}> { shape = Shape(x) n = Gather(shape, one)
        at = Range(zero, n, one) found = Gather(table, at) y = Add(x, found) }""")
    assert verdicts(tensormill.compile(model)) == ["passed"] * 3


def test_lists_of_shapes_and_ranges_mix():
    shapes = {"x": [(1, 8, 4), (range(2, 9), range(1, 9), 4)]}
    model = loaded(tensormill.compile(ENCODER, shapes=shapes))
    for size in (1, 8), (5, 3):
        assert_matches(model.run(inputs := request(*size)), inputs)
    with pytest.raises(InputError, match=r"no signature for x=1x3x4(?s:.*)x=2\.\.8x1\.\.8x4"):
        model.run(request(1, 3))


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ((range(0), 3, 4), "a range of them"),
        ((range(1, 9, 2), 3, 4), "step"),
        ((1, 3, range(5, 9)), "1x3x5..8 contradicts"),
    ],
)
def test_a_range_that_cannot_be_meant_is_refused(shape, words):
    with pytest.raises(InputError, match=words):
        tensormill.compile(ENCODER, shapes={"x": shape})


def test_a_target_of_fixed_sizes_asks_for_them_and_takes_those_of_the_inputs():
    with pytest.raises(InputError, match=r"'x'(?s:.*)--shape"):
        tensormill.compile(ENCODER, "tpu")
    with pytest.raises(InputError, match="fix them"):
        tensormill.compile(ENCODER, "tpu", shapes={"x": (1, range(1, 9), 4)})
    model = loaded(tensormill.compile(ENCODER, "tpu", inputs=(inputs := request(2, 5))))
    assert [len(axis.range) for axis in model.inputs[0].axes] == [1, 1, 1]
    assert_matches(model.run(inputs), inputs)


def test_the_commands_show_ranges_and_run_any_size(tmp_path):
    source, bundle = saved(ENCODER, tmp_path / "m.onnx"), tmp_path / "m.mill"
    assert cli("compile", source, "-o", bundle, "--shape", "x=1..8x1..512x4").returncode == 0
    assert "[batch in 1..8, length in 1..512, 4]" in cli("inspect", bundle).stdout
    np.savez(given := tmp_path / "in.npz", **(inputs := request(3, 7)))
    assert cli("run", bundle, "--inputs", given, "-o", tmp_path / "out.npz").returncode == 0
    assert_matches(np.load(tmp_path / "out.npz"), inputs)
    assert "x=3x7x4" in cli("bench", bundle, "--inputs", given).stdout


def test_the_c_call_with_no_shapes_runs_the_typical_ones(limited):
    engine, inputs = tensormill.load(limited)._engine, request(2, 9)
    assert_matches(engine._call(engine._library.c.tensormill_run, 0, inputs), inputs)
