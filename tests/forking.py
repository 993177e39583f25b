"""Starts the `tensormill` command as a fork of a process that has already imported it.

Importing takes up to two seconds, and the tests start the command some 400 times. A fork is still
a process of its own, with its own environment, signals and exit code. A test of the start itself,
or one that changes `PYTHONPATH`, uses `subprocess`.
"""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tensormill.cli import main

_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(
    [
        "tensormill.cli.running",
        "tensormill.cli.compiling",
        "tensormill_gateway.assembly",
        "tensormill_gateway.listening",
        "tensormill_stage_server.server",
        "tensormill_workers.worker",
        "typer._adapters",
    ]
)


def _run(arguments, output, errors, environment, folder):
    for stream, path in (1, output), (2, errors):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv, tempfile.tempdir = ["tensormill", *arguments], None
    try:
        main()
    finally:
        atexit._run_exitfuncs()  # multiprocessing leaves without them


class Fork:
    """This has the part of `subprocess.Popen` that the tests use. Its streams go to files."""

    def __init__(self, arguments, output, errors, env=None, cwd=None):
        self.args = list(map(str, arguments))
        environment = dict(os.environ if env is None else env)
        given = self.args, output, errors, environment, cwd or Path.cwd()
        self._process = _server.Process(target=_run, args=given)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if (code := self.poll()) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return code

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def cli(*arguments, **options):
    """Run the command to its end, and return what `subprocess.run` would."""
    with tempfile.NamedTemporaryFile("r") as output, tempfile.NamedTemporaryFile("r") as errors:
        fork = Fork(arguments, output.name, errors.name, **options)
        try:
            return subprocess.CompletedProcess(
                fork.args, fork.wait(300), output.read(), errors.read()
            )
        finally:
            fork.kill()
