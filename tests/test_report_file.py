"""`compile --report`, and the parts of a report's page."""

import math
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

import repositories
import tensormill
from browsing import FORMULA, TAG, assert_unharmed, chromium, hostile_net, tab
from forking import cli
from support import DIGITS, DIGITS_SAMPLES, saved
from tensormill.report import accuracy, axes, figures, standalone
from tensormill.report.failures import Node, explain
from tensormill.report.standalone import write_report
from tensormill.v1.report_pb2 import Accuracy, Comparison, Gate, LayerReport, Report


def test_the_file_works_alone_and_its_names_are_text(tmp_path):
    net, samples = hostile_net()
    np.savez(tmp_path / "samples.npz", **samples)
    model, report = saved(net.model(), tmp_path / "<b id=harm>.onnx"), tmp_path / "report.html"
    flags = ["--precision", "int8", "--calibration", tmp_path / "samples.npz", "--report", report]
    done = cli("compile", model, "-o", tmp_path / "m.mill", *flags)
    assert (done.returncode, "as fast as ONNX Runtime" in done.stdout) == (0, True)

    with chromium() as browser, tab(browser, report.as_uri()) as page:
        page.goto(report.as_uri())
        expect(page.locator("h1")).to_have_text(model.name)
        expect(page.locator("#race .bar")).to_have_count(2)
        assert page.evaluate("getComputedStyle(document.body).margin") == "0px"
        for name in TAG, FORMULA:
            page.locator("#layer-errors").get_by_role("link", name=name, exact=True).click()
            expect(page.locator("[data-detail]:visible h3")).to_have_text(name)
        assert_unharmed(page)
        with page.expect_download() as download:
            page.get_by_text("Export CSV").click()
        assert f"'{FORMULA}'" in Path(download.value.path()).read_text("utf-8-sig")


@pytest.mark.thorough
def test_a_failed_build_replaces_the_last_ones_report(tmp_path):
    report, samples = tmp_path / "report.html", DIGITS_SAMPLES
    flags = ["-o", tmp_path / "m.mill", "--report", report, "--precision", "int8"]
    done = cli("compile", DIGITS, *flags, "--calibration", samples, "--min-cosine", 1)
    assert (done.returncode, "Gate missed" in report.read_text()) == (3, True)
    for model, cause in (DIGITS, "needs samples to calibrate"), (tmp_path / "x.onnx", "read model"):
        (tmp_path / "m.mill").touch()
        assert cli("compile", model, *flags).returncode == 2
        assert (cause in report.read_text(), "Gate missed" in report.read_text()) == (True, False)


def test_the_report_replaces_neither_the_model_nor_the_bundle(tmp_path):
    (model := tmp_path / "m.onnx").write_bytes(DIGITS.read_bytes())
    for path in model, tmp_path / "m.mill", tmp_path / "no" / "r.html":
        assert cli("compile", model, "-o", tmp_path / "m.mill", "--report", path).returncode == 2
    assert list(tmp_path.iterdir()) == [model] and model.read_bytes() == DIGITS.read_bytes()


def test_a_race_is_run_on_request_also_for_a_cut_model_and_for_pixels(tmp_path):
    build = tensormill.compile(DIGITS, winograd=False)
    assert "race" not in build.report
    build.save_report(tmp_path / "r.html")
    assert "--race" in (tmp_path / "r.html").read_text()
    assert 0.5 < build.report["constants_bytes"] / DIGITS.stat().st_size < 1.5
    for options in {"input_names": ["/3/Conv_output_0"]}, {"preprocess": {"fuse": True}}:
        race = tensormill.compile(DIGITS, race=True, **options).report["race"]
        assert min(race["seconds"], race["peer_seconds"], race["speedup"]) > 0


