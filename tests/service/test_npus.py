"""A user's chip and an FPGA through a service, and their pages."""

import numpy as np
import pytest
from playwright.sync_api import expect

import logic
import npus
from browsing import TAG, assert_unharmed, assert_whole, column, follow, hostile_net
from support import DIGITS, DIGITS_SAMPLES, Net, loaded, thorough, verdicts
from tensormill.hardware import verilating
from tensormill.pipeline.confinement import has_signal_scope, obstacle
from tensormill.report.rendering import NOTHING
from tensormill.targets import fpga_chips


def test_a_worker_simulates_a_users_chip_and_the_dashboard_shows_the_run(page, service, tmp_path):
    net, samples = hostile_net()
    np.savez(tmp_path / "samples.npz", **samples)
    options = {"calibration": tmp_path / "samples.npz", "on_cpu": [f"{TAG} out"]}
    job = service.client.submit(net.model(), npus.chip_file(tmp_path, cores=2), "int8", **options)
    build = job.wait(120)
    assert verdicts(build) == ["passed"] * 3 and build.report["ran_on"] == "simulator"
    np.testing.assert_equal(job.run(net.inputs), loaded(build).run(net.inputs))

    page.goto(f"/jobs/{job.id}/speed")
    expect(page.locator("#cycles")).to_contain_text(f"{build.report['simulation']['cycles']:,}")
    expect(page.locator("#engines tr")).to_have_count(10)
    expect(page.locator("#fallbacks")).to_contain_text(f"{TAG} out")
    local = page.locator(".map", has=page.get_by_text("local", exact=True))
    labels, before = local.locator(".blocks text:visible"), local.locator(".blocks").bounding_box()
    count = labels.count()
    for _ in range(3):
        local.get_by_role("group", name="The map of local").press("+")
    assert local.locator(".blocks").bounding_box()["width"] > 8 * before["width"]
    assert labels.count() > count > 0 and "sums of" in " ".join(labels.all_text_contents())
    assert_unharmed(page)
    page.reload()
    assert_whole(page)
    again = job.rerun(double_buffering=False).wait(120).report
    assert [x["name"] for x in again["stages"] if not x["cached"]] == ["codegen", "evaluate"]


@pytest.mark.thorough
def test_a_worker_runs_the_rtl_and_the_dashboard_shows_the_routed_chip(page, service):
    logic.require_verilator()
    # The worker would build one of its own.
    verilating.chip_command(fpga_chips.ECP5_CHIP)
    job = service.client.submit(DIGITS, "fpga", "int8", calibration=DIGITS_SAMPLES)
    report = job.wait(240).report
    assert report["ran_on"] == "rtl-simulator"
    page.goto(f"/jobs/{job.id}/speed")
    expect(page.locator("#cycles")).to_contain_text(f"{report['simulation']['modelled_cycles']:,}")
    expect(page.locator("#routed")).to_contain_text("96 of 156")
    assert_whole(page)


@pytest.mark.thorough
def test_a_worker_runs_the_examples_c_simulation(page, service):
    options = {
        "calibration": DIGITS_SAMPLES,
        "fpga": {"part": "xc7z020clg400-1"},
    }
    job = service.client.submit(DIGITS, "hls", "int8", **options)
    build = job.wait(120)
    assert verdicts(build) == ["passed"] * 3 and build.report["ran_on"] == "simulator"
    page.goto(f"/jobs/{job.id}/speed")
    expect(page.locator("#fpga")).to_contain_text("estimated, with a budget of 176")
    expect(page.locator("#functions").get_by_role("link", name="/3/Conv").first).to_be_visible()
    assert_whole(page)

    (other := service.client.submit(DIGITS, "tpu", "f16")).wait(120)
    page.goto(f"/compare?job={job.id}&job={other.id}")
    found, cycles = build.report["fpga_estimate"], other.wait().report["simulation"]["cycles"]
    for title, cells in {
        "Cycles": [f"{found['cycles']:,} estimated", f"{cycles:,} simulated"],
        "DSP slices": [f"{found['dsps']} estimated", NOTHING],
        "Block RAMs": [f"{found['brams']} estimated", NOTHING],
    }.items():
        expect(page.locator("#sides tr", has_text=title).locator("td")).to_have_text(cells)
    expect(page.locator("main > .notice")).to_contain_text("samples: 40 for A, 1 for B")
    assert_whole(page)


@pytest.mark.parametrize("build", ["sophgo f32", *thorough("ethos-u int8", "sophgo int8")])
def test_a_vendors_tools_work_in_a_confined_child_and_its_report_has_a_page(page, service, build):
    target, precision = build.split()
    npus.require(target)
    data = {"calibration": DIGITS_SAMPLES} if precision == "int8" else {}
    job = service.client.submit(DIGITS, target, precision, **data)
    report = job.wait(120).report
    is_offered = target != "sophgo" or obstacle() or has_signal_scope()
    assert report["ran_on"].endswith("simulator" if is_offered else "not-run")

    page.goto(f"/jobs/{job.id}/speed")
    if is_offered:
        expect(page.locator("main")).to_contain_text("does not count cycles, so there is no time")
    if target == "ethos-u":
        expect(page.locator("#cycles")).to_contain_text(f"{report['simulation']['cycles']:,}")
        expect(page.locator("#cycles")).to_contain_text("estimated by Vela")
        expect(page.locator("#fallbacks")).to_contain_text("converts an input")
    assert column(page, "#layer-times", 2) == [layer["name"] for layer in report["layers"]]
    assert_whole(page)
    page.locator("#layer-times").get_by_role("link", name="/3/Conv").click()
    follow(page, "tosa" if target == "ethos-u" else "sophgo-tpu")
    expect(page.locator(":target")).to_contain_text('"/3/Conv"' if target == "ethos-u" else "tpu.")


@pytest.mark.thorough
def test_a_target_with_no_int8_does_not_advise_it(service):
    npus.require("ascend")
    net = Net()
    net.op("CumSum", net.random(4, 4), np.int64(0))
    (warning,) = service.client.submit(net.model(), "ascend").wait(120).report["warnings"]
    assert warning.endswith("runs none of the model, so the CPU does")
    assert service.client.submit(DIGITS, "ascend").wait(120).report["ran_on"] == "simulator"
