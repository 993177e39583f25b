"""Makes sure that the blob store is the one that the database describes.

A service keeps its objects under a prefix of its own, with a marker. So two services can share
a bucket, and a wrong --blobs is refused before any job can find its blobs missing.
"""

import shutil
from contextlib import closing, suppress

import sqlalchemy as sa

from tensormill.errors import Error, InputError
from tensormill.serving.logs import log
from tensormill_gateway.stores import tables
from tensormill_gateway.stores.database import Database
from tensormill_gateway.stores.objects import Folder, Objects

MARKER = "marker"


def prefix_of(database: Database) -> str:
    return f"v1/{database.settings['service_id']}/"


def is_marked(objects: Objects, prefix: str) -> bool:
    try:
        list(objects.read(prefix + MARKER))
    except FileNotFoundError:
        return False
    return True


def settle(database: Database, objects: Objects, default: Folder) -> None:
    """Blobs that are still in the default folder are moved to the chosen store."""
    prefix, table = prefix_of(database), tables.blobs
    stored = sa.select(table.c.location).where(table.c.sha256.is_not(None))
    try:
        in_use = bool(database.rows(stored.limit(1)))
        if is_marked(objects, prefix):
            return
        moving = is_marked(default, prefix)
        if in_use and not moving:
            raise InputError(
                f"this database's blobs are not in {objects}",
                f"give the same --blobs as before, or copy {prefix} from there. If they are lost"
                f" for good, make an empty {prefix}{MARKER} to go on without them",
            )
        if moving and in_use:
            log.info("moving the blobs from %s to %s", default, objects)
            for row in database.rows(stored):
                _copy(prefix + row.location, default, objects)
        with closing(objects.create(prefix + MARKER)) as marker:
            marker.write(b"tensormill keeps its blobs here\n")
        if moving:
            default.delete(prefix + MARKER)
            shutil.rmtree(default.path / prefix, ignore_errors=True)
    except OSError as error:
        raise Error(
            f"cannot use the blob store {objects}: {error.strerror or error}".partition("\n")[0],
            "check that it exists and can be written to. For S3, set AWS_ENDPOINT_URL,"
            " AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        ) from None


def _copy(name: str, source: Folder, destination: Objects) -> None:
    if not (source.path / name).exists():
        return
    writer = destination.create(name)
    try:
        for chunk in source.read(name):
            writer.write(chunk)
    except BaseException:
        with suppress(OSError):
            writer.close()
        raise
    writer.close()
