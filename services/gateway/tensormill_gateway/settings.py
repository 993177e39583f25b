"""This module defines a gateway's settings."""

from dataclasses import dataclass
from pathlib import Path

from tensormill.errors import InputError
from tensormill.pipeline import stages
from tensormill.serving.network import Certificate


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
