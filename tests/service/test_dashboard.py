"""The dashboard in Chromium, against a real `serve`."""

import csv
import io
import itertools
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import tensormill
from browsing import (
    FORMULA,
    JOB_PAGE,
    TAG,
    UNSEEN,
    assert_unharmed,
    assert_whole,
    choose_this_processor,
    column,
    follow,
    hostile_net,
    press,
    submitted,
    tab,
)
from cluster import cached, disputed_net, new_net, wait_until_in
from support import DIGITS, DIGITS_SAMPLES, describe, make_model, saved
from tensormill import targets
from tensormill.report import rendering
from tensormill.v1.jobs_pb2 import Job, JobSpec
from tensormill.v1.report_pb2 import Report

CPU = targets.resolve("cpu").name


def test_submit_watch_report_promote_rerun_and_compare(browser, cluster):
    service = cluster.gateway().ready()
    with tab(browser, service.url) as page:
        page.goto("/")
        expect(page.get_by_text("No jobs yet")).to_be_visible()
        follow(page, "New job")
        expect(page.locator("#submit-job")).to_be_disabled()
        page.set_input_files("#model-file", DIGITS)
        expect(page.locator("#model-inputs")).to_contain_text("image")
        page.get_by_label("Axis 0 of image").fill("4")
        choose_this_processor(page)
        page.get_by_label("int8", exact=True).check()
        page.set_input_files("#calibration-file", DIGITS_SAMPLES)
        page.get_by_label("Least agreement").fill("0.95")

        with cluster.processor_taken():
            press(page, "Submit job")
            expect(page.locator(".timeline .running")).to_contain_text("evaluate")
            expect(page.get_by_role("log")).to_contain_text("codegen took")
            page.evaluate("window.samePage = true")
        expect(page.locator("#state")).to_have_text("succeeded")
        assert page.evaluate("window.samePage")
        first = service.client.job(JOB_PAGE.search(page.url)[1])
        report = first.wait().report
        assert report["inputs"][0]["shape"] == [4, 1, 8, 8]
        with page.expect_download() as download:
            follow(page, "Download bundle")
        assert download.value.suggested_filename == "digits-int8.mill"
        images = np.load(DIGITS_SAMPLES)["image"][:4].reshape(4, 1, 8, 8)
        assert tensormill.load(download.value.path()).run({"image": images})["logits"].shape[0] == 4

        follow(page, "Accuracy")
        expect(page.locator("#verdict")).to_contain_text("Gate met")
        expect(page.locator("#verdict")).to_contain_text(f"on hardware: {report['device']}")
        layers = [layer for layer in report["layers"] if layer["adjustable"]]
        expect(page.locator("circle[data-layer]")).to_have_count(len(layers))
        layer = layers[1]
        page.locator("#layer-errors").get_by_role("link", name=layer["name"], exact=True).click()
        shown = page.locator("[data-detail]:visible")
        expect(shown).to_contain_text(f"{layer['low']:.3g} to {layer['high']:.3g}")
        expect(shown.locator("path.kept")).to_be_visible()

        press(page, "Promote and re-run")
        expect(page.locator("#promotion-error")).to_contain_text("Nothing would change")
        page.get_by_label(f"Promote {layer['name']}").check()
        second = submitted(page, service, "Promote and re-run")
        again = second.wait().report
        assert cached(again) == ["import", "optimize", "calibrate"]
        assert [
            x["name"] for x in again["layers"] if x["adjustable"] and x["precision"] == "f32"
        ] == [layer["name"]]
        assert page.locator(".timeline .cached th").all_inner_texts() == cached(again)

        follow(page, "Compare with earlier")
        expect(page.locator("#plot circle")).to_have_count(2)
        assert page.locator("#layers tr").last.locator("th, td").all_inner_texts() == [
            *(layer["name"], "int8", "f32")
        ]
        assert column(page, "table:has(#options)", 1).count("layers chosen by hand") == 1

        page.goto(f"/jobs/{second.id}/accuracy")
        page.get_by_label(f"Promote {layer['name']}").uncheck()
        assert (
            submitted(page, service, "Promote and re-run").status()["bundle"]
            == first.status()["bundle"]
        )


