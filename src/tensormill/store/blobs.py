"""This module keeps a folder of files that are named by their SHA-256."""

import hashlib
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from tensormill.errors import Error
from tensormill.v1.stages_pb2 import Blob

CHUNK_BYTES = 1 << 20


class LostBlob(Error):
    """A blob went while it was in use, as when someone clears the cache."""


def is_digest(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", text))


def chunks_of(file: BinaryIO) -> Iterator[bytes]:
    """Yield the whole file, from its start."""
    file.seek(0)
    while chunk := file.read(CHUNK_BYTES):
        yield chunk


def sha256(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    for chunk in chunks_of(file):
        digest.update(chunk)
    return digest.hexdigest()


class Sink(Protocol):
    """A sink takes a user's files: it is a store, or the uploads of a request."""

    def put(self, source: BinaryIO) -> Blob: ...

    def write(self, fill: Callable[[BinaryIO], object]) -> Blob: ...


class BlobStore:
    """A blob store writes atomically, so any number of processes can share its folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._checked: set[str] = set()

    def path(self, digest: str) -> Path:
        if not is_digest(digest):
            raise ValueError(f"{digest!r} is not a SHA-256")
        return self.folder / digest

    def describe(self, digest: str) -> Blob:
        return Blob(sha256=digest, size=self.path(digest).stat().st_size)

    def holds(self, blob: Blob) -> bool:
        """Return whether the blob is there and intact. Asking counts as using it."""
        if blob.sha256 not in self._checked:
            with suppress(OSError), self.path(blob.sha256).open("rb") as file:
                if sha256(file) == blob.sha256:
                    os.utime(file.fileno())
                    self._checked.add(blob.sha256)
        return blob.sha256 in self._checked

    def write(self, fill: Callable[[BinaryIO], object]) -> Blob:
        """Store what `fill` writes to the file that it is given."""
        partial = self.folder / f".{secrets.token_hex(8)}.partial"
        try:
            with partial.open("x+b") as file:
                fill(file)
                digest = sha256(file)
            partial.replace(self.path(digest))
        finally:
            partial.unlink(missing_ok=True)
        self._checked.add(digest)
        return self.describe(digest)

    def put(self, source: BinaryIO) -> Blob:
        blob = Blob(sha256=sha256(source), size=source.tell())
        return blob if self.holds(blob) else self.receive(chunks_of(source))

    def receive(self, chunks: Iterable[bytes]) -> Blob:
        return self.write(lambda file: file.writelines(chunks))

    def chunks(self, digest: str) -> Iterator[bytes]:
        with self.path(digest).open("rb") as file:
            yield from chunks_of(file)
