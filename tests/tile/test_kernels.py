"""Kernels as users write them, against NumPy, on each kind of target."""

import numpy as np
import pytest
from examples import kernels as examples
from hypothesis import given, settings
from hypothesis import strategies as st

import gpus
import tensormill
from compiling import run_graph
from edges import graph_input
from support import assert_close
from tensormill import tile
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.tile.op import Kernel

RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


@pytest.fixture(params=["cpu", "vulkan", "cuda:sm_80"])
def target(request):
    return request.param


@pytest.fixture
def check(target, tmp_path, monkeypatch):
    """Both the binary and the evaluator must give what is expected."""
    gpus.use(target, monkeypatch)

    def check(kernel, inputs, *expected, tolerance=2e-5, **settings):
        arrays = {f"x{n}": x for n, x in enumerate(inputs)}
        given, text = (
            [graph_input(*x) for x in arrays.items()],
            str(kernel.trace(*inputs, **settings)),
        )
        graph = Graph(given, {str(n): Kernel(n, tuple(given), text) for n in range(len(expected))})
        for results in evaluate(graph, arrays), run_graph(graph, arrays, tmp_path, target):
            for found, wanted in zip(results.values(), expected):
                assert_close(found, np.asarray(wanted), tolerance)

    return check


@pytest.mark.parametrize("name", ["cpu", "vulkan"])
def test_the_examples(name, capsys):
    if name == "vulkan":
        gpus.require_vulkan()
    examples.main(name)
    assert capsys.readouterr().out.count("matches NumPy") == 4


@pytest.mark.parametrize("target", ["cpu", "vulkan", *gpus.MODELLED])
def test_halves_are_multiplied_in_float32_with_tiles_of_any_size(check):
    a, b, bias = normal(45, 50, dtype=np.float16), normal(50, 33, dtype=np.float16), normal(33)
    expected = np.maximum(a.astype(np.float32) @ b.astype(np.float32) + bias, 0)
    check(examples.fused_matmul, (a, b, bias), expected, rows=20, columns=27, depth=21, stages=3)
    q, k, v = normal(3, 1, 20, 24, dtype=np.float16)
    expected = examples.causal_attention(*(x.astype(np.float32) for x in (q, k, v)))
    check(examples.attention, (q, k, v), expected.astype(np.float32), tolerance=4e-3)


def test_indexing_is_numpys_and_an_input_is_zero_past_its_edges(check):
    def parts(x, rows, arange):
        return [
            x[::-2, 1:4].T,
            x[-1, None, :, 0],
            x[rows[:, None], arange(3), 0],
            x[1:, rows % 6],
            x.T.reshape(-1, 10),
        ]

    @tile.kernel
    def kernel(x, rows):
        beyond = x[tile.arange(7)[:, None] - 1, 0, tile.arange(3) - 1]
        found = [*parts(x, rows, tile.arange), beyond, x[rows * 2**32, 0, 0]]
        outs = [tile.output(each.shape, x.dtype) for each in found]
        for each, out in zip(found, outs):
            out[...] = each
        return outs

    x, rows = normal(5, 6, 1), np.int64([4, 0, 2])
    beyond, far = np.pad(x[:, 0], 1), np.where(rows == 0, x[0, 0, 0], 0)
    check(kernel, (x, rows), *parts(x, rows, np.arange), beyond, far)


def test_reductions_along_each_axis_and_integer_arithmetic(check):
    @tile.kernel
    def kernel(x, n):
        found = [
            tile.sum(x, 0),
            tile.max(x, 1, keepdims=True),
            tile.min(x),
            n // 7,
            n % 100 - (n >> 1),
        ]
        found += tile.sum(tile.shared(x[0]), None), tile.sum(abs(n[1:]))
        outs = [tile.output(each.shape, each.dtype) for each in found]
        for each, out in zip(found, outs):
            tile.copy(each, out)
        return outs

    x, n = normal(3, 5, 300), np.arange(-128, 128, dtype=np.int8)
    expected = (
        x.sum(0),
        x.max(1, keepdims=True),
        x.min(-1),
        n // 7,
        n % 100 - (n >> 1),
        x[0].sum(),
        np.abs(n[1:]).sum(dtype=np.int32),
    )
    check(kernel, (x, n), *expected, tolerance=1e-4)


def test_bytes_are_summed_exactly_and_what_no_block_writes_is_zero(check):
    @tile.kernel
    def kernel(a, b):
        out, total = tile.output((100, 90), "int32"), tile.shared((9, 70), "int32", 5)
        tile.gemm(a, b, total)
        odd = total[:, 1::2]
        odd |= 1
        out[:9, 20:] = total
        out[20:] = tile.arange(90)
        out[99, 89] = -1
        return out

    a, b = (RNG.integers(-128, 128, shape, np.int8) for shape in ((9, 33), (33, 70)))
    expected = np.zeros((100, 90), np.int32)
    expected[:9, 20:], expected[20:] = a.astype(int) @ b + 5, np.arange(90)
    expected[99, 89] = -1
    expected[:9, 21::2] |= 1
    check(kernel, (a, b), expected)


def test_any_legal_schedule_gives_the_same_result(check):
    a, b = normal(7, 11), normal(11, 10)

    @settings(max_examples=8)
    @given(st.randoms(use_true_random=True))
    def agrees(rng):
        @tile.kernel
        def kernel(a, b):
            i, j, k = tile.Axis(7), tile.Axis(10), tile.Axis(11)
            s = tile.Schedule((i, j), a[i, k] + b[k, j], [k], "max", lambda x: x * b[0, j])
            free, summed = [i, j], [k]
            for loops in rng.choices([free, free, summed], k=4):
                n = rng.randrange(len(loops))
                loops[n : n + 1] = s.split(loops[n], rng.randint(1, 4))
            rng.shuffle(free)
            s.reorder(*free, *summed)
            if rng.random() < 0.5:
                free[:2] = [s.fuse(*free[:2])]
            blocks, vectors = ([free.pop()] if free and rng.random() < 0.7 else [] for _ in "bv")
            middle = rng.sample(free + summed, len(free + summed))
            s.reorder(*blocks, *middle, *vectors)
            for mark, axes in (s.parallel, blocks), (s.vectorize, vectors), (s.unroll, summed[-1:]):
                for axis in axes:
                    mark(axis)
            for axis in free[: rng.randint(0, 2)]:
                s.bind(axis, "thread")
            return s.build()

        check(kernel, (a, b), (a[:, :, None] + b).max(1) * b[0])

    agrees()


def test_a_traced_kernel_compiles_as_a_model():
    build = tensormill.compile(examples.vector_add.trace(tile.Tensor([5]), tile.Tensor([5])))
    assert [x["name"] for x in build.report["inputs"]] == ["x", "y"]
    assert [x["verdict"] for x in build.report["comparisons"]] == ["not-made", "passed", "passed"]
