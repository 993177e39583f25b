"""The form for a new job in Chromium, and signing in around it."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import typer
from PIL import Image
from playwright.sync_api import expect

import npus
import tensormill
from browsing import (
    choose_this_processor,
    follow,
    press,
    submitted,
    tab,
)
from cluster import cached, new_net
from support import DIGITS, Net, describe, make_model, saved
from tensormill.cli import commands


def test_a_precision_that_the_target_lacks_is_not_submitted_as_another(page):
    page.goto("/jobs/new")
    page.set_input_files("#model-file", DIGITS)
    page.get_by_label("w4", exact=True).check()
    expect(page.locator("#submit-job")).to_be_enabled()
    page.locator("select[name=target]").select_option("vulkan")
    expect(page.locator("#obstacle")).to_contain_text("vulkan has no w4")
    expect(page.locator("#submit-job")).to_be_disabled()
    page.get_by_label("f16", exact=True).check()
    expect(page.locator("#submit-job")).to_be_enabled()


@pytest.mark.thorough
def test_a_folder_of_images_and_a_model_with_external_data(page, service, tmp_path):
    net = Net()
    net.op("Conv", net.random(1, 3, 8, 8), net.normal(16, 3, 3, 3))
    saved(net.model(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    folder = tmp_path / "my images" / ("é" * 60)
    folder.mkdir(parents=True)
    for number in range(5):
        pixels = net.rng.integers(0, 255, (9, 9, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")

    page.goto("/jobs/new")
    page.set_input_files("#model-file", DIGITS)
    expect(page.locator("#model-inputs")).to_contain_text("image")
    page.locator("[data-role=model]").get_by_text("Remove").click()
    page.set_input_files("#model-file", tmp_path / "m.onnx")
    expect(page.locator("#model-inputs")).to_contain_text("did not come with the model")
    expect(page.locator("#obstacle")).to_contain_text("likely to fail")
    page.set_input_files("#model-file", tmp_path / "m.data")
    page.set_input_files("#calibration-folder", folder.parent)
    page.get_by_label("int8", exact=True).check()
    page.get_by_label("Mean").fill("half")
    press(page, "Submit job")
    expect(page.locator("#submit-error")).to_contain_text("mean is 'half'")
    page.get_by_label("Mean").fill("0.5, 0.4, 0.3")
    job = submitted(page, service)
    assert job.status()["spec"]["file_names"] == {"calibration": "my images", "model": "m.onnx"}
    assert job.status()["spec"]["name"] == "m.onnx"
    local = tensormill.compile(
        tmp_path / "m.onnx",
        job.status()["spec"]["target"],
        "int8",
        calibration=folder.parent,
        preprocess={"mean": [0.5, 0.4, 0.3]},
    )
    assert job.wait().report["accuracy"] == local.report["accuracy"]


def test_a_dropped_model_shows_its_axes_and_those_of_one_name_move_together(page, service):
    inputs = [describe(name, np.float32(0), ["batch", "length"]) for name in "ab"]
    model = make_model([onnx.helper.make_node("Add", ["a", "b"], ["y"])], inputs, ["y"])
    page.goto("/jobs/new")
    dropped = page.evaluate_handle(
        """bytes => {
            const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], "sum.onnx"));
            return data;
        }""",
        list(model.SerializeToString()),
    )
    page.dispatch_event("[data-role=model]", "drop", {"dataTransfer": dropped})
    page.get_by_label("Axis 1 of a").fill("7")
    spec = submitted(page, service).status()["spec"]
    assert (spec["name"], spec["shapes"]) == ("sum.onnx", {"a": ["0..", 7], "b": ["0..", 7]})


@pytest.mark.thorough
def test_another_precision_from_the_form_starts_from_the_cache(page, service, quantized):
    page.goto(f"/jobs/new?like={quantized.id}")
    page.get_by_label("bf16", exact=True).check()
    report = submitted(page, service).wait().report
    assert (report["precision"], cached(report)[:3]) == (
        "bf16",
        ["import", "optimize", "calibrate"],
    )


def test_signing_in_leads_back_to_the_page_and_signing_out_ends_it(browser, cluster, stages):
    token = cluster.token("--team", "red")
    service = cluster.gateway("--no-worker", stages=stages).ready()
    with tab(browser, service.url) as page:
        page.goto("/jobs/new")
        page.get_by_label("Token").fill("tm_wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("unknown")
        page.get_by_label("Token").fill(f' "Bearer {token}" ')
        press(page, "Sign in")
        give(page, "model", "m.onnx", new_net().model().SerializeToString())
        choose_this_processor(page)
        service.client = tensormill.Client(service.url, token)
        submitted(page, service)
        assert page.evaluate("document.cookie") == ""
        press(page, "Sign out")
        page.wait_for_url("/sign-in")
        page.goto("/workers")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()

        page.get_by_label("Token").fill(token)
        press(page, "Sign in")
        expect(page.get_by_text("No worker is connected")).to_be_visible()
        service.stop()
        expect(page.locator("#offline")).to_be_visible()
        service.start_again()
        expect(page.locator("#offline")).to_be_hidden()


def sum_of_two():
    inputs = [describe(name, np.float32(0), ["batch", "length", 2]) for name in "ab"]
    return make_model([onnx.helper.make_node("Add", ["a", "b"], ["y"])], inputs, ["y"])


def give(page, role, name, content):
    page.set_input_files(f"#{role}-file", {"name": name, "mimeType": "x/y", "buffer": content})


def sizes_shown(page):
    expect(page.get_by_label("Axis 1 of b")).to_be_visible()
    return [x.input_value() for x in page.locator("[data-axis]").all()]


@pytest.mark.thorough
def test_sizes_outlast_a_functions_file_and_come_back_in_a_rerun(page, service):
    page.goto("/jobs/new")
    give(page, "model", "sum.onnx", sum_of_two().SerializeToString())
    choose_this_processor(page)
    page.get_by_label("Axis 0 of a").fill("0")
    page.get_by_label("Axis 1 of a").fill("2..9")
    page.get_by_text("More options").click()
    text = b'<domain: "ours", opset_import: ["" : 17]> Twice (x) => (y) { y = Add(x, x) }'
    give(page, "functions", "twice.txt", text)
    expect(page.locator("[data-role=functions] output")).to_have_text("twice.txt")
    expect(page.locator("#submit-job")).to_be_enabled()
    assert sizes_shown(page) == ["0", "2..9"] * 2
    press(page, "Submit job")
    expect(page.locator("#submit-error")).to_contain_text("a size of 0")

    page.get_by_label("Axis 0 of a").fill("1, 4")
    spec = submitted(page, service).status()["spec"]
    assert [spec["shapes"]["b"], spec["more_shapes"][0]["shapes"]["b"]] == [
        *([batch, "2..9", 2] for batch in (1, 4))
    ]
    follow(page, "Change and re-run")
    assert sizes_shown(page) == ["1, 4", "2..9"] * 2
    expect(page.locator("#model-inputs")).to_contain_text("was timed at")
    for axis in 0, 1:
        page.get_by_label(f"Axis {axis} of b").fill("")
    spec = submitted(page, service).status()["spec"]
    assert not (spec["shapes"] or spec["more_shapes"])


def test_a_model_that_could_not_be_read_can_be_read_again_or_replaced(page, service, stages):
    whole = new_net().model().SerializeToString()
    page.goto("/jobs/new")
    choose_this_processor(page)
    page.route("**/jobs/new/inputs", lambda route: route.abort(), times=1)
    give(page, "model", "m.onnx", whole[: len(whole) // 2])
    expect(page.locator("#model-inputs")).to_contain_text("does not answer")
    press(page, "Read the model again")
    expect(page.locator("#model-inputs")).to_contain_text("damaged")
    press(page, "Submit job")
    expect(page.locator("#state")).to_have_text("failed")

    follow(page, "Change and re-run")
    expect(page.locator("#model-inputs")).to_contain_text("damaged")
    give(page, "model", "whole.bin", whole)
    expect(page.locator("#model-inputs")).to_contain_text("No unsupported node")
    assert submitted(page, service).status()["spec"]["name"] == "whole.bin"


def test_the_form_has_a_field_for_every_flag_of_a_job(page):
    page.goto("/jobs/new")
    page.set_input_files("#model-file", DIGITS)
    expect(page.locator("#model-inputs")).to_contain_text("--shape")
    shown = {text.split()[0] for text in page.locator("form code").all_text_contents()}
    command = typer.main.get_command(commands.app).commands["compile"]
    flags = {flag for option in command.params for flag in option.opts if flag.startswith("--")}
    of_the_client = {"--config", "--output", "--report", "--summary", "--save-table", "--json"}
    assert flags - shown == of_the_client | {"--server", "--token", "--ca-file"}


@pytest.mark.thorough
def test_a_chip_file_pins_a_table_and_a_baseline_bundle_come_from_the_form(
    page, service, quantized, tmp_path
):
    page.goto(f"/jobs/{quantized.id}/accuracy")
    with page.expect_download() as download:
        follow(page, "save the table")
    table = (
        Path(download.value.path()).read_text("utf-8-sig").replace("/0/Conv,int8", "/0/Conv,f16")
    )
    page.goto(f"/jobs/new?like={quantized.id}")
    page.locator("select[name=target]").select_option("tpu:custom")
    expect(page.locator("#obstacle")).to_contain_text("needs a chip file")
    give(page, "chip", "mine.toml", b"cores = ")
    page.evaluate("document.querySelectorAll('details').forEach((x) => (x.open = true))")
    give(page, "layer_precisions", "t.csv", table.encode("utf-16"))
    page.get_by_label("Least agreement").fill("")
    page.locator("[name=pins]").fill("/3/Conv=dram\n")
    press(page, "Submit job")
    expect(page.locator("#submit-error")).to_contain_text("chip file 'mine.toml' is not TOML")
    page.set_input_files("#chip-file", npus.chip_file(tmp_path, cores=2).removeprefix("tpu:"))
    job = submitted(page, service)
    spec = job.status()["spec"]
    assert (spec["chip"]["cores"], spec["pins"]) == (2, {"/3/Conv": "dram"})
    assert spec["layer_precisions"]["/0/Conv"] == "f16"

    follow(page, "Change and re-run")
    expect(page.locator("[name=pins]")).to_have_value("/3/Conv=dram")
    job.wait().save(tmp_path / "old.mill")
    page.set_input_files("#baseline-file", tmp_path / "old.mill")
    again = submitted(page, service)
    assert again.wait().report["baseline"]["slowdown"] == 1
    assert {**again.status()["spec"], "baseline": "", "file_names": spec["file_names"]} == spec


@pytest.mark.thorough
def test_a_form_outlasts_signing_in_again_in_another_tab(browser, cluster, stages):
    tokens = {team: cluster.token("--team", team) for team in ("red", "blue")}
    service = cluster.gateway("--no-worker", stages=stages).ready()
    service.client = tensormill.Client(service.url, tokens["red"])

    def sign_in(other, team):
        other.goto("/")
        if other.get_by_role("button", name="Sign out").count():
            press(other, "Sign out")
        other.get_by_label("Token").fill(tokens[team])
        press(other, "Sign in")
        expect(other.locator("#account")).to_contain_text(team)

    with tab(browser, service.url) as page:
        other, listing = page.context.new_page(), page.context.new_page()
        sign_in(other, "red")
        listing.goto("/")
        page.goto("/jobs/new")
        give(page, "model", "m.onnx", new_net().model().SerializeToString())
        page.get_by_label("Name", exact=True).fill("typed before")
        expect(page.locator("#submit-job")).to_be_enabled()

        sign_in(other, "blue")
        expect(listing.locator("#account")).to_contain_text("blue")
        press(page, "Submit job")
        expect(page.locator("#submit-error")).to_contain_text("since signed in to blue")
        expect(page.locator("#account")).to_contain_text("blue")
        sign_in(other, "red")
        assert submitted(page, service).status()["spec"]["name"] == "typed before"

        sign_in(other, "red")
        press(page, "Sign out")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        expect(other.get_by_role("heading", name="Sign in")).to_be_visible()
