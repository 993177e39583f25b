"""The wheel, the examples and the generated files."""

import subprocess
import sys
import tomllib
import venv
from contextlib import closing, suppress
from importlib.metadata import distribution, distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from cluster import Cluster
from support import DIGITS, ROOT, fresh_cli, output_of


def installed(project, folder):
    """The `python` of a new environment with the wheel, and only what that requires."""
    output_of(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, *project)
    venv.create(folder / "env")
    python = folder / "env" / "bin" / "python"
    (wheel,) = folder.glob("*.whl")
    output_of(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel
    )
    (packages,) = folder.glob("env/lib/*/site-packages")
    for needed in needed_by(next(iter(distributions(path=[str(packages)])))):
        for top in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
            with suppress(FileExistsError):
                (packages / top).symlink_to(needed.locate_file(top))
    return python


def needed_by(project):
    """What pip would install with it, from among the packages that the tests have."""
    found, pending = {}, [(project, "")]
    while pending:
        needing, extra = pending.pop()
        for need in map(Requirement, needing.requires or ()):
            if need.marker is None or need.marker.evaluate({"extra": extra}):
                for key in {(need.name, extra) for extra in ("", *need.extras)} - found.keys():
                    found[key] = distribution(need.name)
                    pending.append((found[key], key[1]))
    return found.values()


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return installed([ROOT], tmp_path_factory.mktemp("full"))


def test_the_wheel_compiles_and_runs_outside_the_checkout(full, cache, tmp_path):
    where = output_of(full, "-c", "import tensormill_codegen as t; print(t.__file__)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(full.parent.parent)
    summary = output_of(
        full.with_name("tensormill"), "compile", DIGITS, "-o", "d.mill", cwd=tmp_path
    )
    assert summary.count("passed") == 3


@pytest.mark.thorough
def test_the_thin_wheel_is_a_client_and_a_worker_of_the_full_one(full, tmp_path):
    thin = installed([ROOT / "client", "--wheel"], tmp_path)
    heavy = "dbos fastapi grpc mlir onnxruntime tensormill_codegen tensormill_gateway ziglang"
    script = "import importlib.util as u, sys; print([*filter(u.find_spec, sys.argv[1:])])"
    assert output_of(thin, "-c", script, *heavy.split(), cwd=tmp_path) == "[]\n"
    command = thin.with_name("tensormill")
    assert output_of(command, "--version") == fresh_cli("--version").stdout

    with closing(Cluster(tmp_path)) as cluster:
        gateway = cluster.gateway("--no-worker", command=[full.with_name("tensormill")]).ready()
        cluster.worker(gateway, "thin", command=[command])
        flags = ["--server", gateway.url, "--wait-for-device"]
        flags += ["--report", "d.html"]
        summary = output_of(command, "compile", DIGITS, "-o", "d.mill", *flags, cwd=tmp_path)
        assert "digits.onnx" in gateway.http.get("/").text
    assert summary.count("passed") == 3
    assert "ONNX Runtime is not installed on the worker" in (tmp_path / "d.html").read_text()
    assert "One run" in output_of(command, "bench", "d.mill", "--rounds", 1, cwd=tmp_path)

    for arguments in (
        ["compile", DIGITS, "-o", "here.mill"],
        ["check", DIGITS],
        ["serve"],
        ["bench", "d.mill", "--against", DIGITS],
    ):
        done = subprocess.run([command, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, "tensormill-client cannot" in done.stderr) == (2, True)


def test_the_two_wheels_agree():
    full, thin = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "client")
    )
    assert thin["version"] == full["version"]
    assert set(thin["dependencies"]) < set(full["dependencies"])
    for group, points in thin["entry-points"].items():
        assert points.items() <= full["entry-points"][group].items()


def test_the_example_classifies_its_held_out_digits(tmp_path):
    fresh_cli("compile", DIGITS, "-o", tmp_path / "d.mill")
    printed = output_of(
        sys.executable, "examples/classify_digits.py", tmp_path / "d.mill", cwd=ROOT
    )
    assert printed.startswith("359 of 360")


def test_generated_files_are_current(tmp_path):
    (tmp_path / "docs").mkdir()
    for script in ROOT.glob("tools/generate_*.py"):
        output_of(sys.executable, script, tmp_path, cwd=ROOT)
    generated = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(generated) > 2 * len(list(ROOT.glob("proto/**/*.proto")))
    for path in generated:
        assert path.read_text() == (ROOT / path.relative_to(tmp_path)).read_text(), (
            "run: make generate"
        )
