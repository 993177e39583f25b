import platform

import tensormill
from random_graphs import random_net
from support import verdicts


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--graphs")))


def test_the_binary_agrees_with_onnxruntime(seed):
    random_net(seed).check(tolerance=2e-4)


def test_the_int8_binary_agrees_with_the_evaluator(seed):
    net = random_net(seed)
    options = {"inputs": net.inputs, "calibration": [net.inputs], "symmetric": seed % 3 == 0}
    target = "cpu:x86-64-v2" if seed % 2 and platform.machine() == "x86_64" else "cpu"
    assert verdicts(tensormill.compile(net.model(), target, "int8", **options)) == ["passed"] * 3
