"""The tiled kernels on the lane model, for seeded shapes, layouts and candidates."""

import random
import zipfile

import numpy as np
import pytest

import gpus
import tensormill
from compiling import bundle_of_graph
from edges import graph_input
from support import assert_close
from tensormill.ir import top
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.tensors import F16, F32
from tensormill_codegen.targets.gpu.cuda import CudaCode
from tensormill_codegen.targets.gpu.kernels.products import Tiling
from tensormill_codegen.tuning import Tuning

TARGETS = ["cuda:sm_90a", "cuda:sm_80", "cuda:sm_90a", "rocm:gfx90a", "cuda:sm_90a", "rocm:gfx1100"]


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        count = metafunc.config.getoption("--graphs") // 2
        metafunc.parametrize("case", range(count), ids=lambda n: f"{n}-{TARGETS[n % len(TARGETS)]}")


class Maker:
    """It makes a graph's inputs, and draws every choice, the kernels' too, from one seed."""

    def __init__(self, seed, dtype):
        self.pick, self.rng = random.Random(seed).choice, np.random.default_rng(seed)
        self.dtype, self.inputs, self.arrays = dtype, [], {}

    def input(self, array):
        self.arrays[name := f"x{len(self.inputs)}"] = array
        self.inputs.append(graph_input(name, array))
        return self.inputs[-1]

    def factor(self, *shape, order=None, is_constant=False):
        """Return float32 values of the maker's type, which lie in memory in that order."""
        order = order or range(len(shape))
        array = self.rng.standard_normal([shape[axis] for axis in order]).astype(self.dtype)
        x = top.Constant(array) if is_constant else self.input(array)
        return top.cast(top.transpose(x, top.inverse(order)), F32)

    def matrix(self, *shape, **options):
        *outer, rows, columns = range(len(shape))
        order = self.pick([(*outer, rows, columns), (*outer, columns, rows)])
        return self.factor(*shape, order=order, **options)

    def run(self, y, target, folder):
        """Check the binary against the evaluator, and return its assembly."""
        graph = Graph(self.inputs, {"y": y})
        bundle = bundle_of_graph(graph, folder, target)
        found = tensormill.load(bundle).run(self.arrays)["y"]
        is_rounded = y.dtype == F16 or (isinstance(y, top.Attention) and self.dtype == F16)
        assert_close(found, evaluate(graph, self.arrays)["y"], 4e-3 if is_rounded else 2e-5)
        with zipfile.ZipFile(bundle) as archive:
            return "".join(archive.read(x).decode() for x in archive.namelist() if "assembly" in x)


@pytest.fixture
def make(case, monkeypatch):
    maker = Maker(case, F32 if case % 5 == 4 else F16)
    monkeypatch.setattr(Tuning, "choose", lambda _, op, found, *__: maker.pick([*found.values()]))
    return maker


@pytest.fixture
def target(case, monkeypatch):
    gpus.use(name := TARGETS[case % len(TARGETS)], monkeypatch)
    return name


def test_a_matrix_product(make, target, tmp_path):
    rows, depth, columns = map(make.pick, ([1, 72, 136], [40, 70, 328, 520], [24, 45, 104]))
    right = make.matrix(depth, columns, is_constant=make.pick([False, True]))
    y = top.Matmul(make.matrix(rows, depth), right) + make.factor(columns, is_constant=True)
    y = top.maximum(y + make.factor(rows, columns), 0)
    make.run(top.cast(y, make.pick([F16, F32])), target, tmp_path)


def test_a_convolution(make, target, tmp_path):
    channels, size, stride, groups = map(make.pick, ([3, 8, 20, 64], [1, 3, 4], [1, 2], [1, 1, 2]))
    order, margin = make.pick([None, (0, 2, 3, 1), (0, 2, 3, 1)]), (make.pick([0, size // 2]),) * 2
    x = make.factor(make.pick([1, 2]), channels * groups, 9, 8, order=order)
    weight = make.factor(make.pick([8, 30]) * groups, channels, size, size, is_constant=True)
    y = top.Conv(x, (stride, stride), (1, 1), margin, margin, weight, groups)
    make.run(top.cast(top.transpose(y, (0, 2, 3, 1)), make.pick([F16, F32])), target, tmp_path)


def test_attention(make, target, tmp_path):
    height, length, depth, width = map(make.pick, ([1, 70], [45, 200], *[[20, 32, 64, 144]] * 2))
    sizes = (height, depth), (depth, length), (length, width)
    keep = make.input(make.rng.random((height, length)) < np.linspace(0, 1, height)[::-1, None])
    operands = *(make.matrix(2, *size) for size in sizes), keep, make.factor(length)
    make.run(top.Attention(*operands, depth**-0.5, -np.inf, True), target, tmp_path)


def test_ops_along_rows(make, target, tmp_path):
    x = make.factor(make.pick([1, 5, 600]), make.pick([1, 7, 96, 1000, 2100]))
    y = top.Softmax(top.LayerNorm(x + 100, 1e-5) * make.factor(x.shape[1], is_constant=True))
    make.run(top.cast(y, F16), target, tmp_path)


def two_products(folder, monkeypatch):
    make = Maker(0, F16)
    monkeypatch.setattr(Tuning, "choose", lambda *_: Tiling(64, 64, 64, 3, 1, 128))
    first, second = (
        top.Matmul(make.factor(64, 256), make.factor(256, 64, is_constant=True)) for _ in range(2)
    )
    return make.run(first + second, "cuda:sm_90a", folder)


def test_a_product_on_hopper_uses_its_instructions(tmp_path, monkeypatch):
    gpus.use("cuda:sm_90a", monkeypatch)
    assembly = two_products(tmp_path, monkeypatch)
    assert all(x in assembly for x in ("cp.async.cg", "wgmma.mma_async", "griddepcontrol.wait"))


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ("await_copies", "a copy has not been waited for"),
        ("barrier", "a race"),
        ("publish_to_warpgroups", "not fenced"),
        ("await_inputs", "the kernel before has not been waited for"),
    ],
)
def test_the_lane_model_notices_a_missing_wait(method, words, tmp_path, monkeypatch):
    gpus.use("cuda:sm_90a", monkeypatch)
    monkeypatch.setattr(CudaCode, method, lambda *_, **__: None)
    with pytest.raises(AssertionError, match=words):
        two_products(tmp_path, monkeypatch)
