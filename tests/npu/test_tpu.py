"""What the `tpu` back end does with a chip's memories and units."""

import numpy as np
import pytest

import npus
import tensormill
from compiling import build_here
from forking import cli
from support import DIGITS, Net, assert_close, f32, loaded, verdicts
from tensormill import InputError, UnsupportedError


def memory_of(bundle):
    """Where the result of the first of two convolutions is."""
    binary = npus.binary_of(bundle)
    (entry,), names = binary.header.entries, [x.name for x in binary.header.chip.memories]
    *_, result = (x for x in entry.results if entry.layers[x.layer] == "Conv0")
    return ["constants", "dram", *names][result.tensor.memory]


def test_grouping_saves_traffic_and_double_buffering_saves_cycles(tmp_path):
    small = {"local__kib": 96, "sram__kib": 1, "dram__bytes_per_cycle": 8}
    net, target = npus.two_convolutions(64), npus.chip_file(tmp_path, **small)
    both, apart, serial = (
        npus.built(net, tmp_path, target, **options)[0].simulation
        for options in ({}, {"grouping": False}, {"double_buffering": False})
    )
    assert both.dram_written_bytes <= apart.dram_written_bytes - 24 * 64 * 64
    assert both.cycles < min(apart.cycles, serial.cycles)


def test_a_tensor_stays_on_the_chip_unless_it_is_too_large(tmp_path):
    net = npus.two_convolutions()
    for kib, memory in (512, "sram"), (8, "dram"):
        target = npus.chip_file(tmp_path, sram__kib=kib)
        _, bundle = npus.built(net, tmp_path, target, grouping=False)
        assert memory_of(bundle) == memory


@pytest.mark.parametrize("memory", ["dram", "sram", "local"])
def test_a_pinned_tensor_is_whole_in_its_memory(tmp_path, memory):
    net = npus.two_convolutions()
    _, bundle = npus.built(net, tmp_path, "tpu", pins={"middle": memory})
    assert memory_of(bundle) == memory
    npus.assert_bit_exact(bundle, tmp_path, net.inputs)


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({"sram__kib": 8}, {"pins": {"middle": "sram"}}, "needs 24,576 bytes of 'sram'.*8,192"),
        ({}, {"pins": {"midle.int8": "sram"}}, "no layer there\n  did you mean 'middle"),
        ({}, {"pins": {"middle": "l2"}}, "no memory 'l2'.*\n.*dram or local"),
        ({"cores": 2}, {"pins": {"middle": "local"}}, "that all of its cores reach"),
        ({}, {"pins": {"last": "sram"}}, "goes to the host"),
        (
            {"weights__kib": 1},
            {},
            r"does not fit the memory 'weights'.* needs [\d,]+ bytes.* 1,024",
        ),
        ({}, {"memory_share": 0.01}, "from 0.05 to 1"),
    ],
)
def test_what_cannot_be_placed_is_refused(tmp_path, changes, options, words):
    with pytest.raises(InputError, match=words):
        npus.built(
            npus.two_convolutions(), tmp_path, npus.chip_file(tmp_path, **changes), **options
        )


def test_a_layer_is_pinned_by_the_name_of_its_product(tmp_path):
    net = npus.two_convolutions()
    _, bundle = npus.built(net, tmp_path, "tpu", pins={net.nodes[0].output[0]: "dram"})
    assert memory_of(bundle) == "dram"


def test_a_mask_leaves_the_rest_of_a_sum_its_digits(tmp_path):
    net, mask = Net(), f32([[0], [0], [0], [0], [-1e9], [-1e9]])
    x = net.op("Add", net.op("MatMul", net.random(2, 6, 16), net.normal(16, 16)), mask)
    net.op("MatMul", net.op("ReduceMax", x, axes=[1], keepdims=0), net.normal(16, 4))
    assert npus.built(net, tmp_path, "tpu")[0].outputs[0].sqnr_db > 35


def test_a_simulator_is_not_timed_as_the_chip(tmp_path):
    done = cli("bench", npus.built(npus.two_convolutions(8), tmp_path, "tpu")[1])
    assert done.returncode == 2 and "only a simulator" in done.stderr


def test_weights_beyond_the_dram_are_refused(tmp_path):
    net = Net()
    net.op("MatMul", net.random(1, 1024), net.normal(1024, 600))
    with pytest.raises(UnsupportedError, match=r"weights need [\d,]+ bytes of DRAM.* 1,048,576"):
        build_here(net, tmp_path, npus.chip_file(tmp_path, dram__mib=1), precision="f16")


@pytest.mark.parametrize("kind", ["Erf", "Tanh", "Sigmoid"])
def test_a_lookup_is_as_close_as_float32_allows(tmp_path, kind):
    net, edges = Net(), [0, 1e-20, -1e-6, 1e30, -np.inf, np.inf]
    net.op(kind, net.input(f32([*np.linspace(-25, 25, 4001), *edges])))
    _, bundle = npus.built(net, tmp_path, "tpu", "f32")
    assert b" lookup " in npus.member(bundle, "stages/assembly.s")
    (actual,) = tensormill.load(bundle).run(net.inputs).values()
    assert_close(actual, net.leaves()[0].array, 2e-6)


@pytest.mark.parametrize("precision", ["f16", "bf16", "f32"])
def test_floats_run_on_the_array(tmp_path, precision):
    report, _ = npus.built(npus.two_convolutions(), tmp_path, "tpu:quad", precision)
    assert {x.precision for x in report.layers if x.kernel == "matrix unit"} == {precision}


def test_each_signature_runs():
    net, rows = Net(), (1, 5)
    net.op("MatMul", net.op("Softmax", net.random(1, 8)), weights := net.normal(8, 4))
    model = net.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    shapes = {"input0": [(n, 8) for n in rows]}
    build = tensormill.compile(model, "tpu:quad", shapes=shapes, on_cpu=["Softmax"])
    assert verdicts(build) == ["passed"] * 3
    for count in rows:
        (y,) = loaded(build).run({"input0": np.zeros((count, 8), np.float32)}).values()
        assert_close(y, np.tile(weights.mean(0), (count, 1)))


def test_a_chips_file_is_part_of_the_key_and_builds_reproduce(tmp_path, cache, monkeypatch):
    def compiled(name, **changes):
        flags = ["--target", npus.chip_file(tmp_path, **changes), "--precision", "f16"]
        done = cli("compile", DIGITS, "-o", tmp_path / name, *flags)
        assert done.returncode == 0 and "cycles" in done.stdout, done.stderr
        return (tmp_path / name).read_bytes()

    first = compiled("a.mill", cores=2)
    assert compiled("b.mill", cores=3) != first
    monkeypatch.setenv("TENSORMILL_CACHE_DIR", str(tmp_path / "other"))
    assert compiled("c.mill", cores=2) == first


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format_version": 2, "tensor_cores": 1}, "format 2"),
        ({"corse": 2}, "corse"),
        ({"cores": 0}, "cores is 0 or missing"),
        ({"cores": "many"}, "cores"),
        ({"local__alignment": 48}, "power of two"),
        ({"matrix__cycles": {"int4": 1}}, "has 'int4'"),
        ({"vector__memory": "sram"}, "vector.memory, which cannot be shared, has 'sram'"),
        ({"sram__name": "dram"}, "a memory 'dram' already"),
        ({"name": "<b>"}, "letters, digits"),
    ],
)
def test_a_faulty_chip_file_is_refused(tmp_path, changes, words):
    with pytest.raises(InputError, match=f"(?s)chip.toml.*{words}"):
        tensormill.compile(DIGITS, npus.chip_file(tmp_path, **changes))
