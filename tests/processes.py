"""Starts long-running programs for the tests, and watches them."""

import itertools
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from forking import Fork

# As the first word of a command, this stands for `tensormill`, started as `forking` describes.
FORKED = "tensormill"
# Only how long a broken test takes to fail. No test passes by being quicker than this.
PATIENCE = 120
_logs = itertools.count()
# Below the ports that Linux hands out, so that no outgoing connection takes one meanwhile.
_ports = itertools.count(10_000 + os.getpid() % 40 * 500)


def program(name, *also_in):
    folders = [Path(sys.executable).parent, os.environ["PATH"], *also_in]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return found or pytest.skip(f"the program {name} is not installed; .ci/run installs it")


def free_port():
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := next(_ports)))
            return port


def eventually(condition, seconds=PATIENCE):
    """What the condition gives, once that is true."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    def __init__(self, command, folder, environment=None, **options):
        self.command, self._log = list(map(str, command)), folder / f"{next(_logs)}.log"
        options["env"] = os.environ | (environment or {})
        with self._log.open("w") as log:
            if command[0] == FORKED:
                self.popen = Fork(command[1:], self._log, self._log, **options)
            else:
                self.popen = subprocess.Popen(
                    self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
                )
        self.pid = self.popen.pid

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, pattern):
        def found():
            ended = self.popen.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not ended, f"{self.command} ended:\n{self.log}"
            return match

        return eventually(found)

    def descendants(self):
        return [p for p in psutil.Process(self.pid).children(recursive=True) if is_alive(p)]

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self, how=signal.SIGTERM):
        """Gives its exit code."""
        self.popen.send_signal(signal.SIGCONT)
        self.popen.send_signal(how)
        try:
            return self.popen.wait(30)
        finally:
            self.kill()
