"""Whole networks on the shipped chips. The two image networks have seeded weights."""

import numpy as np
import pytest
import torch

import architectures
import npus
import tensormill
from support import downloaded, verdicts

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module", params=["resnet18", "mobilenetv2"])
def network(request, tmp_path_factory):
    """Its name, its ONNX file and samples."""
    module, x = architectures.seeded(request.param)
    path = tmp_path_factory.mktemp("network") / "model.onnx"
    torch.onnx.export(module, (x,), path, input_names=["x"], dynamo=False)
    return request.param, path, [{"x": torch.randn(x.shape).numpy()} for _ in range(2)]


def in_int8(network, target):
    """No gate, since seeded weights say nothing of accuracy."""
    _, path, samples = network
    options = {"calibration": samples, "min_cosine": 0.0, "inputs": samples[0]}
    build = tensormill.compile(path, target, "int8", **options)
    assert set(verdicts(build)) == {"passed"} and build.report["int8_mac_fraction"] == 1
    return build


@pytest.mark.parametrize(
    ("network", "target"),
    [
        ("resnet18", "tpu:quad"),
        pytest.param("mobilenetv2", "tpu:edge", marks=pytest.mark.thorough),
        pytest.param("resnet18", "tpu:edge", marks=pytest.mark.thorough),
        pytest.param("mobilenetv2", "tpu:quad", marks=pytest.mark.thorough),
    ],
    indirect=["network"],
)
def test_an_image_network_is_bit_exact(network, target, tmp_path):
    build = in_int8(network, target)
    build.save(bundle := tmp_path / "model.mill")
    npus.assert_bit_exact(bundle, tensormill.api.cache_folder() / "v1" / "blobs", network[2][1])
    report, run = build.report, build.report["simulation"]
    assert (report["ran_on"], report.get("fallbacks", [])) == ("simulator", [])
    # Four cores share MobileNetV2's last, small layers as 2, 2, 2 and 1 rows.
    most, balance = (
        (1.3, 0.8) if network[0] == "resnet18" else (1.5 if target == "tpu:edge" else 3, 0.5)
    )
    assert 1 <= run["cycles"] / run["roofline_cycles"] <= most
    arrays = [x["busy"] for x in run["engines"] if x["name"] == "matrix"]
    assert min(arrays) > balance * max(arrays)


@pytest.mark.thorough
def test_vela_has_every_convolution_on_the_npu(network):
    npus.require("ethos-u")
    report = in_int8(network, "ethos-u").report
    assert sum(x.get("macs", 0) for x in report["fallbacks"]) == 0
    assert report["simulation"]["estimated_by"] == "Vela" and report["simulation"]["cycles"] > 1e6


@pytest.mark.thorough
def test_minilm_meets_its_gate_in_mixed_precision():
    path, rng = downloaded("Xenova/all-MiniLM-L6-v2/onnx/model.onnx"), np.random.default_rng(0)
    ones = np.ones((1, 16), np.int64)
    samples = [
        {"input_ids": ids * ones, "attention_mask": ones, "token_type_ids": 0 * ones}
        for ids in rng.integers(2000, 20000, (4, 16))
    ]
    options = {"calibration": samples, "inputs": samples[0], "min_cosine": 0.99}
    build = tensormill.compile(path, "tpu:quad", "int8", **options)
    report = build.report
    assert set(verdicts(build)) == {"passed"} and report["outputs"][0]["cosine"] >= 0.99
    on_arrays = {x["precision"] for x in report["layers"] if x["kernel"] == "matrix unit"}
    assert on_arrays == {"int8", "f16"}
    assert "Gather" in {x["op"] for x in report["fallbacks"]}
    assert sum(x.get("macs", 0) for x in report["fallbacks"]) == 0
