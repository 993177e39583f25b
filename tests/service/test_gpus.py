"""A Vulkan worker, users' kernels and tuning, through a service."""

import numpy as np
import pytest
from examples import kernels as examples
from playwright.sync_api import expect
from safetensors.torch import load_file

import architectures
import custom_operator
import gpus
import named_nets
from browsing import assert_whole, column
from processes import eventually
from support import DIGITS, Net, assert_close, downloaded, thorough, verdicts
from tensormill import tile


@pytest.fixture(scope="module")
def service(module_cluster, stages, every_target, any_stores):
    gpus.require_vulkan()
    servers = stages | every_target | {"codegen:vulkan": module_cluster.stage("codegen:vulkan")}
    service = module_cluster.gateway(stages=servers, environment=any_stores).ready()
    eventually(lambda: any(x["workers"] for x in service.client.targets() if x["name"] == "vulkan"))
    return service


@pytest.fixture(scope="module")
def client(service):
    return service.client


def resnet18():
    module, x = architectures.seeded("resnet18")
    module.load_state_dict(load_file(downloaded("timm/resnet18.a1_in1k/model.safetensors")))
    return {"model": module, "example_inputs": x[..., :128, :128].contiguous()}


def minilm():
    path = downloaded("Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    return {"model": path, "shapes": {"input_ids": (1, 40)}}


@pytest.mark.parametrize("make", thorough(resnet18, minilm))
def test_a_real_model_matches_onnx_runtime_on_a_vulkan_worker(client, make):
    build = client.submit(**make(), target="vulkan", race=False).wait(600)
    report = build.report
    assert set(verdicts(build)) == {"passed"} and report["outputs"][0]["sqnr_db"] > 90
    assert report["ran_on"] == ("emulator" if "llvmpipe" in report["device"] else "hardware")


def test_a_kernel_runs_alone_and_as_an_operator(client):
    x = np.random.default_rng(0).standard_normal((3, 8), np.float32)
    kernels = {"example::Halves": custom_operator.scaled_halves}
    job = client.submit(custom_operator.model(), "vulkan", inputs={"x": x}, kernels=kernels)
    assert verdicts(job.wait(120))[1:] == ["passed"] * 2
    assert_close(job.run({"x": x})["y"], custom_operator.expected(x))
    job = client.submit(examples.vector_add.trace(x[0], x[1]))
    job.wait(120)
    assert_close(job.run({"x": x[0], "y": x[1]})["output"], x[0] + x[1])


@pytest.mark.thorough
def test_a_workers_tuning_is_kept_for_later_jobs(client):
    net = Net()
    net.op("MatMul", net.random(256, 256), net.normal(256, 256))
    job = client.submit(net.model())
    ((key, default),) = job.wait(120).report["choices"].items()
    tuned = job.rerun(choices={key: "rows=1 vectors=1"}, tune=0.1).wait(120).report
    assert tuned["choices"] == {key: default} and "improved 1 of 1" in tuned["notes"][-1]
    traced = examples.fused_matmul.trace(
        *[tile.Tensor((256, 256))] * 2, tile.Tensor([256]), rows=tile.tune(1, 32)
    )
    for options, choice in ({}, 1), ({"tune": 1}, 32), ({}, 32), ({"records": False}, 1):
        report = client.submit(traced, **options).wait(120).report
        assert [*report["choices"].values()] == [f"rows={choice}"]


@pytest.mark.thorough
def test_the_speed_page_of_a_gpu_that_ran_and_of_one_that_did_not(page, client):
    model = named_nets.transformer(1).model()
    report = (job := client.submit(model, "vulkan")).wait(120).report
    page.goto(f"/jobs/{job.id}/speed")
    expect(page.locator(".tiles")).to_contain_text("one run's kernels, without the copies")
    assert ("emulated" in page.locator(".tiles").inner_text()) == (report["ran_on"] == "emulator")
    (host,) = {x["runs_in"] for x in report["layers"]} - {""}
    expect(page.locator("#layer-times tr", has_text=f"in the kernel of {host}")).to_have_count(2)
    assert_whole(page)

    report = (job := client.submit(model, "cuda:sm_80", "f16")).wait(120).report
    page.goto(f"/jobs/{job.id}/speed")
    if report["ran_on"] == "not-run":
        expect(page.locator(".empty")).to_contain_text("no worker that runs cuda:sm_80")
    assert {*column(page, "#layer-times", 2)} == {layer["name"] for layer in report["layers"]}
    assert_whole(page)


@pytest.mark.thorough
def test_latency_is_shown_against_size_for_open_axes(page, client):
    sizes = (job := client.submit(DIGITS, "vulkan")).wait(120).report["sizes"]
    assert len(sizes) >= 3 and [x["elements"] for x in sizes] == sorted(
        {x["elements"] for x in sizes}
    )
    page.goto(f"/jobs/{job.id}/speed")
    expect(page.locator("#sizes circle")).to_have_count(len(sizes))
    assert column(page, "#sizes", 1) == [x["shapes"] for x in sizes]
