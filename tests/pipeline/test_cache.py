import os
import shutil
import subprocess
import sys

import pytest

import tensormill
from support import DIGITS, ROOT, SMALL, bundle_bytes, fresh_cli, verdicts
from tensormill.store.cache import LocalCache


def cached(build):
    return [stage["name"] for stage in build.report["stages"] if stage["cached"]]


def test_each_stage_is_redone_only_when_what_it_reads_changes(cache):
    assert cached(tensormill.compile(SMALL)) == []
    assert cached(tensormill.compile(SMALL)) == ["import", "optimize", "codegen", "evaluate"]
    assert cached(tensormill.compile(SMALL, "cpu:riscv64")) == ["import", "optimize"]
    # A binary that was not run is not remembered as such.
    assert cached(tensormill.compile(SMALL, "cpu:riscv64")) == ["import", "optimize", "codegen"]
    assert cached(tensormill.compile(SMALL, verify=False)) == ["codegen"]
    assert cached(tensormill.compile(SMALL, shapes={"x": (2, 3)})) == []


@pytest.mark.parametrize("part", ["blobs", "stages"])
@pytest.mark.parametrize(
    "damage",
    [
        os.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"),
    ],
    ids=["lost", "emptied", "changed"],
)
def test_a_damaged_cache_only_costs_time(cache, tmp_path, part, damage):
    good = bundle_bytes(tensormill.compile(SMALL), tmp_path)
    for path in (cache / "v1" / part).iterdir():
        damage(path)
    build = tensormill.compile(SMALL)
    assert "import" not in cached(build)
    assert verdicts(build) == ["passed"] * 3
    assert bundle_bytes(build, tmp_path) == good


@pytest.mark.parametrize("stage", ["import", "optimize", "codegen", "evaluate"])
def test_clearing_the_cache_during_a_build_only_costs_time(cache, stage):
    pending = {stage}

    def clear(name, timing):
        if name in pending:
            pending.clear()
            shutil.rmtree(cache)

    assert verdicts(tensormill.compile(SMALL, _progress=clear)) == ["passed"] * 3


def test_a_build_outlives_the_cache(cache, tmp_path):
    build = tensormill.compile(SMALL)
    shutil.rmtree(cache)
    assert len(bundle_bytes(build, tmp_path)) == build.report["bundle_bytes"]


def test_trimming_takes_the_oldest_and_spares_what_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORMILL_CACHE_GB", "0.0000025")
    cache = LocalCache(tmp_path)
    blobs = [cache.blobs.write(lambda file, n=n: file.write(bytes([n]) * 1000)) for n in range(4)]
    for age, blob in enumerate(blobs[:3]):
        os.utime(cache.blobs.path(blob.sha256), (age, age))
    cache.trim()
    assert [cache.blobs.path(blob.sha256).exists() for blob in blobs] == [False, False, True, True]
    monkeypatch.setenv("TENSORMILL_CACHE_GB", "0")
    LocalCache(tmp_path).trim()
    assert [path.name for path in cache.blobs.folder.iterdir()] == [blobs[3].sha256]


def test_a_cache_that_cannot_be_made_says_how_to_move_it(cache):
    cache.write_text("a file")
    with pytest.raises(tensormill.Error, match="TENSORMILL_CACHE_DIR"):
        tensormill.compile(SMALL)


def test_builds_in_different_processes_and_folders_are_the_same_bytes(tmp_path):
    bundles = []
    for seed, name, options in ("1", "a", []), ("2", "with space/é", ["--no-verify"]):
        folder = tmp_path / name
        folder.mkdir(parents=True)
        shutil.copy(DIGITS, folder / f"{seed}.onnx")
        places = dict.fromkeys(["TENSORMILL_CACHE_DIR", "TMPDIR", "HOME"], str(folder))
        environment = os.environ | places | {"PYTHONHASHSEED": seed, "CFLAGS": f"-O{seed}"}
        done = fresh_cli(
            "compile", f"{seed}.onnx", "-o", "out.mill", *options, cwd=folder, env=environment
        )
        assert done.returncode == 0, done.stderr
        assert not list(folder.glob("tensormill-*")), "temporary files were left"
        bundles.append((folder / "out.mill").read_bytes())
    assert bundles[0] == bundles[1]


def test_the_cache_is_private_even_if_it_was_not(cache):
    (cache / "v1").mkdir(parents=True)
    for folder in cache, cache / "v1":
        folder.chmod(0o755)
    tensormill.compile(SMALL, verify=False)
    assert [folder.stat().st_mode & 0o777 for folder in (cache, cache / "v1")] == [0o700] * 2
    cache.chmod(0o1777)  # as /tmp is, which must stay as it is
    tensormill.compile(SMALL, verify=False)
    assert cache.stat().st_mode & 0o7777 == 0o1777


def test_an_edit_to_a_page_keeps_the_cache_and_one_to_the_ir_does_not(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path, dirs_exist_ok=True)
    asking = "from tensormill.pipeline.stages import IMPORT; print(IMPORT.version())"

    def version_after_editing(name):
        with (tmp_path / "tensormill" / name).open("a") as file:
            file.write("# edited\n")
        return subprocess.check_output([sys.executable, "-c", asking], cwd=tmp_path)

    names = "cli/display.py", "report/axes.py", "ir/graph.py"
    first, second, third = map(version_after_editing, names)
    assert first == second != third
