"""This module stores each team's blobs, by digest.

A job holds every blob that it uses until the job is deleted. Taking a hold and condemning a
blob both update the blob's row, so one of them always sees the other.
"""

import errno
import hashlib
import io
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import sqlalchemy as sa

from tensormill.errors import Error, InputError
from tensormill.serving.logs import log
from tensormill.store.blobs import LostBlob
from tensormill.v1.stages_pb2 import Blob
from tensormill_gateway.refusals import DiskFull, Stalled, Unavailable
from tensormill_gateway.stores import placement
from tensormill_gateway.stores.database import Database
from tensormill_gateway.stores.objects import Folder, Objects, Writer
from tensormill_gateway.stores.space import Space
from tensormill_gateway.stores.tables import Now, blobs, holds, jobs

# S3 deletes up to 1,000 objects in one request.
_BATCH = 500
_BUFFER_BYTES = 256 << 10
# Reading a larger blob through would hold up a request, so only its length is checked.
_READ_THROUGH_BYTES = 256 << 20
_CONDEMNED = {"sha256": None, "used": 0}


class Blobs:
    """This class stores blobs.

    One that no job holds is kept for `grace` seconds after its last use.
    """

    def __init__(self, database: Database, objects: Objects, prefix: str, grace: float) -> None:
        self._database, self._objects, self._grace = database, objects, grace
        self._prefix = prefix
        self.space = Space(objects.path if isinstance(objects, Folder) else None)

    def find(self, team: str, digest: str, job: str | None = None) -> Blob | None:
        """Look up a blob, which counts as using it. With a job, that job holds it from now on."""
        with self._database.transaction() as connection:
            return self.find_in(connection, team, digest, job)

    def find_in(
        self, connection: sa.Connection, team: str, digest: str, job: str | None
    ) -> Blob | None:
        using = blobs.update().where(blobs.c.team == team, blobs.c.sha256 == digest)
        using = using.values(used=Now()).returning(blobs.c.location, blobs.c.size)
        if (row := connection.execute(using).first()) is None:
            return None
        if job:
            hold = self._database.insert(holds).on_conflict_do_nothing()
            connection.execute(hold, {"job": job, "location": row.location})
        return Blob(sha256=digest, size=row.size)

    def release(self, team: str, digest: str, job: str) -> None:
        """Drop a job's hold on a blob."""
        found = sa.select(blobs.c.location).where(blobs.c.team == team, blobs.c.sha256 == digest)
        self._database.write(holds.delete().where(holds.c.job == job, holds.c.location.in_(found)))

    def upload(self, team: str, job: str | None = None, expected: str = "") -> "Upload":
        return Upload(self, team, job, expected)

    def read(self, team: str, digest: str) -> Iterator[bytes]:
        """Yield a blob's chunks, or raise `LostBlob`.

        The last comes only once the digest has been checked.
        """
        query = sa.select(blobs.c.location).where(blobs.c.team == team, blobs.c.sha256 == digest)
        for row in self._database.rows(query):
            found, pending = hashlib.sha256(), b""
            with _translating():
                with suppress(FileNotFoundError):
                    for chunk in self._objects.read(self._prefix + row.location):
                        if pending:
                            yield pending
                        found.update(pending := chunk)
                if found.hexdigest() == digest:
                    yield pending
                    return
            self._forget(digest, row.location)
        raise LostBlob(f"the service has lost the blob {digest}")

    def is_intact(self, team: str, digest: str) -> bool:
        """Check a blob in the store. One that is damaged is forgotten, so it can be sent again."""
        query = sa.select(blobs).where(blobs.c.team == team, blobs.c.sha256 == digest)
        for row in self._database.rows(query):
            if row.size <= _READ_THROUGH_BYTES:
                with suppress(LostBlob):
                    deque(self.read(team, digest), maxlen=0)
                    return True
                return False
            with _translating(), suppress(FileNotFoundError):
                if self._objects.size(self._prefix + row.location) == row.size:
                    return True
            self._forget(digest, row.location)
        return False

    def _forget(self, digest: str, location: str) -> None:
        with _translating():
            if not placement.is_marked(self._objects, self._prefix):
                raise OSError(errno.EIO, "its marker has gone, as if it were not mounted")
        log.warning("the blob store has lost or damaged the blob %s", digest)
        self._database.write(blobs.update().where(blobs.c.location == location).values(_CONDEMNED))

    def open(self, team: str, digest: str) -> BinaryIO:
        """Open a large blob to read a part, with no check of its digest. Raises `LostBlob`."""
        query = sa.select(blobs).where(blobs.c.team == team, blobs.c.sha256 == digest)
        for row in self._database.rows(query):
            parts = _Parts(self._objects, self._prefix + row.location, row.size)
            return io.BufferedReader(parts, _BUFFER_BYTES)
        raise LostBlob(f"the service has lost the blob {digest}")

    def can_be_reached(self) -> bool:
        with suppress(OSError):
            return placement.is_marked(self._objects, self._prefix)
        return False

    def collect(self) -> None:
        """Delete what has been of no use for a while, and the remains of broken uploads."""
        self._database.write(holds.delete().where(~sa.exists().where(jobs.c.id == holds.c.job)))
        self._delete_unheld(blobs.c.used < Now() - self._grace)

    def make_room(self, locations: list[str]) -> None:
        """Delete those of these blobs that no job holds, with no grace, if space is low."""
        if self.space.is_low() or self._database.space.is_low():
            self._delete_unheld(blobs.c.location.in_(locations))

    def _delete_unheld(self, which: sa.ColumnElement[bool]) -> None:
        unheld = ~sa.exists().where(holds.c.location == blobs.c.location)
        candidates = sa.select(blobs.c.location).where(which, unheld).order_by(blobs.c.sha256)
        with self._database.transaction() as connection:
            # A statement that waits for a row does not see the holds that are taken meanwhile.
            connection.execute(candidates.with_for_update())
            connection.execute(blobs.update().where(which, unheld).values(_CONDEMNED))
        condemned = sa.select(blobs.c.location).where(blobs.c.used == 0).limit(_BATCH)
        while rows := self._database.rows(condemned):
            self._remove([row.location for row in rows])

    def _remove(self, locations: list[str]) -> None:
        with _translating():
            self._objects.delete(*(self._prefix + location for location in locations))
        self._database.write(blobs.delete().where(blobs.c.location.in_(locations)))


