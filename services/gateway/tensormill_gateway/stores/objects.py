"""This module keeps the bytes of blobs in a folder or in S3. Both raise `OSError` alone."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Protocol

from tensormill.errors import InputError
from tensormill.store.blobs import CHUNK_BYTES, chunks_of

# S3 allows 10,000 parts, which makes 160 GiB.
_PART_BYTES = 16 << 20
_BY_STATUS = {"401": errno.EACCES, "403": errno.EACCES, "507": errno.ENOSPC}


class Writer(Protocol):
    def write(self, data: bytes, /) -> object: ...

    def close(self) -> None:
        """Finish the object, which is durable once this returns."""


class Objects(Protocol):
    def create(self, name: str) -> Writer: ...

    def read(self, name: str) -> Iterator[bytes]:
        """Yield an object in chunks of up to 1 MiB."""

    def read_part(self, name: str, start: int, length: int) -> bytes: ...

    def size(self, name: str) -> int: ...

    def delete(self, *names: str) -> None:
        """Delete those of the objects that exist."""


def open_objects(place: str) -> Objects:
    if place.startswith("s3://"):
        return Bucket(place)
    if re.match(r"\w+:", place.strip()):
        raise InputError(f"--blobs is {place!r}", "give a folder, or s3://bucket/prefix")
    return Folder(Path(place).expanduser().absolute())


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def create(self, name: str) -> Writer:
        return _FileWriter(self.path / name)

    def read(self, name: str) -> Iterator[bytes]:
        with (self.path / name).open("rb") as file:
            yield from chunks_of(file)

    def read_part(self, name: str, start: int, length: int) -> bytes:
        with (self.path / name).open("rb") as file:
            return os.pread(file.fileno(), length, start)

    def size(self, name: str) -> int:
        return (self.path / name).stat().st_size

    def delete(self, *names: str) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)


class _FileWriter:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder, self._file = path.parent, path.open("wb")
        self.write = self._file.write

    def close(self) -> None:
        with self._file:
            self._file.flush()
            os.fsync(self._file.fileno())
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class Bucket:
    """A bucket keeps objects in S3.

    The endpoint, the region and the credentials come from the usual `AWS_` variables.
    """

    def __init__(self, url: str) -> None:
        from obstore.store import S3Store

        self._url = url
        endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT") or ""
        try:
            with _as_os_errors():
                self._store = S3Store.from_url(
                    url,
                    client_options={
                        "allow_http": endpoint.startswith("http://"),
                        # It covers a whole download, which goes at the pace of its reader.
                        "timeout": timedelta(hours=6),
                        "read_timeout": timedelta(seconds=60),
                    },
                    retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=15)},
                )
        except (OSError, ValueError) as error:
            raise InputError(f"--blobs is {url!r}: {error}", "write s3://bucket/prefix") from None

    def __str__(self) -> str:
        return self._url

    def create(self, name: str) -> Writer:
        return _BucketWriter(self, name)

    def read(self, name: str) -> Iterator[bytes]:
        with self._reading(name):
            for chunk in self._store.get(name).stream(min_chunk_size=CHUNK_BYTES):
                view = memoryview(chunk)
                for start in range(0, len(view), CHUNK_BYTES):
                    yield bytes(view[start : start + CHUNK_BYTES])

    def read_part(self, name: str, start: int, length: int) -> bytes:
        with self._reading(name):
            return bytes(self._store.get_range(name, start=start, length=length))

    def size(self, name: str) -> int:
        with self._reading(name):
            return self._store.head(name)["size"]

    def delete(self, *names: str) -> None:
        with suppress(FileNotFoundError), _as_os_errors():
            self._store.delete(names)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        """Take a 403 for a missing object if the role may not list, since S3 then gives no 404.

        A role that may not read at all finds no marker either, so no blob is given up for it.
        """
        try:
            with _as_os_errors():
                yield
        except PermissionError as refused:
            try:
                with _as_os_errors():
                    self._store.list_with_delimiter(name)
            except OSError as error:
                if "AccessDenied" in str(error):  # and not a wrong or expired key
                    raise FileNotFoundError(errno.ENOENT, "it is missing or hidden", name) from None
            raise refused


class _BucketWriter:
    def __init__(self, bucket: Bucket, name: str) -> None:
        from obstore import open_writer

        self._file = open_writer(bucket._store, name, buffer_size=_PART_BYTES, max_concurrency=2)

    def write(self, data: bytes) -> None:
        with _as_os_errors():
            self._file.write(data)

    def close(self) -> None:
        with _as_os_errors():
            self._file.close()


@contextmanager
def _as_os_errors() -> Iterator[None]:
    from obstore.exceptions import BaseError

    try:
        yield
    except FileNotFoundError:
        raise
    except (BaseError, OSError) as error:
        cause = " ".join(str(error).partition("\n\n")[0].split())
        status = re.search(r"status code: (\d+)", cause)
        raise OSError(_BY_STATUS.get(status[1] if status else "", errno.EIO), cause) from None