def test_names_stay_text_on_every_page_and_in_every_file(page, service, tmp_path):
    net, samples = hostile_net()
    model = net.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = TAG
    packed = io.BytesIO()
    np.savez(packed, **samples)
    page.goto("/jobs/new")
    for role, content in ("model", model.SerializeToString()), ("calibration", packed.getvalue()):
        file = {"name": f"{TAG.replace('/', '')}.{role}", "mimeType": "x/y", "buffer": content}
        page.set_input_files(f"#{role}-file", file)
    expect(page.locator("#model-inputs")).to_contain_text(f"{TAG} in")
    assert_unharmed(page)
    page.get_by_label("Name", exact=True).fill(f'{TAG}"; filename=x.exe')
    page.get_by_label("int8", exact=True).check()
    first = submitted(page, service)

    follow(page, "Accuracy")
    for box in page.locator("input[name=layer]").all()[:3]:
        box.check()
    job = submitted(page, service, "Promote and re-run")
    assert job.status()["spec"]["layer_precisions"] == dict.fromkeys([TAG, FORMULA, UNSEEN], "f32")

    home = f"/jobs/{job.id}"
    for address in (
        *("/", home, f"{home}/accuracy", f"{home}/speed", f"/jobs/new?like={job.id}"),
        *(f"{home}/graph", f"{home}/history", f"{home}/layers/1", f"{home}/layers?q="),
        *(f"{home}/ir", f"{home}/ir?stage=schedule&q=onerror", f"{home}/ir?stage={TAG}"),
        *(f"/compare?job={job.id}&job={first.id}", f"/?name={TAG}", f"/jobs/{TAG[:8]}"),
    ):
        page.goto(address)
        expect(page.locator("main")).to_contain_text("<img src")
        assert_unharmed(page)

    for number, stage in itertools.product((1, 2, 3), ("import", "schedule", "assembly")):
        assert "<mark>" in service.http.get(f"{home}/ir?stage={stage}&layer={number}").text

    page.goto(f"{home}/accuracy")
    with page.expect_download() as download:
        follow(page, "Export CSV")
    assert re.fullmatch(r"[\w.-]+-int8-layers\.csv", download.value.suggested_filename)
    text = Path(download.value.path()).read_bytes().decode("utf-8-sig")
    names = [row[0] for row in csv.reader(io.StringIO(text, newline=""))]
    assert {TAG, f"'{FORMULA}'", UNSEEN} < set(names)
    for separator in ",;\t":
        cells = (
            c for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator) for c in row
        )
        assert [cell for cell in cells if re.match(r"[=+@]|-\D", cell)] == []


@pytest.mark.thorough
def test_the_command_on_a_jobs_page_repeats_it(page, service, tmp_path):
    net, samples = hostile_net()
    model = saved(net.model(), tmp_path / "-it's $(false).onnx")
    np.savez(tmp_path / "my samples.npz", **samples)
    job = service.client.submit(
        model,
        precision="int8",
        shapes={f"{TAG} in": (1, 32)},
        output_names=[UNSEEN, FORMULA],
        calibration=tmp_path / "my samples.npz",
        layer_precisions={UNSEEN: "f32"},
        preprocess={"mean": [-0.1, 1e-7, 1 / 3], "scale": 2, "channel_order": "bgr"},
        method="mse",
        symmetric=True,
        equalize=False,
        race=False,
        min_cosine=0,
    )
    job.wait()
    page.goto(f"/jobs/{job.id}")
    with page.expect_download() as download:
        follow(page, "precisions.csv")
    shutil.copy(download.value.path(), tmp_path / "precisions.csv")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command in page.locator("#repeat pre").all_text_contents():
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr
        newest = next(service.client.jobs())
        assert (newest["id"] != job.id, newest["spec"]) == (True, job.status()["spec"])

    follow(page, "Change and re-run")
    assert submitted(page, service).status()["spec"] == job.status()["spec"]


