"""The kernels for weights in blocks give what plain NumPy does, on every processor."""

from types import SimpleNamespace

import numpy as np
import pytest

import tensormill
from compiling import bundle_of_graph
from foreign import run_under_qemu
from support import assert_close, thorough
from tensormill import targets
from tensormill.ir import top
from tensormill.ir.dtypes import BF16
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph, label
from tensormill.ir.value import Source, TensorType
from tensormill.targets import cpus, host

OUTPUTS, BLOCKS, ROWS = 43, 3, 7
GRID = (-64, -50, -40, -30, -20, -10, -5, 0, 1, 2, 9, 20, 30, 41, 55, 63)


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    inputs = {
        "levels": rng.integers(-127, 128, (ROWS, BLOCKS, 32), np.int8),
        "steps": rng.random((ROWS, BLOCKS, 1), np.float32),
        "floats": rng.standard_normal((ROWS, BLOCKS * 32), np.float32),
        "indices": np.array([[0, OUTPUTS - 1], [17, 32]]),
    }
    inputs["levels"][:2] = [[[-127]], [[127]]]  # with the extreme weights, 16-bit sums are fullest
    x = {name: top.Input(name, TensorType(a.dtype, a.shape)) for name, a in inputs.items()}
    rounded = (inputs["levels"] * inputs["steps"]).reshape(ROWS, -1)
    outputs, expected = {}, {}
    for grid, has_zeros in (
        (GRID, False),
        (GRID, True),
        (top.EVEN_GRID, True),
        ((), False),
        ((), True),
    ):
        levels = rng.integers(0, 16 if grid else 256, (OUTPUTS, BLOCKS, 32))
        levels[:2] = [[[0]], [[levels.max()]]]
        scales = rng.standard_normal((OUTPUTS, BLOCKS)).astype(np.float32 if has_zeros else BF16)
        zeros = rng.integers(-8, 8, scales.shape if has_zeros else (), np.int8) * has_zeros
        values = np.take(grid, levels) if grid else levels - 128
        matrix = ((values - zeros[..., None]) * scales.astype(float)[..., None]).reshape(
            OUTPUTS, -1
        )
        packed = top.packed_levels(levels.reshape(OUTPUTS, -1), 4 if grid else 8)
        blocks = top.Constant(packed), top.Constant(scales), top.constant(zeros, np.int8), grid
        for op, result in (
            (top.IntBlockMatmul(*blocks, x["levels"], x["steps"]), rounded @ matrix.T),
            (top.BlockMatmul(*blocks, x["floats"]), inputs["floats"] @ matrix.T),
            (top.BlockMatmul(*blocks, top.pick(x["floats"], 0, 3)), inputs["floats"][3] @ matrix.T),
            (top.BlockRows(*blocks, x["indices"]), matrix[inputs["indices"]]),
        ):
            label(op, Source(name := f"{op.op}_{op.bits}_{has_zeros}_{len(outputs)}"))
            outputs[name], expected[name] = op, result.astype(np.float32)
    return SimpleNamespace(graph=Graph([*x.values()], outputs), inputs=inputs, expected=expected)


def assert_right(found, case):
    for name, expected in case.expected.items():
        assert_close(found[name], expected, label=name)


def test_the_evaluator(case):
    assert_right(evaluate(case.graph, case.inputs), case)


USUAL = ["cpu:x86-64-v3", "cpu:x86-64-v4-vnni", "cpu:aarch64-dotprod"]
OTHERS = [cpu.name for cpu in cpus.CPUS if not cpu.self_check and cpu.name not in USUAL]


@pytest.mark.parametrize("name", [*USUAL, *thorough(*OTHERS)])
def test_each_target(case, name, tmp_path):
    """An x86 level that this processor lacks is only compiled."""
    target, path = targets.resolve(name), bundle_of_graph(case.graph, tmp_path, name)
    if target.machine != "x86_64":
        assert_right(run_under_qemu(path, target.machine, case.inputs, case.expected), case)
    elif not host.obstacle(target.machine, target.features):
        assert_right(tensormill.load(path, threads=2).run(case.inputs), case)
