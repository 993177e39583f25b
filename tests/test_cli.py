import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import tensormill
from forking import cli
from support import DIGITS, ROOT, assert_close, describe, make_model, run_onnxruntime, saved

INPUTS = ROOT / "examples" / "digits-input.npz"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "digits.mill"
    assert cli("compile", DIGITS, "-o", path).returncode == 0
    return path


def test_compile_prints_a_summary_and_sends_progress_to_standard_error(tmp_path):
    done = cli("compile", DIGITS, "-o", tmp_path / "out.mill")
    assert done.stdout.count("passed") == 3
    assert "logits  cosine 1.0000000" in done.stdout
    assert "codegen" in done.stderr
    assert "also compared at" in done.stdout


def test_json_is_the_report_alone_and_flags_beat_variables(tmp_path):
    command = "compile", DIGITS, "-o", tmp_path / "out.mill", "--json", "--shape", "image=2x1x8x8"
    environment = os.environ | {"TENSORMILL_TARGET": "cpu:riscv64"}
    done = cli(*command, env=environment)
    report = json.loads(done.stdout)
    assert (report["target"], report["ran_on"]) == ("cpu:riscv64", "not-run")
    assert "warning: binary against optimized model: not made" in done.stderr
    report = json.loads(cli(*command, "--target", "cpu", env=environment).stdout)
    assert (report["ran_on"], report["inputs"][0]["shape"]) == ("hardware", [2, 1, 8, 8])
    assert report["bundle_bytes"] == (tmp_path / "out.mill").stat().st_size


def test_run_writes_the_outputs(bundle, tmp_path):
    assert cli("run", bundle, "--inputs", INPUTS, "-o", tmp_path / "out.npz").returncode == 0
    expected = run_onnxruntime(onnx.load(DIGITS), dict(np.load(INPUTS)))
    assert_close(np.load(tmp_path / "out.npz")["logits"], expected["logits"])


def test_bench_times_both_engines(bundle):
    result = json.loads(cli("bench", bundle, "--against", DIGITS, "--rounds", 1, "--json").stdout)
    seconds = result["seconds"]
    assert result["speedup"] == pytest.approx(seconds["onnxruntime"] / seconds["tensormill"])


def test_inspect_shows_the_signature_and_each_stage(bundle):
    assert "image  float32  [batch, 1, 8, 8], typically 1x1x8x8" in cli("inspect", bundle).stdout
    signs = {
        "import": "top.sqrt",
        "optimize": "top.conv",
        "schedule": "by gemm",
        "kernels": "scf.for",
        "assembly": ".text",
    }
    for stage, sign in signs.items():
        assert sign in cli("inspect", bundle, "--stage", stage).stdout


def test_a_full_standard_output_is_an_error_without_a_traceback():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "tensormill", "targets", "--json"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.splitlines()[0][:32]) == (
        1,
        "error: cannot write the results:",
    )


def test_targets():
    listed = json.loads(cli("targets", "--json").stdout)
    assert any(target["runs_here"] for target in listed)
    table = cli("targets").stdout
    assert all(target["name"] in table for target in listed)


def test_check_lists_the_nodes_and_keeps_their_names_harmless(tmp_path):
    assert cli("check", DIGITS).returncode == 0
    nodes = [
        make_node("StringNormalizer", ["x"], ["t"], "[bold]\x1b[2J"),
        make_node("ImageDecoder", ["t"], ["y"], "u"),
    ]
    model = make_model(nodes, [describe("x", np.eye(2))], ["y"])
    done = cli("check", saved(model, tmp_path / "model.onnx"))
    assert done.returncode == 2
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [
        ["StringNormalizer", r"[bold]\x1b[2J"],
        ["ImageDecoder", "u"],
    ]


def test_ctrl_c_while_the_command_starts_prints_nothing():
    command = [sys.executable, "-X", "importtime", "-m", "tensormill", "targets"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "numpy" in line)
        process.send_signal(signal.SIGINT)
        assert all(line.startswith("import time") for line in process.stderr)
    assert process.returncode == 130


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("compile short.onnx -o out", "cut short"),
        ("compile model.onnx -o out --shape image=1,1,8,8", "x between them"),
        ("compile model.onnx -o out --shape image=1x1x8x8 --shape image=2x1x8x8", "two shapes"),
        ("compile model.onnx -o out --target gpu", "no target 'gpu'"),
        ("compile model.onnx -o out --precision f8", "no precision 'f8'"),
        ("compile model.onnx -o out --inputs wrong.npz", "no input 'arr_0'"),
        ("compile model.onnx -o out --precision f16 --precision=f32", "--precision is given twice"),
        ("compile model.onnx -o out --verify --no-verify", "--verify and --no-verify are both"),
        ("compile model.onnx -o out --pin a=dram --pin a=sram", "gives 'a' twice"),
        ("jobs list --limit 1 --limit 2", "--limit is given twice"),
        ("compile model.onnx -o absent/out", "no folder 'absent'"),
        ("compile model.onnx -o .", "is a folder"),
        ("compile model.onnx -o model.onnx", "would overwrite"),
        ("compile split.onnx -o split.data", "would overwrite"),
        ("compile model.onnx -o new/", "is a folder"),
        ("compile model.onnx -o --json", "give a file name"),
        ("compile model.mill -o out", "a bundle already"),
        ("compile https://example.invalid/model.onnx -o out", "hf://"),
        ("bench model.mill --against other.onnx", "other outputs than the bundle"),
        ("run model.mill -o out", "--inputs"),
        ("run model.mill -o out --inputs wrong.npz", "missing input 'image'"),
        ("run model.mill -o out --inputs pickled.npz", "not an .npz file of numeric arrays"),
        ("run model.mill -o out --inputs model.onnx", "not an .npz file"),
        ("run model.onnx -o out --inputs wrong.npz", "is not a bundle"),
        ("bench model.mill --against short.onnx", "ONNX Runtime cannot run"),
        ("inspect model.mill --stage nope", "choose from import, optimize"),
    ],
)
def test_bad_input_exits_with_2_and_changes_no_file(bundle, tmp_path, command, words):
    shutil.copy(DIGITS, tmp_path / "model.onnx")
    shutil.copy(bundle, tmp_path / "model.mill")
    (tmp_path / "short.onnx").write_bytes(DIGITS.read_bytes()[:999])
    saved(
        onnx.load(DIGITS),
        tmp_path / "split.onnx",
        save_as_external_data=True,
        location="split.data",
    )
    other = onnx.load(DIGITS)
    other.graph.output.add(name=other.graph.node[0].output[0])
    saved(other, tmp_path / "other.onnx")
    (tmp_path / "out").write_text("an earlier result")
    np.savez(tmp_path / "wrong.npz", np.zeros(3))
    np.savez(tmp_path / "pickled.npz", image=np.array([None]))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = cli(*command.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert "\n  " in done.stderr.partition("error: ")[2]
    assert "Traceback" not in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_file_that_is_saved_over_stays_private(tmp_path):
    (path := tmp_path / "m.mill").touch(0o600)
    tensormill.compile(DIGITS, verify=False).save(path)
    assert path.stat().st_mode & 0o777 == 0o600