@pytest.mark.parametrize(
    ("verdicts", "gate", "precision", "failed", "expected"),
    [
        ("passed passed passed", None, "f32", False, "good Matches the source model"),
        ("passed passed not-made", None, "f32", False, "warn Not fully checked"),
        ("passed passed passed", None, "f16", False, "warn Measured on one sample only"),
        ("passed passed failed", None, "f32", True, "bad A comparison failed"),
        ("passed passed passed", Gate(given=True, passed=True), "int8", False, "good Gate met"),
        ("passed passed not-made", Gate(given=True, passed=True), "int8", False, "warn Gate met"),
        ("passed passed passed", Gate(given=True), "int8", True, "bad Gate missed"),
        ("passed passed passed", Gate(), "int8", False, "warn Aim missed"),
        ("passed passed passed", Gate(given=True, passed=True), "int8", True, "bad Too little"),
    ],
)
def test_only_a_build_that_was_checked_is_green(verdicts, gate, precision, failed, expected):
    names = "import", "optimize", "binary"
    report = Report(
        precision=precision,
        comparisons=[Comparison(name=n, verdict=v) for n, v in zip(names, verdicts.split())],
        accuracy=Accuracy(gates=[gate] if gate else []),
    )
    verdict = accuracy.verdict_on(report, failed)
    assert f"{verdict.tone} {verdict.title}".startswith(expected)


def test_a_figure_short_of_perfect_is_never_rounded_up_to_it():
    assert [*map(figures.percent, (0, 1e-5, 0.9996, 1))] == ["0.0%", "<0.1%", ">99.9%", "100.0%"]
    assert figures.cosine(0.9999961) == "0.9999961"
    assert (figures.beside(0.98996, 0.99), figures.beside(0.01004, 0.01)) == ("0.98996", "0.01004")


@given(st.lists(st.floats(width=32)))
def test_any_figures_make_a_page_with_its_points_inside_their_axes(values):
    for axis in axes.linear(values), axes.logarithmic(values, str):
        assert len(axis.ticks) >= 2
        assert all(0 <= axis.at(value) <= 100 for value in values)
    finite = [abs(value) for value in values if math.isfinite(value)]
    layers = [
        LayerReport(adjustable=True, sqnr_db=a, cosine=b, low=a, high=b, histogram=finite[:16])
        for a, b in pairwise(values)
    ]
    report = Report(layers=layers, comparisons=[Comparison(name="import", verdict="passed")])
    assert standalone.render("", report, "").count("<tr data-row") == len(layers)


def test_a_page_keeps_the_worst_of_very_many_layers():
    report = Report(layers=[LayerReport(name=str(n), error=n * 1e-9) for n in range(5000)])
    assert [row.number for row in accuracy.Errors(report).rows] == list(range(3001, 5001))
    assert accuracy.layers_csv(report).count(b"\n") == 5001


def test_an_error_is_taken_apart():
    name = "it's \"a\" (node): 'x'\n"
    failure = explain(f"2 nodes fail\n  node {name!r} (If): no\n  node 'b' (Or): nor\n  cut them")
    assert failure.nodes == [Node(name, "If", "no"), Node("b", "Or", "nor")]
    assert (failure.causes, failure.next_step) == (["2 nodes fail"], "cut them")
    assert explain("output 'y' differs; the first bad layer is 'z' (0.1)").nodes[0].name == "z"
    failure = explain("it failed\n  report it:\nTraceback (most recent call last):\n  File")
    assert (failure.next_step, len(failure.trace)) == ("report it:", 2)


@pytest.mark.thorough
def test_a_language_models_page_has_its_figures_and_its_gate(tmp_path):
    repositories.repository(tmp_path / "llama")
    with pytest.raises(tensormill.AccuracyError) as raised:
        tensormill.compile(tmp_path / "llama", precision="w4", max_divergence=1e-9)
    report, path = raised.value.report, tmp_path / "r.html"
    write_report(path, "llama", report, str(raised.value))
    text = path.read_text()
    for words in "Gate missed", "max_divergence", "Error against float", "tokens a second":
        assert words in text
    assert f"<strong>{report['language']['divergence']:.3g}</strong>" in text