@pytest.mark.thorough
def test_compare_warns_of_builds_that_do_different_work(page, quantized):
    other = quantized.rerun(shapes={"image": (8, 1, 8, 8)}, name="eight at once")
    page.goto(f"/compare?job={quantized.id}&job={other.id}")
    expect(page.locator("#plot circle")).to_have_count(2)
    expect(page.locator("main > .notice")).to_contain_text("different shapes")
    assert "numbers of samples" not in page.locator("main > .notice").inner_text()
    assert column(page, "table:has(#options)", 1)[-2:] == ["Options that differ", "shapes"]
    page.goto(f"/jobs/{other.id}")
    expect(page.locator("#repeat")).to_contain_text(
        "compile digits.onnx -o eight_at_once-int8.mill"
    )


def test_a_failure_shows_its_node_its_cause_and_the_next_step(page, service):
    node = onnx.helper.make_node("Mystery", ["x"], ["y"], name=TAG, domain="ours")
    model = make_model([node], [describe("x", np.zeros(2, np.float32))], ["y"])
    job = service.client.submit(model)
    page.goto(f"/jobs/{job.id}")
    expect(page.locator(".failure dt")).to_have_text(["Node", "Cause", "Next step"])
    node, cause, next_step = page.locator(".failure dd").all_inner_texts()
    assert node.startswith(TAG) and "Mystery" in node
    assert cause[1:] in job.status()["error"] and "--output-name" in next_step
    expect(page.locator(".timeline .stopped")).to_contain_text("import")
    for title in "Accuracy", "Speed", "IR":
        follow(page, title)
        expect(page.locator(".empty")).to_contain_text("There is no")
    follow(page, "Change and re-run")
    expect(page.locator("#model-inputs")).to_contain_text("1 of 1 nodes cannot be compiled")
    assert_unharmed(page)

    page.goto(f"/jobs/{service.client.submit(disputed_net().model()).id}/accuracy")
    expect(page.locator("#verdict")).to_contain_text("A comparison failed")


def test_a_missed_gate_names_suspects_and_shows_its_ir_but_gives_no_bundle(
    page, service, quantized
):
    job = quantized.rerun(min_cosine=0.99999999, min_int8_share=0.9)
    page.goto(f"/jobs/{job.id}/accuracy")
    expect(page.locator("#verdict")).to_contain_text("Gate missed")
    error, layers = job.status()["error"], page.locator("#layer-errors")
    layers.get_by_role("button", name="Own effect").click()
    assert "1.0000" not in error.partition("worst layers")[2]
    assert any(repr(name) in error for name in column(page, "#layer-errors", 3)[:2])
    page.goto(f"/jobs/new?like={job.id}")
    assert {*re.findall("--[a-z0-9-]+", error)} <= {*page.locator("form code").all_text_contents()}
    page.goto(f"/jobs/{job.id}")
    follow(page, "IR")
    expect(page.locator(".listing")).to_contain_text("top.int_conv")
    assert page.get_by_text("Download bundle").count() == 0
    for address in f"/jobs/{job.id}/download", f"/v1/jobs/{job.id}/bundle":
        assert service.http.get(address).status_code == 409


def test_the_list_is_live_and_keeps_what_is_ticked_and_a_job_can_be_cancelled(
    page, service, stages, quantized
):
    page.goto("/")
    box = page.locator(f"#job-{quantized.id} input")
    box.check()
    with stages["optimizer"].frozen():
        wait_until_in(job := service.client.submit(new_net().model()), "optimize")
        expect(page.locator(f"#job-{job.id}")).to_contain_text("running optimize")
        expect(box).to_be_checked()
        expect(box).to_be_focused()
        page.goto("/workers")
        row = page.locator(
            "#targets tr", has=page.get_by_text(job.status()["spec"]["target"], exact=True)
        )
        assert row.locator("td").all_inner_texts()[:4] == ["1", "0", "1", "0"]
        page.goto(f"/jobs/{job.id}")
        press(page, "Cancel")
        expect(page.locator("#state")).to_have_text("cancelled")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete job")
    page.wait_for_url("/")
    assert job.id not in [each["id"] for each in service.client.jobs()]


