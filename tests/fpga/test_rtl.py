"""Binaries on the generated logic, under Verilator."""

import os
import pty
import subprocess
import tty
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import logic
import npus
import tensormill
from cluster import Cluster
from compiling import build_here
from random_programs import Program
from support import DIGITS, DIGITS_SAMPLES, Net, thorough, verdicts
from tensormill.hardware import protocol, verilating
from tensormill.hardware.driver import Driver
from tensormill.hardware.links import LinkError, PipeLink, SerialLink
from tensormill.runtime.tpu.simulator import Simulator
from tiny_networks import NETWORKS

CHIPS = {"ecp5": {}, "other": logic.OTHER}


@pytest.fixture(autouse=True)
def verilator():
    logic.require_verilator()


@pytest.fixture(params=["ecp5", *thorough("other")])
def target(request, tmp_path):
    return logic.target_of(tmp_path, **CHIPS[request.param])


def digits():
    name, images = next(iter(np.load(DIGITS_SAMPLES).items()))
    return DIGITS, [{name: images[n : n + 1]} for n in range(4)]


@pytest.mark.parametrize(
    ("network", "target"),
    [
        ("digits", "ecp5"),
        ("DS-CNN", "ecp5"),
        *thorough(("digits", "other"), ("DS-CNN", "other")),
        *thorough(*((name, chip) for name in ("ResNet-8", "MobileNetV1 0.25") for chip in CHIPS)),
    ],
    indirect=["target"],
)
def test_a_network_gives_the_evaluators_integers_in_the_modelled_cycles(network, target, tmp_path):
    model, samples = NETWORKS.get(network, digits)()
    build = tensormill.compile(model, target, "int8", calibration=samples[:2], min_cosine=0)
    report, run = build.report, build.report["simulation"]
    assert set(verdicts(build)) == {"passed"} and report["ran_on"] == "rtl-simulator"
    assert abs(run["modelled_cycles"] / run["cycles"] - 1) < 0.01
    assert ("routed" in run) == (target == "fpga:ecp5-85k")
    left = [x for x in report["fallbacks"] if not x["reason"].startswith("it converts an input")]
    assert {x["op"] for x in left} <= {"Softmax", "Gemm"}
    assert not any(x["macs"] for x in report["fallbacks"])
    build.save(bundle := tmp_path / "model.mill")
    npus.assert_parts_exact(bundle, tensormill.api.cache_folder() / "v1" / "blobs", samples[3])


def in_batches(count, quick, size):
    """The first few seeds, and then all the others among the thorough cases."""
    later = (range(n, min(n + size, count)) for n in range(quick, count, size))
    return [range(quick), *thorough(*later)]


@pytest.mark.parametrize("seeds", in_batches(100, 30, 70), ids=str)
def test_random_instructions_agree_with_the_simulator_under_stalls(seeds, target):
    chip = logic.chip_of(target)
    for seed in seeds:
        program = Program(chip, seed)
        simulator = Simulator(program.binary(), 0, program.constants)
        driver, (expected,) = Driver([simulator], program.constants), simulator.run(program.inputs)
        (steady,), cycles = driver.run(PipeLink(verilating.chip_command(chip)), 0, program.inputs)
        link = PipeLink(verilating.chip_command(chip, stall_seed=seed + 1))
        (stalled,), more = driver.run(link, 0, program.inputs)
        np.testing.assert_array_equal([steady, stalled], [expected] * 2, f"seed {seed}")
        assert abs(simulator.cycles / cycles - 1) < 0.01 and more > cycles, seed


@pytest.mark.parametrize("seeds", in_batches(100, 2, 7), ids=str)
def test_random_networks_are_exact_under_stalls(seeds, target, tmp_path, monkeypatch):
    steady = verilating.chip_command
    for seed in seeds:
        net = npus.random_cnn(2 * seed + (target == "fpga:ecp5-85k"))
        table = {x.output[0]: "int8" for x in net.nodes if x.op_type in ("Conv", "Gemm")}
        monkeypatch.setattr(verilating, "chip_command", partial(steady, stall_seed=seed + 1))
        monkeypatch.setenv("TENSORMILL_RTL_CYCLES", "0")
        _, bundle = npus.built(net, tmp_path, target, layer_precisions=table, min_cosine=0)
        monkeypatch.setenv("TENSORMILL_RTL_CYCLES", str(10**9))
        assert tensormill.load(bundle)._device.ran_on == "rtl-simulator"
        npus.assert_bit_exact(bundle, tmp_path, net.inputs)


