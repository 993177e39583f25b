"""This module defines a gateway's settings."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tensormill.common.files import make_private, private_folder
from tensormill.errors import Error, InputError
from tensormill.pipeline import stages
from tensormill.serving.network import Certificate

_OWN = ("tensormill.sqlite*", "blobs", "cache")


@dataclass(frozen=True)
class Settings:
    host: str
    port: int
    grpc_port: int
    certificate: Certificate | None
    data_dir: Path
    database: str | None
    redis: str | None
    blobs: str | None
    # Addresses, by service. The gateway starts a server for each service that has none.
    stages: dict[str, str]
    stage_token: str
    stage_ca: Path | None
    local_worker: bool
    # Flags for the stage servers and the worker that the gateway starts.
    limit_flags: list[str]
    allows_unconfined: bool
    slots: int | None
    max_upload_bytes: int
    max_queued_jobs: int
    concurrent_jobs: int
    retention_seconds: float


def stage_addresses(flags: list[str]) -> dict[str, str]:
    known = stages.server_names()
    addresses = {}
    for flag in " ".join(flags).replace(",", " ").split():
        name, _, address = flag.partition("=")
        is_address = ":" in address and not address.startswith(("http://", "https://"))
        if name not in known or name in addresses or not is_address:
            raise InputError(
                f"--stage is {flag!r}",
                f"write SERVICE=HOST:PORT, once at most for each of {', '.join(known)}",
            )
        addresses[name] = address
    return addresses


def data_folder(given: Path | None, make: bool = True) -> Path:
    """Return the data folder. It is for this user alone, even if it was there before."""
    default = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "tensormill")
    folder = (given or default).expanduser().absolute()
    try:
        if make or folder.exists():
            private_folder(folder, may_be_shared=True)
            for name in _OWN:
                for path in folder.glob(name):
                    with suppress(FileNotFoundError):  # SQLite's log comes and goes
                        make_private(path)
    except OSError as error:
        raise InputError(
            f"cannot make the data folder {str(folder)!r}, for this user alone: {error.strerror}",
            "choose another with --data-dir",
        ) from None
    return folder


@contextmanager
def sole_user_of(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(
                f"another `tensormill serve` is using {str(folder)!r}",
                "stop it, or give this one its own --data-dir. To share jobs, gateways need the"
                " same --database and --blobs",
            ) from None
        yield
    finally:
        os.close(descriptor)
