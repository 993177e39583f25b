"""A kernel stands in for an ONNX operator."""

import numpy as np
import pytest

import gpus
import tensormill
from custom_operator import expected, model, scaled_halves
from forking import cli
from support import assert_close, loaded, parsed, saved, verdicts
from tensormill import tile


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_it_is_traced_for_each_node_and_each_shape(target):
    if target == "vulkan":
        gpus.require_vulkan()
    shapes, kernels = [(2, 8), (5, 8)], {"example::Halves": scaled_halves}
    build = tensormill.compile(model(), target, shapes={"x": shapes}, kernels=kernels)
    assert verdicts(build) == ["not-made", "passed", "passed"]
    assert [x["kernel"] for x in build.report["layers"]].count("kernel scaled_halves") == 3
    for shape in shapes:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        assert_close(loaded(build).run({"x": x})["y"], expected(x))


def test_a_file_of_kernels_by_the_command(tmp_path):
    path, file = saved(model(), tmp_path / "m.onnx"), tmp_path / "kernels.mlir"
    wide, narrow = tile.Tensor((1, 8)), tile.Tensor((1, 4))
    traced = [scaled_halves.trace(wide, gain=0.1), scaled_halves.trace(narrow, gain=3)]
    tile.save(file, {"example::Halves": traced[:1]})
    done = cli("check", path, "--kernels", file)
    assert done.returncode == 2 and "not traced for float32 1x4, gain=3" in done.stdout
    tile.save(file, {"example::Halves": traced})
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-16"))
    done = cli("compile", path, "--kernels", file, "--output-name", "c", "-o", tmp_path / "m.mill")
    assert done.returncode == 0, done.stderr
    x = np.arange(8, dtype=np.float32)[None]
    assert_close(tensormill.load(tmp_path / "m.mill").run({"x": x})["c"], x[:, 4:6] * 3 / 10)


def test_a_node_that_several_kernels_fit_is_refused():
    halves = parsed("(float[1, 4] x) => (float[1, 2] y) {y, z = example.Halves(x)}", "example")
    traced = [scaled_halves.trace(tile.Tensor((1, 4)), gain=gain) for gain in (1.0, 3.0)]
    with pytest.raises(tensormill.UnsupportedError, match="several kernels fit it"):
        tensormill.compile(halves, kernels={"example::Halves": traced})


def test_a_kernel_for_a_standard_operator_is_held_to_onnx_runtime():
    @tile.kernel
    def wrong(x):
        out = tile.output(x.shape, x.dtype)
        out[...] = abs(x)
        return out

    relu = parsed("(float[9] x) => (float[9] y) {y = Relu(x)}")
    with pytest.raises(tensormill.MismatchError, match="disagrees with its own engine"):
        tensormill.compile(relu, kernels={"Relu": wrong})


def test_a_kernel_that_cannot_be_traced_is_not_left_out():
    model = parsed("(float[n, 8] x) => (y) { y = Relu(x) }").SerializeToString()
    with pytest.raises(tensormill.InputError, match="'Relu' cannot be traced"):
        tensormill.compile(model, kernels={"Relu": scaled_halves})
