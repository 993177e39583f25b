"""A user's chip and an FPGA through a service, and their pages."""

import numpy as np
import pytest
from playwright.sync_api import expect

import npus
from browsing import TAG, assert_unharmed, chromium, hostile_net, tab
from support import DIGITS, loaded, thorough, verdicts
from tensormill.pipeline.confinement import has_signal_scope, obstacle
from tensormill.targets import toolchains


@pytest.fixture(scope="module")
def service(module_cluster, stages, any_stores):
    servers = stages | {"codegen": module_cluster.stage("codegen")}
    return module_cluster.gateway(stages=servers, environment=any_stores).ready()


def test_a_worker_simulates_a_users_chip_and_the_dashboard_shows_the_run(service, tmp_path):
    net, samples = hostile_net()
    np.savez(tmp_path / "samples.npz", **samples)
    options = {"calibration": tmp_path / "samples.npz", "on_cpu": [f"{TAG} out"]}
    job = service.client.submit(net.model(), npus.chip_file(tmp_path, cores=2), "int8", **options)
    build = job.wait(120)
    assert verdicts(build) == ["passed"] * 3 and build.report["ran_on"] == "simulator"
    np.testing.assert_equal(job.run(net.inputs), loaded(build).run(net.inputs))

    with chromium() as browser, tab(browser, service.url) as page:
        page.goto(f"/jobs/{job.id}/speed")
        expect(page.locator("#cycles")).to_contain_text(f"{build.report['simulation']['cycles']:,}")
        expect(page.locator("#engines tr")).to_have_count(10)
        expect(page.locator("#memory-map rect").first).to_be_visible()
        expect(page.locator("#fallbacks")).to_contain_text(f"{TAG} out")
        assert_unharmed(page)
    again = job.rerun(double_buffering=False).wait(120).report
    assert [x["name"] for x in again["stages"] if not x["cached"]] == ["codegen", "evaluate"]


def test_a_worker_runs_the_examples_c_simulation(service):
    options = {
        "calibration": DIGITS.with_name("digits-test.npz"),
        "fpga": {"part": "xc7z020clg400-1"},
    }
    job = service.client.submit(DIGITS, "hls", "int8", **options)
    build = job.wait(120)
    assert verdicts(build) == ["passed"] * 3 and build.report["ran_on"] == "simulator"
    with chromium() as browser, tab(browser, service.url) as page:
        page.goto(f"/jobs/{job.id}/speed")
        expect(page.locator("#fpga")).to_contain_text("estimated, with a budget of 176")
        expect(page.locator("#functions")).to_contain_text("/3/Conv_output_0")


@pytest.mark.parametrize(
    "build", ["sophgo f32", *thorough("sophgo int8", "ethos-u int8", "ascend f32")]
)
def test_a_vendors_tools_work_in_a_confined_child(service, build):
    target, precision = build.split()
    if not toolchains.TOOLCHAINS[target].installed():
        pytest.skip(f"the {target} toolchain is not installed; .ci/run installs it")
    data = {"calibration": DIGITS.with_name("digits-test.npz")} if precision == "int8" else {}
    ran_on = service.client.submit(DIGITS, target, precision, **data).wait(120).report["ran_on"]
    is_offered = target != "sophgo" or obstacle() or has_signal_scope()
    assert ran_on.endswith("simulator" if is_offered else "not-run")