@pytest.mark.thorough
def test_a_job_that_awaits_a_device_is_in_that_targets_queue(page, service):
    job = service.client.submit(new_net().model(), "cpu:riscv64", wait_for_device=True)
    page.goto("/workers")
    cells = page.locator("#targets tr", has_text="cpu:riscv64").locator("td.number")
    expect(cells).to_have_text(["0", "1", "0", "1"])
    expect(page.locator("#workers")).to_contain_text("idle")
    job.cancel()
    page.goto(f"/jobs/{job.rerun(wait_for_device=False).id}/speed")
    expect(page.locator(".empty")).to_contain_text("no worker that runs cpu:riscv64")


def test_speed_has_onnx_runtime_beside_ours_and_tables_sort_by_keyboard(page, quantized):
    report = quantized.wait().report
    page.goto(f"/jobs/{quantized.id}/speed")
    expect(page.locator("#race")).to_contain_text(f"ONNX Runtime {report['race']['peer_version']}")
    expect(page.locator(".tiles")).to_contain_text(f"{report['race']['speedup']:.2f}")
    assert report["race"]["speedup"] == report["race"]["peer_seconds"] / report["race"]["seconds"]
    slowest = sorted(report["layers"], key=lambda layer: -layer["seconds"])
    assert column(page, "#layer-times", 2) == [layer["name"] for layer in slowest]
    page.get_by_role("button", name="#").press("Enter")
    assert column(page, "#layer-times", 2) == [layer["name"] for layer in report["layers"]]
    page.get_by_label("Filter the layers").fill("CONV_out")
    assert column(page, "#layer-times", 2) == [
        layer["name"] for layer in report["layers"] if layer["op"] == "Conv"
    ]

    follow(page, "Accuracy")
    page.get_by_role("button", name="Error against float", exact=True).press("Space")
    worst = sorted((x for x in report["layers"] if "sqnr_db" in x), key=lambda x: x["sqnr_db"])
    assert column(page, "#layer-errors", 3)[: len(worst)] == [layer["name"] for layer in worst]


def test_the_ir_is_the_bundles_in_pages_and_can_be_searched(page, service, quantized):
    home = f"/jobs/{quantized.id}/ir"
    page.goto(home)
    stages = page.get_by_label("Stages").get_by_role("link").all_inner_texts()
    assert stages == ["import", "optimize", "quantize", "schedule", "kernels", "assembly"]
    for stage in stages:
        lines = service.http.get(f"{home}/{stage}").text.expandtabs().splitlines()
        page.goto(f"{home}?stage={stage}")
        assert page.locator(".listing code").all_text_contents() == lines[:300]
        assert page.locator(".listing .literal").count() > 0
    page.get_by_role("link", name="Next").first.click()
    page.wait_for_url(re.compile("line=301"))
    assert page.locator(".listing code").all_text_contents() == lines[300:600]

    page.get_by_label("Search this stage").fill("RET")
    press(page, "Search")
    found = [number for number, line in enumerate(lines, 1) if "ret" in line.lower()]
    expect(page.locator(".listing a")).to_have_text(list(map(str, found)))
    page.locator(".listing a").last.click()
    expect(page.locator(":target mark")).to_be_in_viewport()


