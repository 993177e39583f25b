"""Tuning, its records, and the choices that repeat a build."""

import json

import numpy as np
import pytest
from examples import kernels as examples

import tensormill
from compiling import build_here
from forking import cli
from support import Net, saved, verdicts
from tensormill import InputError, tile
from tensormill.pipeline.tuning import Tuner
from tensormill.store.records import RecordFiles
from tensormill.v1 import stages_pb2 as pb
from tensormill_codegen.targets.cpu.kernels import tiles

POOR = "rows=1 vectors=1"


@pytest.fixture
def net():
    net = Net()
    net.op("MatMul", net.random(256, 256), net.normal(256, 256))
    return net


def contents(build, path):
    build.save(path)
    return path.read_bytes()


def test_tuning_repairs_a_poor_tile_and_later_builds_keep_the_repair(net, cache, tmp_path):
    """One sum at a time waits for each multiply-add, so any other tile is several times faster."""
    (key,) = tensormill.compile(net.model()).report["choices"]
    poor = tensormill.compile(net.model(), choices={key: POOR})
    tuned = tensormill.compile(net.model(), choices={key: POOR}, tune=0.1)
    assert poor.report["choices"] == {key: POOR} != tuned.report["choices"]
    assert verdicts(tuned) == ["passed"] * 3 and "improved 1 of 1" in tuned.report["notes"][-1]
    (file,) = cache.glob("tuning/*.json")
    assert json.loads(file.read_text())["choices"] == tuned.report["choices"]
    later = tensormill.compile(net.model())
    assert contents(later, tmp_path / "a") == contents(tuned, tmp_path / "b")


def test_only_the_records_that_a_model_uses_are_in_its_cache_key(net, cache):
    first = tensormill.compile(net.model()).report
    ((key, default),) = first["choices"].items()
    records = RecordFiles(cache / "tuning")

    def build(**options):
        report = tensormill.compile(net.model(), **options).report
        return report["choices"][key], {x["name"]: x["cached"] for x in report["stages"]}["codegen"]

    records.put(first["target"], "another device", {key: POOR})
    assert build() == (default, True)
    records.put(first["target"], first["device"], {key: POOR})
    assert build() == (POOR, False)
    records.put(first["target"], first["device"], {"another kernel": POOR})
    assert (build(), build(records=False)) == ((POOR, True), (default, True))
    records.put(first["target"], first["device"], {key: "one that a later release has"})
    assert build() == (default, True)
    for file in cache.glob("tuning/*.json"):
        file.write_text("{")
    with pytest.raises(InputError, match=r"(?s)records.*damaged.*--no-records"):
        build()


def test_a_report_repeats_a_build_by_the_command(net, tmp_path):
    model, report = saved(net.model(), tmp_path / "m.onnx"), tmp_path / "report.json"
    (key,) = tensormill.compile(model).report["choices"]
    build = tensormill.compile(model, choices={key: POOR})
    report.write_text(json.dumps(build.report), "utf-16")
    assert cli("compile", model, "--choices", report, "-o", tmp_path / "m.mill").returncode == 0
    assert (tmp_path / "m.mill").read_bytes() == contents(build, tmp_path / "a")


def test_a_candidate_that_computes_wrongly_is_never_chosen(net, tmp_path, monkeypatch):
    (key,) = build_here(net, tmp_path)[0].choices
    real = tiles.write_tile

    def faulty(rows, column, columns, tile):
        real(rows, column, columns, [[x * min(len(rows), 2) for x in row] for row in tile])

    monkeypatch.setattr(tiles, "write_tile", faulty)
    report = build_here(net, tmp_path, choices={key: POOR}, tune=0.1)[0]
    assert report.choices[key] == POOR and "did not pass its check" in report.warnings[0]


def test_a_gain_must_show_twice():
    ratios = iter([{"a": 0.5, "b": 0.5, "c": 0.99}, {"a": 0.6}, {"a": 0.5, "b": 1.0}])
    tunables = [
        pb.Tunable(key=key, candidates=names, chosen="0")
        for key, names in {"a": "012", "b": "01", "c": "01"}.items()
    ]
    passed = {"verdict": "passed"}
    tuner = Tuner(
        lambda _: pb.Blob(), lambda *_: [pb.TuneReply(comparison=passed, ratios=next(ratios))]
    )
    assert tuner.tune(tunables, {}, 60) == {"a": "1"}


def test_a_users_kernel_is_tuned_over_its_settings(cache):
    a = np.ones((256, 256), np.float32)
    traced = examples.fused_matmul.trace(a, a, a[0], rows=tile.tune(1, 32), columns=32)
    assert [*tensormill.compile(traced).report["choices"].values()] == ["rows=1"]
    assert [*tensormill.compile(traced, tune=1).report["choices"].values()] == ["rows=32"]


def test_with_no_device_nothing_is_tuned(net):
    other = next(x for x in ("cpu:aarch64", "cpu:riscv64") if not tensormill.targets.device_for(x))
    report = tensormill.compile(net.model(), other, tune=60).report
    assert report["warnings"][0].startswith("tuning stopped: it is for")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tune": -1}, "give 0 to 86400"),
        ({"tune": "long"}, "number of seconds"),
        ({"tune": 1, "verify": False}, "checks each candidate"),
        ({"choices": {"conv": POOR}}, "has no kernel 'conv'"),
        ({"choices": {"matmul float32 256x256 256x256": "big"}}, "'big' is not a candidate"),
        ({"choices": __file__}, "not a report"),
    ],
)
def test_bad_options(net, options, words):
    with pytest.raises(InputError, match=words):
        tensormill.compile(net.model(), **options)
