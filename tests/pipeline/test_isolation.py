"""The compiler runs in a child process."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensormill
from support import DIGITS, SMALL, verdicts
from tensormill.pipeline import frames
from tensormill.pipeline.children import Child
from tensormill.pipeline.failures import Interrupted, failed


def test_a_script_needs_no_main_guard_and_never_imports_the_compiler(cache, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, tensormill\n"
        "print('started')\n"
        "tensormill.compile(sys.argv[1]).save('model.mill')\n"
        "tensormill.load('model.mill')\n"
        "print(sorted({'ml_dtypes', 'mlir', 'onnx', 'onnxruntime'} & sys.modules.keys()))\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py", DIGITS], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("started\n[]\n", "")


def test_a_child_that_aborts_is_an_error_and_the_next_build_works(cache, monkeypatch):
    call = Child.call

    def aborted(child, message):
        os.kill(child.process.pid, signal.SIGABRT)
        return call(child, message)

    with monkeypatch.context() as patch:
        patch.setattr(Child, "call", aborted)
        with pytest.raises(tensormill.Error, match=r"import stage crashed \(Aborted\)"):
            tensormill.compile(SMALL)
    assert verdicts(tensormill.compile(SMALL)) == ["passed"] * 3


@pytest.mark.parametrize("error", [None, tensormill.Error("it crashed"), Interrupted("it crashed")])
def test_a_failure_in_the_race_costs_only_the_race(cache, monkeypatch, error):
    call = Child.call

    def aborted(child, message):
        if message.call.stage == "race":
            if error:
                return failed(error)
            os.kill(child.process.pid, signal.SIGABRT)
        return call(child, message)

    with monkeypatch.context() as patch:
        patch.setattr(Child, "call", aborted)
        build = tensormill.compile(SMALL, race=True)
    assert verdicts(build) == ["passed"] * 3
    assert "crashed" in build.report["race"]["detail"] and "speedup" not in build.report["race"]
    assert tensormill.compile(SMALL, race=True).report["race"]["speedup"] > 0


def test_an_interrupted_build_stops_its_child(cache, monkeypatch):
    children, call = [], Child.call

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Child, "call", lambda c, m: (children.append(c), call(c, m)))
    monkeypatch.setattr(frames, "receive", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tensormill.compile(SMALL)
    assert children[0].process.returncode == -signal.SIGKILL


def test_threads_can_compile_at_once(cache):
    def batch_of(size):
        return tensormill.compile(SMALL, shapes={"x": (size, 3)}).report["inputs"][0]["shape"][0]

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(batch_of, [2, 3, 2])) == [2, 3, 2]
