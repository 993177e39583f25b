"""The local cache keeps stage replies by key, beside the blobs that they name."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from tensormill.common.files import private_folder, replacing
from tensormill.errors import InputError
from tensormill.store.blobs import BlobStore

DEFAULT_LIMIT_GB = 20.0
CHECK_FOLDERS = (
    "check the permissions and free space of the cache and of the folder for temporary files,"
    " or move them with TENSORMILL_CACHE_DIR and TMPDIR"
)
# A running build may still need what was used this recently.
_GRACE_SECONDS = 3600
_OUR_FILE = re.compile(r"[0-9a-f]{64}|\.[0-9a-f]{16}\.partial")


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tensormill")
    return Path(os.environ.get("TENSORMILL_CACHE_DIR") or default).expanduser().absolute()


def _limit_bytes() -> float:
    text = os.environ.get("TENSORMILL_CACHE_GB") or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"TENSORMILL_CACHE_GB is {text!r}", "set it to a number of gigabytes")


class EntryFolder:
    """This class keeps cache entries as files. Reading one counts as using it."""

    def __init__(self, folder: Path) -> None:
        self.folder = private_folder(folder)

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            os.utime(self.folder / key)
            return (self.folder / key).read_bytes()
        return None

    def put(self, key: str, value: bytes) -> None:
        with suppress(OSError), replacing(self.folder / key) as file:
            file.write(value)


class LocalCache:
    def __init__(self, folder: Path) -> None:
        self._limit = _limit_bytes()
        private_folder(private_folder(folder, may_be_shared=True) / "v1")
        self.entries = EntryFolder(folder / "v1" / "stages")
        self.blobs = BlobStore(folder / "v1" / "blobs")

    def trim(self) -> None:
        """Delete the least recently used files until the rest fit the limit."""
        files = []
        for folder in (self.entries.folder, self.blobs.folder):
            with suppress(OSError):
                for entry in os.scandir(folder):
                    if _OUR_FILE.fullmatch(entry.name):
                        files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        excess = sum(size for _, size, _ in files) - self._limit
        for used, size, path in sorted(files):
            if excess <= 0 or used > time.time() - _GRACE_SECONDS:
                break
            with suppress(OSError):
                Path(path).unlink()
            excess -= size
