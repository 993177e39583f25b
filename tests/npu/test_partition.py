"""What an accelerator leaves to the CPU."""

import numpy as np
import pytest

import npus
import tensormill
from support import Net, i64
from tensormill import InputError, UnsupportedError


def with_a_gather():
    net = Net()
    x = net.op("MatMul", net.random(6, 8), net.normal(8, 8), name="first")
    x = net.op("Gather", x, net.input(i64([5, 0, 2])), name="rows")
    net.op("MatMul", net.op("Softmax", x, name="shares"), net.normal(8, 4), name="second")
    return net


def fallbacks(net, folder, target="tpu:quad", **options):
    report, bundle = npus.built(net, folder, target, "f32", **options)
    net.assert_gives(tensormill.load(bundle).run(net.inputs))
    return {x.name: x.reason for x in report.fallbacks}


def test_one_bundle_runs_both_sides_and_what_decomposes_stays(tmp_path):
    assert fallbacks(with_a_gather(), tmp_path) == {"rows": "the chip has no int64"}


def test_what_cannot_be_decomposed_on_this_chip_falls_back(tmp_path):
    found = fallbacks(with_a_gather(), tmp_path, npus.chip_file(tmp_path, "quad", vector__ops=[]))
    assert found.keys() == {"rows", "shares"} and "the vector unit has no" in found["shares"]


@pytest.mark.parametrize("pattern", ["second", "sec*"])
def test_the_user_can_give_a_layer_to_the_cpu(tmp_path, pattern):
    found = fallbacks(with_a_gather(), tmp_path, on_cpu=[pattern])
    assert found["second"] == "--on-cpu names it" and "first" not in found
    assert "not worth the transfers" in found["shares"]


def test_a_model_can_be_wholly_on_the_cpu(tmp_path):
    assert len(fallbacks(with_a_gather(), tmp_path, on_cpu=["*"])) == 4


def test_a_fallback_can_be_forbidden_unless_it_is_named(tmp_path):
    with pytest.raises(UnsupportedError, match=r"1 node.*\n  'rows' \(Gather\): the chip has no"):
        fallbacks(with_a_gather(), tmp_path, fallback=False)
    assert [*fallbacks(with_a_gather(), tmp_path, fallback=False, on_cpu=["Gather"])] == ["rows"]


def test_a_name_that_matches_nothing_is_refused(tmp_path):
    with pytest.raises(InputError, match="did you mean 'second'"):
        fallbacks(with_a_gather(), tmp_path, on_cpu=["secund"])


def test_a_fault_on_the_cpu_side_names_its_layer(tmp_path):
    net = with_a_gather()
    model = tensormill.load(npus.built(net, tmp_path, "tpu:quad", "f32")[1])
    with pytest.raises(InputError, match="layer 'rows'"):
        model.run(net.inputs | {"input1": np.array([9, 0, 0])})


def test_the_cpu_side_can_be_for_another_machine():
    net = with_a_gather()
    build = tensormill.compile(net.model(), "tpu:quad", inputs=net.inputs, host="cpu:riscv64")
    assert build.report["ran_on"] == "not-run"


def test_an_accelerators_options_get_a_warning_elsewhere():
    build = tensormill.compile(with_a_gather().model(), "cpu", on_cpu=["rows"])
    assert "has no use for on_cpu" in build.report["warnings"][0]


def test_a_reason_names_the_part_that_the_chip_lacks(tmp_path):
    target = npus.chip_file(tmp_path, "quad", vector__ops=["add", "sub", "mul", "div", "reduce"])
    assert fallbacks(with_a_gather(), tmp_path, target)["shares"] == "the vector unit has no exp"


def test_converting_the_inputs_and_outputs_is_no_fallback_to_refuse(tmp_path):
    target = npus.chip_file(tmp_path, vector__types=["int32"])
    report, _ = npus.built(npus.two_convolutions(), tmp_path, target, fallback=False)
    assert report.fallbacks and all("it converts" in x.reason for x in report.fallbacks)
