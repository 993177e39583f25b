"""This module defines options that several of the long-running commands share."""

import math
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from tensormill.errors import Error
from tensormill.pipeline.children import Limits
from tensormill.pipeline.confinement import Confinement, obstacle
from tensormill.serving.logs import log

DEFAULT_TIME_LIMIT = 1800.0
_SHARE_OF_MEMORY = 0.8


def setting(flag: str, help: str, **details: Any) -> Any:
    """Return an option that can also come from the variable that is named after it."""
    name = flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, envvar=f"TENSORMILL_{name}", help=help, show_envvar=False, **details)


def positive(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and 0 < value <= 1e6):
        raise typer.BadParameter("give a number above 0, and at most 1000000")
    return value


TimeLimitOption = Annotated[
    float, setting("--time-limit", "Seconds that one stage of a job may take.", callback=positive)
]
MemoryLimitOption = Annotated[
    float | None,
    setting(
        "--memory-limit-gb",
        "Memory that one stage of a job may take. By default, 80% of the machine's.",
        callback=positive,
    ),
]
SlotsOption = Annotated[
    int | None,
    setting(
        "--slots",
        "Calls that a stage server runs at once. By default, one for each processor, up to 4.",
        min=1,
    ),
]
StageTokenOption = Annotated[
    str | None, setting("--stage-token", "The secret that the gateway and stage servers share.")
]
TlsCertOption = Annotated[Path | None, setting("--tls-cert", "Serve TLS with this PEM chain.")]
TlsKeyOption = Annotated[Path | None, setting("--tls-key", "The PEM key of --tls-cert.")]
UnconfinedOption = Annotated[
    bool, setting("--allow-unconfined", "Go on where the kernel cannot confine child processes.")
]
# The paths of the gateway that started this process, which its children must not read.
HideOption = Annotated[list[str] | None, typer.Option("--hide", hidden=True)]
SupervisedOption = Annotated[bool, typer.Option("--supervised", hidden=True)]


def check_confinement(is_required: bool) -> None:
    """Refuse or warn, if this machine cannot confine the processes that read users' files."""
    if why := obstacle():
        cause = f"this machine cannot confine the processes that read users' files, since {why}"
        if is_required:
            raise Error(
                cause,
                "use Linux 5.19 or later with Landlock and libseccomp, or if all who have a token"
                " trust each other, give --allow-unconfined",
            )
        log.warning("%s", cause)


def limits(
    memory_gb: float | None, seconds: float, confinement: Confinement, niceness: int = 0
) -> Limits:
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory = memory_gb * 1e9 if memory_gb else machine * _SHARE_OF_MEMORY
    return Limits(int(memory), seconds, niceness, None if obstacle() else confinement)
