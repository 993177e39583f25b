import platform

import onnx.printer
from hypothesis import given, note, settings

import tensormill
from open_graphs import check_open_graph
from random_graphs import nets, random_net
from support import verdicts


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--graphs")))


def test_graphs_that_hypothesis_draws_agree_at_every_stage(request):
    @settings(max_examples=request.config.getoption("--graphs"))
    @given(nets())
    def agree(net):
        note(onnx.printer.to_text(net.model().graph)[-3000:])
        net.check(tolerance=2e-4)

    agree()


def test_the_binary_agrees_with_onnxruntime(seed):
    random_net(seed).check(tolerance=2e-4)


def test_the_int8_binary_agrees_with_the_evaluator(seed):
    net = random_net(seed)
    options = {"inputs": net.inputs, "calibration": [net.inputs], "symmetric": seed % 3 == 0}
    target = "cpu:x86-64-v2" if seed % 2 and platform.machine() == "x86_64" else "cpu"
    assert verdicts(tensormill.compile(net.model(), target, "int8", **options)) == ["passed"] * 3


def test_graphs_with_open_axes_agree_at_awkward_sizes_and_keep_within_their_buffers(
    request, tmp_path
):
    count, targets = 2 * request.config.getoption("--graphs"), ["cpu"]
    targets += ["cpu:x86-64-v3"] * (platform.machine() == "x86_64")
    compared = [
        check_open_graph(n, tmp_path, target=targets[n % len(targets)]) for n in range(count)
    ]
    assert sum(compared) > 4 * count