class _Parts(io.RawIOBase):
    """This class presents an object as a file that fetches only what is read."""

    def __init__(self, objects: Objects, name: str, size: int) -> None:
        self._objects, self._name, self._size, self._position = objects, name, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        length, data = min(len(buffer), self._size - self._position), b""
        if length > 0:
            with _translating(), suppress(FileNotFoundError):  # its reader will find it cut short
                data = self._objects.read_part(self._name, self._position, length)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Upload:
    """An upload is a blob on its way in.

    It is nobody's until `finish`, and `close` must follow either way.
    """

    def __init__(self, store: Blobs, team: str, job: str | None, expected: str) -> None:
        self._store, self._team, self._job, self._expected = store, team, job, expected
        self._location = secrets.token_hex(16)
        self._row = blobs.update().where(blobs.c.location == self._location, blobs.c.used > 0)
        self._digest, self._size = hashlib.sha256(), 0
        self._writer: Writer | None = None
        self._touched: float | None = None
        self._settled = False
        # A request that is cancelled closes the upload while another thread may be writing.
        self._lock = threading.Lock()

    def write(self, data: bytes) -> None:
        with self._lock, _translating(self._store.space):
            self._open().write(data)
            self._digest.update(data)
            self._size += len(data)

    def finish(self) -> Blob:
        store, digest = self._store, self._digest.hexdigest()
        if self._expected not in ("", digest):
            raise InputError(
                f"the data has the SHA-256 {digest}, not {self._expected}",
                "send it again: it was cut short, or it changed while it was being read",
            )
        with self._lock:
            with _translating(store.space):
                writer, self._writer = self._open(), None
                writer.close()
            store.is_intact(self._team, digest)  # or a damaged copy would be kept in its place
            with store._database.transaction() as connection:
                store._database.take_turns(connection, f"blob {digest}")
                if known := store.find_in(connection, self._team, digest, self._job):
                    return known
                connection.execute(self._row.values(sha256=digest, size=self._size, used=Now()))
                blob = store.find_in(connection, self._team, digest, self._job)
                # Even if the commit seems to fail, since it may have happened.
                self._settled = blob is not None
        if blob is None:
            raise Stalled("the upload paused for so long that it was cleaned up", "send it again")
        return blob

    def close(self) -> None:
        with self._lock:
            if self._touched is not None and not self._settled:
                with suppress(OSError):
                    if self._writer:
                        self._writer.close()
                with suppress(Error):  # the next collection will take it
                    self._store._remove([self._location])
            self._settled = True

    def _open(self) -> Writer:
        """Insert the row and then open the object, so that no object is ever unaccounted for."""
        store = self._store
        if self._settled:
            raise Stalled("the upload has been closed", "send it again")
        if self._touched is None:
            row = {"location": self._location, "team": self._team, "size": 0, "used": Now()}
            store._database.write(blobs.insert().values(row))
            self._touched = time.monotonic()
        elif time.monotonic() > self._touched + store._grace / 4:
            store._database.write(self._row.values(used=Now()))
            self._touched = time.monotonic()
        self._writer = self._writer or store._objects.create(store._prefix + self._location)
        return self._writer


@contextmanager
def _translating(space: Space | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            if space:
                space.note_that_it_ran_out()
            raise DiskFull("blob store") from error
        log.warning("the blob store failed: %s", error)
        if isinstance(error, PermissionError):
            raise Unavailable(
                "the service's blob store refuses it access",
                "its operator should check its keys and permissions, and the gateway's log",
            ) from error
        raise Unavailable(
            "the service cannot reach its blob store", "try again, or see the gateway's log"
        ) from error
