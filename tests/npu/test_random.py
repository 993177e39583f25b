"""Random layers on random chips."""

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import npus
import tensormill
from random_graphs import random_net

OPTIONS = st.fixed_dictionaries(
    {
        "grouping": st.sampled_from([True, True, False]),
        "double_buffering": st.sampled_from([True, True, False]),
        "memory_share": st.sampled_from([0.7, 0.5, 1.0]),
    }
)


@pytest.fixture
def examples(request):
    return settings(max_examples=request.config.getoption("--graphs") // 2)


def built(*arguments, **options):
    try:
        return npus.built(*arguments, **options)
    except tensormill.UnsupportedError as error:
        if "does not fit the memory" not in str(error):
            raise
        reject()


def test_int8_layers_are_bit_exact_on_any_chip(tmp_path, examples):
    @examples
    @given(npus.chip_changes(), st.integers(0, 10**6), OPTIONS)
    def exact(changes, seed, options):
        net, target = npus.random_cnn(seed), npus.chip_file(tmp_path, **changes)
        table = {x.output[0]: "int8" for x in net.nodes if x.op_type in ("Conv", "Gemm")}
        _, bundle = built(net, tmp_path, target, layer_precisions=table, **options)
        npus.assert_bit_exact(bundle, tmp_path, net.inputs)

    exact()


def test_any_graph_agrees_on_any_chip(tmp_path, examples):
    @examples
    @given(npus.chip_changes(), st.integers(0, 10**6), OPTIONS, st.sampled_from([0, 1, 2]))
    def agrees(changes, seed, options, kind):
        net, target = random_net(seed), npus.chip_file(tmp_path, **changes)
        precision = list(changes["matrix__cycles"])[kind]
        _, bundle = built(net, tmp_path, target, precision, **options)
        if precision == "f32":
            net.assert_gives(tensormill.load(bundle).run(net.inputs), tolerance=2e-4)

    agrees()
