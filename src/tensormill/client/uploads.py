"""This module sends the files that a request names, if the service lacks them."""

import io
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from google.protobuf.empty_pb2 import Empty

from tensormill.common.files import open_file
from tensormill.errors import Error, InputError
from tensormill.store.blobs import BlobStore, sha256
from tensormill.v1 import jobs_pb2
from tensormill.v1.stages_pb2 import Blob

if TYPE_CHECKING:
    from tensormill.client.connection import Connection

# A blob that no job holds can be cleaned up between its upload and the request.
_ATTEMPTS = 3


class Uploads:
    def __init__(self, connection: "Connection", scratch: BlobStore) -> None:
        self._connection, self._scratch = connection, scratch
        self._files: dict[str, tuple[int, Callable[[], AbstractContextManager[BinaryIO]]]] = {}

    def put(self, source: BinaryIO) -> Blob:
        blob = Blob(sha256=sha256(source), size=source.tell())
        if isinstance(source, io.BytesIO):
            self._files[blob.sha256] = blob.size, lambda: nullcontext(source)
        else:  # a model can have more files than a process may keep open
            self._files[blob.sha256] = blob.size, partial(open_file, source.name, "file")
        return blob

    def write(self, fill: Callable[[BinaryIO], object]) -> Blob:
        blob = self._scratch.write(fill)
        path = self._scratch.path(blob.sha256)
        self._files[blob.sha256] = blob.size, partial(open_file, path, "file")
        return blob

    def submit(self, path: str, body: Mapping[str, Any], key: str | None) -> jobs_pb2.Job:
        """Submit a job, and upload what the service lacks.

        Asking first means that bad options are refused before anything is uploaded.
        """
        if key is not None and not (isinstance(key, str) and key.isascii() and key.isprintable()):
            raise InputError(f"the idempotency key is {key!r}", "give printable ASCII text")
        headers = {"Idempotency-Key": (key or "").strip() or str(uuid.uuid4())}
        ask = partial(self._connection.call, "POST", path, jobs_pb2.Job, body, headers=headers)
        for _ in range(_ATTEMPTS):
            try:
                return ask()
            except InputError as error:
                if error._kind != "missing-blob":
                    raise
            for digest in self._files:
                self._send(digest)
        return ask()

    def _send(self, digest: str) -> None:
        path, (size, opened) = f"/v1/blobs/{digest}", self._files[digest]
        try:
            self._connection.call("HEAD", path, Empty)
        except InputError as error:
            if error._kind != "not-found":
                raise
            with opened() as file:
                self._connection.upload(path, file, size)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="tensormill-") as folder:
            yield Path(folder)
    except OSError as error:
        raise Error(
            f"cannot write a temporary file: {error}", "free some space, or set TMPDIR"
        ) from None


@contextmanager
def uploading(connection: "Connection") -> Iterator[Uploads]:
    with scratch_folder() as folder:
        yield Uploads(connection, BlobStore(folder))
