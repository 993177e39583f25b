"""This module defines `tensormill stage`."""

from typing import Annotated

import typer

from tensormill.errors import InputError
from tensormill.pipeline import stages
from tensormill.pipeline.confinement import Confinement
from tensormill.serving import logs, network, options
from tensormill.serving.lifetime import until_stopped
from tensormill.targets.host import processors

# Compiling gives way to the gateway's answers and to a worker's timings.
_NICENESS = 10
_MOST_SLOTS = 4


def stage(
    service: Annotated[
        str,
        typer.Argument(
            metavar="SERVICE",
            help="frontend, optimizer, quantizer, codegen, or codegen:cpu for one family.",
        ),
    ],
    listen: Annotated[
        str, options.setting("--listen", "HOST:PORT, or unix:PATH.")
    ] = "127.0.0.1:8480",
    stage_token: options.StageTokenOption = None,
    tls_cert: options.TlsCertOption = None,
    tls_key: options.TlsKeyOption = None,
    slots: options.SlotsOption = None,
    memory_limit_gb: options.MemoryLimitOption = None,
    time_limit: options.TimeLimitOption = options.DEFAULT_TIME_LIMIT,
    connection_age: Annotated[
        float,
        options.setting(
            "--connection-age",
            "Seconds after which a gateway connects anew, and so finds any new replicas.",
            callback=options.positive,
        ),
    ] = 30,
    allow_unconfined: options.UnconfinedOption = False,
    hide: options.HideOption = None,
    supervised: options.SupervisedOption = False,
) -> None:
    """Run one stage server, for a gateway to call."""
    known = stages.server_names()
    if service not in known:
        raise InputError(f"there is no service {service!r}", f"choose from {', '.join(known)}")
    token = network.checked_token(stage_token, "--stage-token")
    host, _, port = listen.rpartition(":")
    if not listen.startswith("unix:"):
        if not (host and port.isascii() and port.isdigit() and int(port) < 65536):
            raise InputError(f"--listen is {listen!r}", "write HOST:PORT, such as 127.0.0.1:8480")
        if not token and not network.is_loopback(host):
            raise InputError(
                f"anyone who reaches {listen} could use this server",
                "set TENSORMILL_STAGE_TOKEN to the same long secret here and at the gateway",
            )
    certificate = network.certificate(tls_cert, tls_key)
    confinement = Confinement(hidden=(*(hide or ()), *([str(tls_key)] if tls_key else ())))
    limits = options.limits(memory_limit_gb, time_limit, confinement, _NICENESS)
    slots = slots or min(processors(), _MOST_SLOTS)
    logs.configure(service)
    if not supervised:  # or the gateway has decided
        options.check_confinement(is_required=bool(token) and not allow_unconfined)
    from tensormill_stage_server.server import serve
    from tensormill_stage_server.stages import Stages

    with until_stopped(supervised):
        serve(Stages(service, token, slots, limits), listen, certificate, connection_age)
