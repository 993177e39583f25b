"""This module defines `tensormill worker`."""

import socket
from typing import Annotated

from tensormill.cli.options import CaFileOption, ServerOption, TokenOption
from tensormill.client.service import DEFAULT_URL
from tensormill.pipeline.confinement import Confinement
from tensormill.serving import logs, options
from tensormill.serving.lifetime import until_stopped


def worker(
    server: ServerOption = None,
    token: TokenOption = None,
    ca_file: CaFileOption = None,
    name: Annotated[
        str | None, options.setting("--worker-name", "For people. By default, the host's name.")
    ] = None,
    memory_limit_gb: options.MemoryLimitOption = None,
    time_limit: options.TimeLimitOption = options.DEFAULT_TIME_LIMIT,
    allow_unconfined: options.UnconfinedOption = False,
    hide: options.HideOption = None,
    supervised: options.SupervisedOption = False,
) -> None:
    """Run a service's bundles on this machine. That runs code from the service."""
    from tensormill.client.connection import Connection
    from tensormill_workers.devices import lock_file
    from tensormill_workers.worker import PATIENCE, Worker

    logs.configure("worker")
    connection = Connection(server or DEFAULT_URL, token, ca_file, PATIENCE)
    if not supervised:  # or the gateway has decided
        options.check_confinement(is_required=bool(token) and not allow_unconfined)
    confinement = Confinement((lock_file(),), tuple(hide or ()), uses_devices=True)
    limits = options.limits(memory_limit_gb, time_limit, confinement)
    with until_stopped(supervised):
        Worker(connection, name or socket.gethostname(), limits).serve()