@pytest.mark.thorough
def test_every_page_is_whole_on_a_phone_and_the_theme_can_be_chosen(browser, service, quantized):
    other, home = quantized.rerun(precision="f32"), f"/jobs/{quantized.id}"
    other.wait()
    narrow = {"viewport": {"width": 340, "height": 700}, "color_scheme": "dark"}
    with tab(browser, service.url, **narrow) as page:
        for address in (
            *(
                "/",
                "/jobs/new",
                f"/jobs/new?like={quantized.id}",
                "/workers",
                "/compare",
                "/nowhere",
            ),
            *(home, f"{home}/accuracy", f"{home}/speed", f"{home}/ir", f"{home}/history"),
            f"/compare?job={quantized.id}&job={other.id}",
        ):
            page.goto(address)
            if "like" in address:
                expect(page.get_by_label("Axis 0 of image")).to_be_visible()
            page.set_viewport_size(narrow["viewport"])
            assert page.evaluate("document.documentElement.scrollWidth") <= 340, address
            assert_whole(page)

        def is_dark():
            colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
            return max(map(int, re.findall(r"\d+", colour))) < 64

        assert is_dark()
        page.get_by_label("Theme").select_option("light")
        page.reload()
        assert not is_dark()


@pytest.mark.thorough
def test_ten_thousand_jobs_are_filtered_and_paged(browser, cluster, stages):
    cluster.gateway("--no-worker", stages=stages).ready().stop()

    def row(number):
        spec = JobSpec(
            name=f"model {number}", target="cpu:aarch64", precision=("f32", "int8")[number % 2]
        )
        job = Job(
            id=f"{number:020x}", state=Job.SUCCEEDED if number % 10 else Job.FAILED, spec=spec
        )
        job.ran_on, job.latency_seconds = "simulator", 0.002
        report = Report(ran_on="simulator", latency_seconds=0.002, bundle_bytes=1)
        return (
            job.id,
            job.state,
            spec.precision,
            spec.name,
            job.SerializeToString(),
            report.SerializeToString(),
        )

    with closing(sqlite3.connect(cluster.folder / "data/tensormill.sqlite")) as database, database:
        database.executemany(
            "INSERT INTO tensormill_jobs"
            " (id, state, precision, folded_name, job, report, team, kind, parent, target,"
            " revision) VALUES (?, ?, ?, ?, ?, ?, 'default', 0, '', 'cpu:aarch64', 0)",
            map(row, range(10_000)),
        )
    with tab(browser, cluster.gateway("--no-worker", stages=stages).ready().url) as page:

        def assert_lists(numbers, total):
            expect(page.locator(".jobs tbody th")).to_have_text([f"model {n}" for n in numbers])
            expect(page.locator("#listed footer")).to_contain_text(total)

        page.goto("/")
        assert_lists(range(9999, 9974, -1), "25 of 10,000 jobs")
        page.get_by_label("State").select_option("succeeded")
        page.get_by_label("Precision").select_option("f32")
        page.get_by_label("Name, file or id").fill("MODEL 9")
        press(page, "Filter")
        wanted = [n for n in range(9998, 0, -2) if n % 10 and str(n)[0] == "9"]
        for step, number in ("Older", 1), ("Older", 2), ("Newer", 1), ("Newer", 0):
            follow(page, step)
            assert_lists(wanted[25 * number :][:25], f"{25 * number + 25} of {len(wanted)} jobs")
        page.get_by_label("Target").select_option("cpu:riscv64")
        press(page, "Filter")
        expect(page.get_by_text("No job matches")).to_be_visible()

        for address in "/", f"/jobs/{1:020x}/speed", f"/compare?job={1:020x}&job={2:020x}":
            page.goto(address)
            expect(page.get_by_text(re.compile("2.00 ms ?simulated")).first).to_be_visible()


