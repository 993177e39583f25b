"""This module manages the stage servers and the worker that `serve` starts itself."""

import os
import secrets
import shutil
import socket
import tempfile
from pathlib import Path

from tensormill.pipeline import stages
from tensormill_gateway.settings import Settings
from tensormill_gateway.supervisor import Supervised

# The longest folder in which a Unix socket's path still fits.
_LONGEST_FOLDER = 60


class LocalParts:
    def __init__(self, settings: Settings) -> None:
        """Start the stage servers at once, so that they load while the gateway does."""
        self._processes: list[Supervised] = []
        short = len(tempfile.gettempdir().encode()) <= _LONGEST_FOLDER
        self._folder = tempfile.mkdtemp(prefix="tensormill-", dir=None if short else "/tmp")
        self.stage_token = secrets.token_urlsafe(32)
        self.worker_name = f"{socket.gethostname()[:100]} (gateway process {os.getpid()})"
        # With "codegen:cpu" elsewhere, no code is generated here for any family.
        elsewhere = {name.partition(":")[0] for name in settings.stages}
        self.addresses = {
            name: f"unix:{self._folder}/{name}"
            for name in stages.services()
            if name not in elsewhere
        }
        key = settings.certificate.key if settings.certificate else None
        private = (str(x) for x in (settings.data_dir, settings.blobs, key) if x)
        self._flags = [*settings.limit_flags, *(f"--hide={Path(x).expanduser()}" for x in private)]
        slots = ["--slots", str(settings.slots)] if settings.slots else []
        for name, address in self.addresses.items():
            arguments = ["stage", name, "--listen", address, *slots, *self._flags]
            secret = {"TENSORMILL_STAGE_TOKEN": self.stage_token}
            self._processes.append(Supervised(f"{name} server", arguments, secret))

    def start_worker(self, url: str, token: str) -> None:
        arguments = ["worker", "--server", url, f"--worker-name={self.worker_name}"]
        arguments += self._flags
        self._processes.append(Supervised("worker", arguments, {"TENSORMILL_TOKEN": token}))

    def stop(self) -> None:
        for process in self._processes:
            process.ask_to_stop()
        for process in self._processes:
            process.stop()
        shutil.rmtree(self._folder, ignore_errors=True)
