"""A build meets the gate that it was given, or fails and says why."""

import csv
import json

import numpy as np
import pytest

import tensormill
from forking import cli
from support import DIGITS, Net, f32, saved
from tensormill.checks import scoring
from tensormill.inputs import precision_table
from tensormill.store.examples import Example
from tensormill.v1.quantization_pb2 import Gates


@pytest.fixture(scope="module")
def net():
    """The layer `fragile` reads small values that stand on a large one, and takes that away."""
    net = Net()
    x = net.op(
        "Relu", net.op("MatMul", net.random(8, 64), net.normal(64, 64, scale=0.2), name="=first")
    )
    x = net.op("MatMul", x, net.normal(64, 16, scale=0.2), name="second")
    weight = net.normal(16, 10)
    net.op("MatMul", net.op("Add", x, f32(300)), weight - weight.mean(0), name="fragile")
    net.data = [{"input0": net.normal(8, 64)} for _ in range(32)]
    return net


def compiled(net, **options):
    return tensormill.compile(
        net.model(), **{"precision": "int8", "calibration": net.data} | options
    )


def in_float(report):
    return [x["name"] for x in report["layers"] if x["adjustable"] and x["precision"] == "f32"]


@pytest.mark.parametrize("gate", [{}, {"min_cosine": 0.999}, {"min_agreement": 0.95}], ids=str)
def test_the_search_keeps_only_the_sensitive_layer_in_float(net, gate):
    report = compiled(net, **gate).report
    assert in_float(report) == ["fragile"]
    assert [(g["passed"], g["given"]) for g in report["accuracy"]["gates"]] == [(True, bool(gate))]
    assert 0.9 < report["int8_mac_fraction"] < 1


def test_a_gate_is_never_met_by_leaving_the_model_in_float(net):
    with pytest.raises(tensormill.AccuracyError, match="worst layers are '=first'") as raised:
        compiled(net, min_cosine=0.9999999)
    assert "may not go below 50%" in str(raised.value)
    assert raised.value.report["int8_mac_fraction"] >= 0.5
    plain = Net()
    plain.op("Relu", plain.random(8, 64))
    plain.data = net.data
    with pytest.raises(tensormill.AccuracyError, match="nothing in the model could be quantized"):
        compiled(plain, min_cosine=0.5)
    x = plain.tensors[0]
    plain.op("MatMul", plain.op("MatMul", plain.op("Transpose", x), x), plain.normal(64, 1))
    with pytest.raises(tensormill.AccuracyError, match=r"only 11\.1% of the work is in int8"):
        compiled(plain, min_cosine=0.5)
    assert compiled(plain, min_cosine=0.5, min_int8_share=0.1)


def test_with_no_gate_a_miss_is_a_warning(net):
    report = compiled(net, layer_precisions={"fragile": "int8"}).report
    assert any("the aim is 0.99" in warning for warning in report["warnings"])


@pytest.mark.parametrize(("shape", "words"), [((8, 64), "agreement"), ((8, 2, 64), "cosine")])
def test_with_no_gate_a_plainly_broken_build_fails_unless_a_gate_allows_it(shape, words):
    net = Net()
    net.op("MatMul", net.random(*shape), net.normal(64, 10))
    net.data = [{"input0": net.normal(*shape, scale=100)} for _ in range(8)]
    validation = [{"input0": net.normal(*shape)} for _ in range(8)]
    with pytest.raises(tensormill.AccuracyError, match=f"broken.*{words}.*cause.*sliver"):
        compiled(net, validation=validation, verify=False)
    report = compiled(net, validation=validation, **{f"min_{words}": 0}).report
    assert report["outputs"][0]["cosine"] < 0.9


