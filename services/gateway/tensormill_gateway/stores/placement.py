"""This module makes sure that the blob store is the one that the database describes.

A service keeps its objects under a prefix of its own, with a marker. So two services can share
a bucket, and a wrong --blobs is refused before any job can find its blobs missing.
"""

import errno
import secrets
import shutil
from contextlib import closing, suppress

import sqlalchemy as sa

from tensormill.common.files import make_private
from tensormill.errors import Error, InputError, printable
from tensormill.serving.logs import log
from tensormill_gateway.stores.database import Database
from tensormill_gateway.stores.objects import Folder, Objects
from tensormill_gateway.stores.tables import blobs, settings

MARKER = "marker"
PREFIX_SETTING, _LAST_PLACE = "blob_prefix", "blob_place"


def is_marked(objects: Objects, prefix: str) -> bool:
    try:
        list(objects.read(prefix + MARKER))
    except FileNotFoundError:
        return False
    return True


def settle(database: Database, objects: Objects, default: Folder) -> str:
    """Check the store, and return its prefix.

    Blobs that are still in the default folder move to the chosen store.
    """
    try:
        prefix = database.settings.get(PREFIX_SETTING) or _first_prefix(database, objects)
        if not is_marked(objects, prefix):
            _move(database, default, objects, prefix)
        if isinstance(objects, Folder):
            make_private(objects.path / prefix)
    except OSError as error:
        raise Error(
            f"cannot use the blob store {objects}: {error.strerror or error}".partition("\n")[0],
            "check that it exists and can be written to. For S3, set AWS_ENDPOINT_URL,"
            " AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and allow s3:GetObject, s3:PutObject,"
            " s3:DeleteObject and s3:AbortMultipartUpload",
        ) from None
    database.set(_LAST_PLACE, printable(objects))
    return prefix


def _move(database: Database, default: Folder, objects: Objects, prefix: str) -> None:
    if not is_marked(default, prefix):
        last = database.settings.get(_LAST_PLACE, "another gateway's store")
        raise InputError(
            f"this database's blobs are not in {objects}: they were last in {last}",
            f"give every gateway that as --blobs, with the right to read it, or copy {prefix} from"
            f" there. If they are lost for good, make an empty {prefix}{MARKER} to go on"
            " without them",
        )
    log.info("moving the blobs from %s to %s", default, objects)
    for row in database.rows(sa.select(blobs.c.location).where(blobs.c.sha256.is_not(None))):
        _copy(prefix + row.location, default, objects)
    _mark(objects, prefix)
    default.delete(prefix + MARKER)
    shutil.rmtree(default.path / prefix, ignore_errors=True)


def _first_prefix(database: Database, objects: Objects) -> str:
    """Choose the prefix. Of gateways that start together, the first to record its own wins."""
    _mark(objects, own := f"v1/{secrets.token_hex(8)}/")
    recording = database.insert(settings).values(name=PREFIX_SETTING, value=own)
    database.write(recording.on_conflict_do_nothing())
    chosen: str = database.rows(settings.select().where(settings.c.name == PREFIX_SETTING))[0].value
    if chosen != own:
        objects.delete(own + MARKER)
    return chosen


def _mark(objects: Objects, prefix: str) -> None:
    with closing(objects.create(prefix + MARKER)) as marker:
        marker.write(b"tensormill keeps its blobs here\n")
    if not is_marked(objects, prefix):
        raise PermissionError(errno.EACCES, "it cannot read what it has written")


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