@pytest.mark.thorough
def test_the_advice_can_be_followed_by_one_button_and_never_to_a_sure_failure(page, service):
    options = {"precision": "int8", "calibration": DIGITS_SAMPLES, "min_int8_share": 0.3}
    job = service.client.submit(DIGITS, CPU, min_cosine=0.9, **options)
    advice = job.wait().report["advice"]
    first = advice["promotions"][0]
    page.goto(f"/jobs/{job.id}/accuracy")
    cells = page.locator("#advice tbody tr").first.locator("td").all_inner_texts()
    assert cells[:2] == [first["layer"], "f32"] and re.fullmatch(
        r"[+\N{MINUS SIGN}][\d.]+ .s", cells[4]
    )
    assert cells[3] == f"{1 - first['error'] / advice['error']:.1%}"

    boxes = page.locator("input[name=layer]")
    for number in 1, 2:
        boxes.nth(number).check()
    press(page, "Promote and re-run")
    expect(page.locator("#promotion-error")).to_contain_text("min_int8_share is 0.3")
    page.reload()
    again = submitted(page, service, f"Re-run with {first['layer']} promoted").wait().report
    assert again["advice"]["error"] < advice["error"]
    assert first["layer"] not in [x["layer"] for x in again["advice"]["promotions"]]


def test_errors_are_percentages_on_every_page_and_against_float_for_f16(page, service):
    for precision, title in ("f32", "against the IR"), ("f16", "against float"):
        (job := service.client.submit(DIGITS, CPU, precision)).wait()
        page.goto(f"/jobs/{job.id}/accuracy")
        heading = page.locator("#layer-errors th", has_text=f"Error {title}")
        cells = column(page, "#layer-errors", heading.evaluate("x => x.cellIndex") + 1)
        assert all(re.fullmatch(r"<?[\d.]+%", cell) for cell in cells), cells
        assert (float(cells[-1].strip("<%")) > 0.002) == (precision == "f16")


def test_a_job_is_shown_against_its_baseline_and_over_time_until_that_is_deleted(page, service):
    model, data = new_net().model(), {"name": "min_size.onnx", "race": False}
    (old := service.client.submit(model, CPU, **data)).wait()
    new = old.rerun(precision="f16", baseline=old.id, max_size_mb=1e-6, name="renamed")
    later = service.client.submit(new_net().model(), CPU, **data)
    later.wait()
    page.goto(f"/jobs/{new.id}/accuracy")
    expect(page.locator("#verdict h2")).to_have_text("Gate missed")
    expect(page.locator("#gates")).to_contain_text("max_size_mb")
    page.goto(f"/jobs/{new.id}")
    assert column(page, "#baseline", 3)[:2] == [CPU, "f32"]
    assert_whole(page)
    follow(page, "Compare the two")
    expect(page.locator("#plot circle")).to_have_count(2)

    page.goto(f"/jobs/{old.id}/history")
    assert column(page, ".jobs", 2) == ["3. min_size.onnx", "2. renamed", "1. min_size.onnx"]
    expect(page.locator("#trends section", has_text="Latency").locator("circle")).to_have_count(3)
    assert_whole(page)

    old.delete()
    for address in f"/jobs/{new.id}", f"/compare?job={old.id}&job={new.id}&job={later.id}":
        page.goto(address)
        expect(page.locator("main")).to_contain_text("deleted")
        assert page.locator(f"[href*='{old.id}']").count() == 0


def test_the_list_is_searched_by_name_file_or_id(page, service, quantized):
    job = quantized.rerun(name="nightly", verify=False)
    for text, is_found in ("NIGHT", 1), ("digits-40", 1), (job.id[-8:], 1), (job.id[-2:], 0):
        page.goto(f"/?name={text}")
        assert page.locator(f"#job-{job.id}").count() == is_found, text
    assert job.id not in [x["id"] for x in service.client.jobs(name="digits")]


@pytest.mark.parametrize(
    ("text", "is_kept"),
    [
        *((name, True) for name in ("min_cosine is 2", "int8 needs data", "cpu:riscv64 has none")),
        *((name, True) for name in ("mean is 'half'", "tensormill's own", "m.onnx is empty")),
        *((words, False) for words in ("the model", "model 'm' is empty", "it is, so", "queued")),
    ],
)
def test_only_a_plain_word_is_capitalised(text, is_kept):
    assert (rendering.environment().filters["sentence"](text) == text) == is_kept