def test_the_floor_goes_by_what_an_output_holds_and_covers_every_output():
    def missed(**pairs):
        ours, theirs = ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
        gates = scoring.judge(scored([ours], [theirs], batch=2), Gates())
        return [gate.output or gate.name for gate in gates if gate.floor]

    wave, scores = (
        f32([[0, 1, 0, -1, 0, 0.999], [0, 1, 1, 0, -1, 0.999]]),
        f32([[50, 51, 50], [51, 50, 50]]),
    )
    assert missed(y=(wave * f32([1] * 5 + [1.002]), wave)) == []
    assert missed(features=(np.roll(scores, 1, 1), scores)) == ["min_agreement"]
    assert missed(logits=(scores, scores), boxes=(-wave, wave)) == ["boxes"]


def test_each_output_must_meet_the_gate_on_its_own(net):
    options = {"output_names": ["second", "fragile"], "layer_precisions": {"fragile": "int8"}}
    with pytest.raises(tensormill.AccuracyError, match="output 'fragile' has a median") as raised:
        compiled(net, min_cosine=0.99, verify=False, **options)
    assert [gate["passed"] for gate in raised.value.report["accuracy"]["gates"]] == [True, False]


def test_gates_are_judged_on_validation_data_which_the_search_never_sees(net):
    unlike = [{"input0": sample["input0"] * 30} for sample in net.data[:5]]
    with pytest.raises(tensormill.AccuracyError, match="on 40 validation samples") as raised:
        compiled(net, min_cosine=0.99, validation=unlike)
    assert in_float(raised.value.report) == ["fragile"]
    assert "far outside the calibrated ranges" in raised.value.report["warnings"][0]


def scored(ours, theirs, batch=1, labels=(), filler=0):
    inputs, labels = {"x": np.zeros((batch, 1))}, np.array(labels, np.int64)
    return scoring.score((Example(inputs, b, labels, filler), a) for a, b in zip(ours, theirs))


def test_no_shape_of_output_hides_its_errors():
    def cosine(ours, theirs, **how):
        found = scored(({"y": y} for y in ours), ({"y": y} for y in theirs), **how)
        return found.outputs[0].median_cosine

    assert cosine(f32([[[1]], [[0.01]]]), f32([[[0.01]], [[1]]])) < 0.1
    assert cosine(np.array([[7], [8], [9], [9]]), np.array([[8], [9], [7], [9]])) == 0.25
    rows = f32([[1000, 0], [1, 0], [1, 0]])
    assert cosine([f32([[1000, 0], [0, 1], [0, 1]])], [rows], batch=3) == 0
    assert cosine([f32([[1000, 0], [0, 1], [0, 1]])], [rows], batch=3, filler=2) == 1
    assert cosine([f32([[1, np.nan]])], [f32([[1, 0]])]) == 0
    tokens = scored([{"y": f32([[1, 0], [0, 1], [0, 1]])}], [{"y": rows}])
    assert (tokens.predictions, tokens.agreement) == (3, 1 / 3)


def test_max_drop_needs_the_right_output_and_labels_that_mean_something():
    outputs = [{"features": f32([[0, 0, 0, 1]]), "out": f32([[0, 1, 0]])}]
    assert scored(outputs, outputs, labels=[1]).float_top1 == 1
    with pytest.raises(tensormill.InputError, match="no better than chance"):
        scoring.judge(scored(outputs, outputs, labels=[2]), Gates(max_drop=0))


def test_where_no_device_runs_the_binary_the_report_says_who_measured(net):
    report = compiled(net, target="cpu:riscv64", min_cosine=0.99, validation=net.data[:3]).report
    assert (report["ran_on"], report["accuracy"]["measured_by"]) == ("not-run", "evaluator")
    assert report["accuracy"]["samples"] == 24


