"""This module moves a service's jobs and tokens from its data folder to Postgres."""

from contextlib import ExitStack
from pathlib import Path

import sqlalchemy as sa

from tensormill.errors import InputError
from tensormill.serving.logs import log
from tensormill_gateway.data_folder import sole_user_of
from tensormill_gateway.stores import tables
from tensormill_gateway.stores.database import MOVED_TO, SQLITE_FILE, Database, read_settings
from tensormill_gateway.stores.placement import PREFIX_SETTING

# The other tables and the queue describe running processes, and the keeper fills them again.
_CARRIED = (
    tables.tokens,
    tables.sessions,
    tables.jobs,
    tables.events,
    tables.blobs,
    tables.holds,
    tables.records,
)
# A row of a job can hold a large report.
_BATCH = 100
_IDENTITY = "cache_secret"


def adopt(postgres: Database, data_dir: Path) -> None:
    """Fill a Postgres database that no service has used from the data folder's, if there is one."""
    if not (data_dir / SQLITE_FILE).exists():
        return
    sqlite = Database(None, data_dir, even_if_moved=True)
    with ExitStack() as stack:
        stack.callback(sqlite.engine.dispose)
        with postgres.transaction() as connection:
            postgres.take_turns(connection, "tensormill schema")
            found = read_settings(connection)
            is_unused = PREFIX_SETTING not in found and MOVED_TO not in sqlite.settings
            if is_unused and found[_IDENTITY] != sqlite.settings[_IDENTITY]:
                stack.enter_context(sole_user_of(data_dir))
                log.info("moving the jobs and the tokens from %s to %s", sqlite, postgres)
                _copy(sqlite, connection)
            postgres.settings = read_settings(connection)
        if postgres.settings[_IDENTITY] == sqlite.settings[_IDENTITY]:
            sqlite.set(MOVED_TO, str(postgres))
        elif _has_tokens(sqlite) and not _has_tokens(postgres):
            raise InputError(
                f"{sqlite} has tokens and {postgres} has none, so anyone could use the service."
                " They are carried over only once, and only to a database that no service has used",
                "check --database, make a token with `tensormill tokens create --database`, or"
                " give another --data-dir",
            )
        elif MOVED_TO not in sqlite.settings:
            log.warning("%s is in use already, so the jobs in %s stay there", postgres, sqlite)


def _has_tokens(database: Database) -> bool:
    return bool(database.rows(tables.tokens.select().limit(1)))


def _copy(source: Database, destination: sa.Connection) -> None:
    destination.execute(tables.settings.delete())
    with source.transaction() as reading:
        for table in tables.settings, *_CARRIED:
            for rows in reading.execute(table.select()).mappings().partitions(_BATCH):
                destination.execute(table.insert(), [dict(row) for row in rows])
