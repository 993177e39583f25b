import ctypes
import gc
import os
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensormill
from compiling import build_here
from support import DIGITS, Net, i64, loaded
from tensormill import InputError
from tensormill.targets import host


@pytest.fixture(scope="module")
def net():
    net = Net()
    x = net.op("Conv", net.random(1, 32, 28, 28), net.normal(32, 32, 3, 3, scale=0.1), pads=[1] * 4)
    net.op("Softmax", net.op("MatMul", net.op("Relu", x), net.normal(28, 90, scale=0.2)), name="y")
    return net


@pytest.fixture(scope="module")
def build(net):
    return tensormill.compile(net.model())


def test_the_signature(build):
    model = loaded(build)
    assert model.inputs == [tensormill.TensorInfo("input0", np.dtype(np.float32), (1, 32, 28, 28))]
    assert [info.name for info in model.outputs] == ["y"]


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_concurrent_runs_give_the_same_bits_as_one_thread(net, build, threads):
    samples = [{"input0": x} for x in net.normal(6, 1, 32, 28, 28)]
    expected = [loaded(build).run(sample)["y"] for sample in samples]
    model = loaded(build, threads)
    with ThreadPoolExecutor(4) as callers:
        for index, result in enumerate(callers.map(model.run, samples * 40)):
            assert np.array_equal(result["y"], expected[index % 6])


def test_a_forked_child_can_run_and_release_the_model(net, build):
    model = loaded(build, threads=2)
    expected = model.run(net.inputs)["y"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = os.fork()
    if not child:
        same = np.array_equal(model.run(net.inputs)["y"], expected)
        del model
        os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_models_release_their_threads_and_files_and_do_not_mix(net, build):
    other = Net()
    other.op("Neg", other.random(3))
    pairs = [(net, build), (other, tensormill.compile(other.model()))]

    def held():
        gc.collect()
        return [len(list(Path("/proc/self", part).iterdir())) for part in ("task", "fd")]

    before = held()
    for source, compiled in pairs * 10:
        source.assert_gives(loaded(compiled, threads=3).run(source.inputs), tolerance=1e-4)
    assert all(now <= then for now, then in zip(held(), before))


def test_arrays_in_any_layout_give_the_same_result(net, build):
    model, x = loaded(build), net.inputs["input0"]
    misaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    for same in (np.asfortranarray(x), x.astype(">f4"), np.repeat(x, 2, -1)[..., ::2], misaligned):
        assert np.array_equal(model.run({"input0": same})["y"], model.run(net.inputs)["y"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: {"image": x}, "missing input 'input0' and unknown input 'image'"),
        (lambda x: {"input0": x, "extra": x}, "unknown input 'extra'"),
        (lambda x: {"input0": x[0]}, "has shape 32x28x28, but this build takes 1x32x28x28"),
        (lambda x: {"input0": x.astype(float)}, "has type float64, but the model takes float32"),
        (lambda x: {"input0": [[1], [2, 3]]}, "is not an array"),
        (lambda x: x, "must map names to arrays"),
    ],
)
def test_inputs_that_do_not_fit(net, build, change, words):
    with pytest.raises(InputError, match=words):
        loaded(build).run(change(net.inputs["input0"]))


@pytest.mark.parametrize("threads", [0, -1, 257, 1.5])
def test_a_thread_count_out_of_range(build, threads):
    with pytest.raises(InputError, match="from 1 to 256"):
        loaded(build, threads)


INDEXERS = {
    "Gather": lambda net, x, i: net.op("Gather", x, i, name="y"),
    "Gather columns": lambda net, x, i: net.op("Gather", x, i, axis=1, name="y"),
    "GatherElements": lambda net, x, i: net.op("GatherElements", x, i, axis=1, name="y"),
    "GatherND": lambda net, x, i: net.op("GatherND", x, i, name="y"),
    "ScatterND": lambda net, x, i: net.op("ScatterND", x, i, net.normal(1), name="y"),
    "ScatterElements": lambda net, x, i: net.op(
        "ScatterElements", x, i, net.normal(1, 2), name="y"
    ),
}


@pytest.mark.parametrize("kind", INDEXERS)
def test_an_index_out_of_range_is_an_error_and_the_model_stays_usable(kind):
    net = Net()
    INDEXERS[kind](net, net.random(9, 9), net.input(i64([[-9, 8]]), "index"))
    model = loaded(tensormill.compile(net.model()), threads=2)
    for bad in (9, -10, 2**32, 2**63 - 1, -(2**63)):
        with pytest.raises(InputError, match="layer 'y': an index is out of range"):
            model.run(net.inputs | {"index": i64([[0, bad]])})
    net.assert_gives(model.run(net.inputs))


@pytest.mark.parametrize("kind", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(kind):
    net = Net()
    net.op(kind, i64([7, -7]), net.input(i64([2, -2])), name="y")
    with pytest.raises(InputError, match="layer 'y': integer division by zero"):
        loaded(tensormill.compile(net.model())).run({"input0": i64([2, 0])})


def test_a_model_loaded_globally_does_not_capture_another(net, build, tmp_path):
    other = Net()
    other.op("Neg", other.random(3))
    tensormill.compile(other.model()).save(tmp_path / "other.mill")
    library = zipfile.ZipFile(tmp_path / "other.mill").extract("model.so", tmp_path)
    ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    net.assert_gives(loaded(build).run(net.inputs), tolerance=1e-4)


def test_the_default_threads_follow_a_containers_quota(tmp_path, monkeypatch):
    """Only root could make a real control group, so its file is redirected."""
    (quota := tmp_path / "cpu.max").write_text("50000 100000\n")
    build, real_open, exists = tensormill.compile(DIGITS, verify=False), open, os.path.exists

    def moved(path):
        return quota if path == "/sys/fs/cgroup/cpu.max" else path

    monkeypatch.setattr(os.path, "exists", lambda path: exists(moved(path)))
    monkeypatch.setattr("builtins.open", lambda path, *a, **k: real_open(moved(path), *a, **k))
    assert loaded(build, threads=None).threads == 1


@pytest.mark.parametrize(("allowed", "threads"), [({0, 1, 2, 3}, 2), ({0, 2}, 1), ({0, 2, 7}, 2)])
def test_the_default_threads_count_each_core_once(allowed, threads, tmp_path, monkeypatch):
    build = tensormill.compile(DIGITS, verify=False)
    for number, siblings in enumerate(["0,2", "1,3"] * 2):
        (folder := tmp_path / f"cpu{number}" / "topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(siblings)
    monkeypatch.setattr(host, "TOPOLOGY", tmp_path)
    monkeypatch.setattr(host, "processors", lambda: len(allowed))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: allowed)
    assert loaded(build, threads=None).threads == threads


def test_a_python_without_memfd_create_compiles_and_loads(net, tmp_path, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # as conda's lacks it
    report, _ = build_here(net, tmp_path)
    assert {x.name: x.verdict for x in report.comparisons}["binary"] == "passed"