def test_another_method_or_precision_does_not_calibrate_again(net, cache):
    compiled(net)
    for change in {"method": "kl"}, {"precision": "bf16"}:
        done = [s["name"] for s in compiled(net, **change).report["stages"] if not s["cached"]]
        assert done == ["quantize", "codegen", "evaluate"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"calibration": None}, "int8 needs samples"),
        ({"calibration": []}, "has no samples"),
        ({"calibration": np.zeros((3, 8, 64))}, "is a ndarray"),
        ({"calibration": None, "precision": "f16", "min_cosine": 0.9}, "no data to judge"),
        ({"min_agreement": 99}, "99% is 0.99"),
        ({"min_cosine": float("nan")}, "from 0 to 1"),
        ({"max_drop": 0.01}, "needs labels"),
        ({"method": "entropy"}, "choose from auto"),
        ({"min_cosin": 0.9}, "no option 'min_cosin'"),
        ({"layer_precisions": {"secnd": "f32"}}, "did you mean 'second'"),
        ({"layer_precisions": {"second": "int4"}}, "no precision 'int4'"),
        ({"preprocess": {"std": 0}}, "no std"),
        ({"preprocess": {"fuse": True}}, "does not take one image"),
    ],
    ids=str,
)
def test_bad_options(net, options, words):
    with pytest.raises(tensormill.InputError, match=words):
        compiled(net, **options)


def test_names_survive_the_table_and_no_spreadsheet_runs_them(tmp_path):
    names = ["=1+1", "-x", "@a", "007", "1e5", "'q'", " a, b ", "#3", 'say "é"', "plain/name"]
    layers = [{"name": name, "precision": "f16", "adjustable": True} for name in names]
    precision_table.write_table(tmp_path / "t.csv", {"layers": layers})
    assert precision_table.read_table(tmp_path / "t.csv") == dict.fromkeys(names, "f16")
    rows = csv.reader((tmp_path / "t.csv").read_text("utf-8-sig").splitlines()[1:])
    assert not any(row[0].startswith(tuple("=-+@01")) for row in rows)
    (tmp_path / "t.csv").write_text("# tensormill precision table: format 2\nlayer,precision\n")
    with pytest.raises(tensormill.InputError, match="upgrade"):
        precision_table.read_table(tmp_path / "t.csv")


def test_the_command_with_a_configuration_and_an_edited_table(net, tmp_path):
    saved(net.model(), tmp_path / "m.onnx")
    (tmp_path / "conf").mkdir()
    np.savez(tmp_path / "conf/data.npz", input0=np.stack([s["input0"] for s in net.data]))
    config = 'precision = "int8"\r\ncalibration = "data.npz"\r\nmin-cosine = 0.9999999\r\n'
    (tmp_path / "conf/c.toml").write_text(config, "utf-8-sig")

    def run(*flags):
        return cli(
            "compile", "m.onnx", "-o", "m.mill", "--config", "conf/c.toml", *flags, cwd=tmp_path
        )

    missed = run("--save-table", "t.csv", "--json")
    assert (missed.returncode, (tmp_path / "m.mill").exists()) == (3, False)
    assert not json.loads(missed.stdout)["accuracy"]["gates"][0]["passed"]
    table = (tmp_path / "t.csv").read_text("utf-8-sig").replace("'=first',int8", "'=first',BF16")
    table = table.replace("second,f32", "second,").replace(",", ";")
    (tmp_path / "t.csv").write_text(table, "utf-16")
    done = run("--table", "t.csv", "--min-cosine", "0.999", "--save-table", "t.csv")
    assert (done.returncode, "min_cosine  0.999, met" in done.stdout) == (0, True), done.stderr
    assert precision_table.read_table(tmp_path / "t.csv")["=first"] == "bf16"

    (tmp_path / "conf/c.toml").write_text('verify = "false"')
    assert "with no quotes" in run().stderr
    assert cli("compile", DIGITS, "-o", tmp_path / "x", "--mean", "a").returncode == 2


def test_an_error_in_the_users_iterator_does_not_leave_fewer_samples():
    def sample(number):
        if number == 2:
            raise FileNotFoundError("the third photo")
        return {"image": np.ones((1, 1, 8, 8), np.float32)}

    with pytest.raises(tensormill.Error, match="the third photo"):
        tensormill.compile(DIGITS, validation=map(sample, range(9)))
