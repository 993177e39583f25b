"""The wheel, the examples and the generated files."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from support import DIGITS, ROOT, cli


def output_of(*command, cwd=ROOT):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_compiles_and_runs_outside_the_checkout(cache, tmp_path):
    output_of(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path)
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    (wheel,) = tmp_path.glob("*.whl")
    output_of(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel
    )
    # It borrows the dependencies. The checkout stays out of reach, since .pth files do not nest.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    where = output_of(
        python, "-c", "import tensormill_codegen as t; print(t.__file__)", cwd=tmp_path
    )
    assert Path(where.strip()).is_relative_to(packages)
    summary = output_of(
        python.with_name("tensormill"), "compile", DIGITS, "-o", "d.mill", cwd=tmp_path
    )
    assert summary.count("passed") == 3


def test_the_example_classifies_its_held_out_digits(tmp_path):
    cli("compile", DIGITS, "-o", tmp_path / "d.mill")
    printed = output_of(sys.executable, "examples/classify_digits.py", tmp_path / "d.mill")
    assert printed.startswith("359 of 360")


def test_generated_files_are_current(tmp_path):
    (tmp_path / "docs").mkdir()
    for script in ROOT.glob("tools/generate_*.py"):
        output_of(sys.executable, script, tmp_path)
    generated = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(generated) == 16
    for path in generated:
        assert path.read_text() == (ROOT / path.relative_to(tmp_path)).read_text(), (
            "run: make generate"
        )
