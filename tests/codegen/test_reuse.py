"""Compiled kernels are found again by their content."""

import numpy as np
import pytest

from compiling import build_here
from support import Net, OpenNet, thorough
from tensormill.store.cache import EntryFolder
from tensormill_codegen.targets.cpu import backend


def network(seed, kind=OpenNet, slope=0.1, last="Relu"):
    net = kind(seed=seed)
    x = net.input(np.random.default_rng(0).normal(size=(1, 4, 9, 8)).astype("f"), "x")
    x = net.op("Conv", x, net.normal(24, 4, 3, 3), net.normal(24), pads=[1] * 4)
    x = net.op("Softmax", net.op("LeakyRelu", x, alpha=slope), axis=1)
    net.op(last, net.op("Conv", x, net.normal(20, 24, 1, 1)))
    return net


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Gives a checked bundle's bytes, and how many kernels were emitted for it."""
    emitted, emit, entries = [], backend.emit, EntryFolder(tmp_path / "entries")
    monkeypatch.setattr(backend, "emit", lambda *given: emitted.append(1) or emit(*given))
    monkeypatch.setattr(backend, "_FUNCTIONS_IN_A_UNIT", 1)

    def build(net, is_cached=True):
        emitted.clear()
        report, path = build_here(net, tmp_path, entries=is_cached and entries)
        assert report.comparisons[-1].verdict == "passed"
        return path.read_bytes(), len(emitted)

    return build


@pytest.mark.parametrize("kind", [Net, OpenNet])
def test_new_weights_need_no_new_code_and_give_the_same_bundle(build, kind):
    (first, count), (second, none) = (build(network(seed, kind)) for seed in range(2))
    assert count > 2 and none == 0 and first != second
    assert second == build(network(1, kind), is_cached=False)[0]


def test_a_kernel_that_differs_is_compiled_and_so_are_those_after_it(build):
    _, every = build(network(0))
    counts = []
    for changes in {"last": "Tanh"}, {"slope": 0.2}:
        bundle, count = build(network(0, **changes))
        assert bundle == build(network(0, **changes), is_cached=False)[0]
        counts.append(count)
    assert 0 < counts[0] < counts[1] <= every


@pytest.mark.parametrize("axis", ["i0", *thorough("threads")])
def test_kernels_in_a_loop_over_bands_are_found_whatever_the_axes_are_called(build, axis):
    counts = []
    for seed in range(2):
        net = OpenNet(seed=seed)
        net.op("Conv", net.random(1, 32, 40, 40), net.normal(32, 32, 3, 3), pads=[1] * 4)
        (model := net.model()).graph.input[0].type.tensor_type.shape.dim[2].dim_param = axis
        net.model = lambda model=model: model
        counts.append(build(net)[1])
    assert counts[0] > 3 and not counts[1]
