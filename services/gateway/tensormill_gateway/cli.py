"""This module defines `tensormill serve` and `tensormill tokens`.

Every command loads it, so it imports little.
"""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tensormill.cli import display
from tensormill.cli.options import JsonOption
from tensormill.errors import InputError
from tensormill.pipeline.stages import DEFAULT_TEAM
from tensormill.serving import logs, network, options
from tensormill.serving.options import positive, setting
from tensormill_gateway.data_folder import data_folder
from tensormill_gateway.settings import Settings, stage_addresses

if TYPE_CHECKING:
    from tensormill_gateway.stores.tokens import Tokens

DataDirOption = Annotated[
    Path | None,
    setting("--data-dir", "Where SQLite and the files go. By default, ~/.local/share/tensormill."),
]
DatabaseOption = Annotated[
    str | None, setting("--database", "Keep jobs and tokens in Postgres.", metavar="URL")
]


def serve(
    host: Annotated[str, setting("--host", "Any but loopback needs tokens.")] = "127.0.0.1",
    port: Annotated[int, setting("--port", "For REST. 0 is any.", min=0, max=65534)] = 8470,
    grpc_port: Annotated[
        int | None, setting("--grpc-port", "By default, the next one.", min=0, max=65535)
    ] = None,
    data_dir: DataDirOption = None,
    database: DatabaseOption = None,
    redis: Annotated[
        str | None, setting("--redis", "Cache stages in Redis.", metavar="URL")
    ] = None,
    blobs: Annotated[
        str | None, setting("--blobs", "Keep files in s3://bucket/prefix, or in this folder.")
    ] = None,
    tls_cert: options.TlsCertOption = None,
    tls_key: options.TlsKeyOption = None,
    stage: Annotated[
        list[str] | None,
        setting("--stage", "Use this stage server. Repeatable.", metavar="SERVICE=HOST:PORT"),
    ] = None,
    stage_token: options.StageTokenOption = None,
    stage_ca_file: Annotated[
        Path | None, setting("--stage-ca-file", "Reach those over TLS, trusting this authority.")
    ] = None,
    worker: Annotated[bool, setting("--worker/--no-worker", "Run bundles on this machine.")] = True,
    slots: options.SlotsOption = None,
    memory_limit_gb: options.MemoryLimitOption = None,
    time_limit: options.TimeLimitOption = options.DEFAULT_TIME_LIMIT,
    allow_unconfined: options.UnconfinedOption = False,
    max_upload_gb: Annotated[
        float, setting("--max-upload-gb", "For one request.", callback=positive)
    ] = 20,
    max_queued_jobs: Annotated[
        int, setting("--max-queued-jobs", "Unfinished jobs that one team may have.", min=1)
    ] = 1000,
    concurrent_jobs: Annotated[
        int, setting("--concurrent-jobs", "Jobs that each gateway runs at once.", min=1, max=256)
    ] = 16,
    retention_days: Annotated[
        float, setting("--retention-days", "How long ended jobs are kept.", callback=positive)
    ] = 30,
    submit: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Once ready, compile this model.")
    ] = None,
) -> None:
    """Run the compile service: the gateway, the stage servers and a worker."""
    if port and port == grpc_port:
        raise InputError(f"--port and --grpc-port are both {port}", "give each a port of its own")
    if stage_ca_file:
        network.trusting(stage_ca_file)
    memory = ["--memory-limit-gb", str(memory_limit_gb)] if memory_limit_gb else []
    settings = Settings(
        host=host.strip().removeprefix("[").removesuffix("]"),
        port=port,
        grpc_port=(port and port + 1) if grpc_port is None else grpc_port,
        certificate=network.certificate(tls_cert, tls_key),
        stages=stage_addresses(stage or []),
        stage_token=network.checked_token(stage_token, "--stage-token"),
        stage_ca=stage_ca_file,
        data_dir=data_folder(data_dir),
        database=database or None,
        redis=redis or None,
        blobs=blobs or None,
        local_worker=worker,
        limit_flags=["--time-limit", str(time_limit), *memory],
        allows_unconfined=allow_unconfined,
        slots=slots,
        max_upload_bytes=int(max_upload_gb * 1e9),
        max_queued_jobs=max_queued_jobs,
        concurrent_jobs=concurrent_jobs,
        retention_seconds=retention_days * 86400,
    )
    logs.configure("gateway")
    from tensormill_gateway.serve import serve

    serve(settings, submit)


tokens = typer.Typer(
    no_args_is_help=True,
    help="Make and revoke a service's tokens. Give the same --data-dir or --database as to serve.",
)


def _store(data_dir: Path | None, database: str | None, may_create: bool = False) -> "Tokens":
    """Open the token store, and say which database it is in.

    A token in the wrong one would leave a service open.
    """
    from tensormill_gateway.stores.database import SQLITE_FILE, Database
    from tensormill_gateway.stores.tokens import Tokens

    folder = data_folder(data_dir, make=may_create and not database)
    same = "give the same --data-dir or --database as to `tensormill serve`"
    if not (database or may_create or (folder / SQLITE_FILE).exists()):
        raise InputError(f"there is no service's database in {str(folder)!r}", same)
    opened = Database(database or None, folder)
    if opened.is_new:
        display.warn(f"no service has used {opened} yet. For one that is running, {same}")
    else:
        display.note(f"the database is {opened}")
    return Tokens(opened)


@tokens.command()
def create(
    team: Annotated[
        str | None,
        typer.Option(help="By default, 'default' for a user, and every team for a worker."),
    ] = None,
    role: Annotated[
        str, typer.Option(help="user, author (who may submit kernels and baselines) or worker.")
    ] = "user",
    label: Annotated[str, typer.Option(help="What it is for.")] = "",
    data_dir: DataDirOption = None,
    database: DatabaseOption = None,
) -> None:
    """Print a new token. It cannot be shown again. From now on, every caller needs one."""
    from tensormill_gateway.stores.tokens import Role

    if team is not None and not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", team):
        raise InputError(f"the team is {team!r}", "use up to 64 of a-z, 0-9, '.', '_' and '-'")
    if role not in list(Role):
        raise InputError(f"the role is {role!r}", "give user, author or worker")
    if not label.isprintable():
        raise InputError(f"the label is {label!r}", "give one line of text")
    team = team or (None if role == Role.WORKER else DEFAULT_TEAM)
    issued = _store(data_dir, database, may_create=True).create(Role(role), team, label)
    holder = "an author" if role == Role.AUTHOR else f"a {role}"
    display.note(f"token {issued.id} is for {holder} of {f'team {team}' if team else 'every team'}")
    print(issued.token)


@tokens.command("list")
def list_tokens(
    data_dir: DataDirOption = None, database: DatabaseOption = None, json: JsonOption = False
) -> None:
    """List the tokens by id."""
    listed = [
        {
            "id": row.id,
            "role": row.role,
            "team": row.team or "*",
            "created": datetime.fromtimestamp(row.created, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "state": "revoked" if row.revoked else "valid",
            "label": row.label,
        }
        for row in _store(data_dir, database).all()
    ]
    if json:
        display.json(listed)
    elif listed:
        display.table("", [[key.upper() for key in listed[0]], *(list(t.values()) for t in listed)])
    else:
        display.note("there are no tokens")


@tokens.command()
def revoke(
    id: Annotated[str, typer.Argument(metavar="ID")],
    data_dir: DataDirOption = None,
    database: DatabaseOption = None,
) -> None:
    """Refuse a token from now on."""
    _store(data_dir, database).revoke(id)
    display.note(f"token {id} is revoked")