def test_a_tensor_of_six_axes_and_an_integer_product(tmp_path):
    net = Net()
    cells = np.random.default_rng(0).integers(256, size=(2, 2, 3, 2, 3, 5)).astype(np.uint8)
    x = net.op("Transpose", net.input(cells), perm=[4, 2, 0, 3, 1, 5])
    x = net.op("Reshape", x, np.array([8, 45]))
    sums = net.op("MatMulInteger", x, cells.reshape(45, 8).view(np.int8) // 4)
    net.op("Mul", net.op("Max", sums, np.int32(1000)), sums)
    report, bundle = build_here(net, tmp_path, "fpga", fallback=False)
    assert report.ran_on == "rtl-simulator"
    net.assert_gives(tensormill.load(bundle).run(net.inputs), tolerance=0)


def test_a_window_of_more_cells_than_a_memory_has_bytes(tmp_path):
    net = Net()
    x = net.input(np.arange(16, 0, -1, dtype=np.uint8).reshape(1, 1, 4, 4))
    net.op("MaxPool", x, kernel_shape=[520, 520], pads=[258] * 4)
    report, _ = build_here(net, tmp_path, "fpga", fallback=False)
    assert (report.ran_on, report.comparisons[-1].verdict) == ("rtl-simulator", "passed")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_gets_a_simulation_of_its_own(tmp_path):
    net = small_convolution(0)
    model = tensormill.load(npus.built(net, tmp_path, "fpga", layer_precisions={"conv": "int8"})[1])
    expected, shared = model.run(net.inputs), model._engine._pipe
    if not (child := os.fork()):
        try:
            np.testing.assert_equal(model.run(net.inputs), expected)
            os._exit(model._engine._pipe is shared)
        finally:
            os._exit(1)
    np.testing.assert_equal(model.run(net.inputs), expected)
    assert os.waitpid(child, 0)[1] == 0


def test_the_logic_stops_at_an_instruction_that_it_lacks(tmp_path):
    program = Program(chip := logic.chip_of(logic.target_of(tmp_path)), 0)
    simulator = Simulator(program.binary(), 0, program.constants)
    simulator.stream[-1] = simulator.stream[-1]._replace(opcode="sqrt")
    with pytest.raises(LinkError, match="lacks"):
        driver = Driver([simulator], program.constants)
        driver.run(PipeLink(verilating.chip_command(chip)), 0, program.inputs)


@pytest.fixture
def board(tmp_path):
    """A target, and a pseudo-terminal with the simulated system of its board at the other end."""
    target, (near, far) = logic.target_of(tmp_path, **logic.OTHER), pty.openpty()
    tty.setraw(far)
    process = subprocess.Popen(
        verilating.board_command(logic.chip_of(target)), stdin=near, stdout=near
    )
    yield target, os.ttyname(far)
    is_running = process.poll() is None
    process.kill()
    process.wait()
    os.close(near)
    os.close(far)
    assert is_running, "the model of the SDRAM has stopped it"


def small_convolution(seed):
    net = Net(seed=seed)
    net.op("Conv", net.random(1, 2, 5, 6), net.normal(4, 2, 3, 3), name="conv")
    return net


@pytest.mark.thorough
def test_two_models_take_turns_on_a_board_through_its_serial_port(board, tmp_path, monkeypatch):
    (target, port), nets = board, [*map(small_convolution, range(2))]
    options = {"layer_precisions": {"conv": "int8"}}
    bundles = [npus.built(net, tmp_path, target, **options)[1] for net in nets]
    foreign = npus.built(nets[0], tmp_path, "fpga", **options)[1]
    expected = [tensormill.load(x).run(net.inputs) for x, net in zip(bundles, nets)]

    monkeypatch.setenv("TENSORMILL_BOARD", port)
    models = [*map(tensormill.load, bundles)]
    assert models[0]._device.ran_on == "hardware"
    with ThreadPoolExecutor(2) as threads:
        results = threads.map(lambda n: models[n].run(nets[n].inputs), turns := [0, 1, 0, 0])
        np.testing.assert_equal([*results], [expected[n] for n in turns])
    with pytest.raises(tensormill.InputError, match="holds another chip than 'ecp5-85k'"):
        tensormill.load(foreign)


@pytest.mark.thorough
def test_a_confined_worker_checks_a_build_on_its_board(board, tmp_path):
    (target, port), net = board, small_convolution(0)
    with closing(Cluster(tmp_path)) as cluster:
        client = cluster.gateway(environment={"TENSORMILL_BOARD": port}).ready().client
        options = {"calibration": [net.inputs], "layer_precisions": {"conv": "int8"}}
        build = client.submit(net.model(), target, "int8", **options).wait(120)
    assert build.report["ran_on"] == "hardware" and set(verdicts(build)) == {"passed"}


@pytest.mark.thorough
def test_the_link_recovers_from_a_command_that_was_cut_short(board):
    target, port = board
    chip = logic.chip_of(target)
    with closing(SerialLink(port, chip)) as link:
        # Rows and banks change within this.
        link.write(0x3FF0, content := bytes(range(1, 65)))
        link._port.write(bytes([protocol.WRITE, 0, 0, 0, 0, 9, 0]))
    with closing(SerialLink(port, chip)) as link:
        assert link.identity == protocol.identity(chip)
        assert link.read(0x3FF0, 64) == content
