"""This module keeps the gateway's own stage servers and worker running."""

import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from tensormill.pipeline.children import environment_without_secrets
from tensormill.serving.logs import log

_LONGEST_PAUSE = 10.0
_PATIENCE = 5.0


class Supervised:
    """This runs a `tensormill` command, restarts it if it ends, and ends it with this process."""

    def __init__(self, name: str, arguments: Sequence[str], secrets: Mapping[str, str]) -> None:
        self._name = name
        self._command = [sys.executable, "-P", "-m", "tensormill", *arguments, "--supervised"]
        self._environment = environment_without_secrets() | dict(secrets)
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self._process = self._start()
        threading.Thread(target=self._watch, daemon=True).start()

    def ask_to_stop(self) -> None:
        with self._lock:
            self._stopping.set()
            self._process.terminate()

    def stop(self) -> None:
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_PATIENCE)
        self._process.kill()

    def _start(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=self._environment,
            start_new_session=True,  # so that Ctrl-C reaches the gateway alone
        )

    def _watch(self) -> None:
        pause = 0.1
        while True:
            started = time.monotonic()
            status = self._process.wait()
            lasted = time.monotonic() - started > _LONGEST_PAUSE
            pause = 0.1 if lasted else min(2 * pause, _LONGEST_PAUSE)
            if self._stopping.wait(pause):
                return
            log.warning("the %s ended with status %d, so it is started again", self._name, status)
            with self._lock, suppress(OSError):
                if not self._stopping.is_set():
                    self._process = self._start()
