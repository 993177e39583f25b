"""This module watches the free space of a store, and sets some aside for when it runs out."""

import math
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

_FULL_BYTES, _LOW_BYTES = 1 << 20, 256 << 20
# For how long after a write has failed a store that cannot be measured counts as full, or as low.
_FULL_SECONDS, _LOW_SECONDS = 30, 3600
_BALLAST_BYTES, _SLICE_BYTES = 16 << 20, 256 << 10


class Space:
    """This is the space of a folder or, with None, of a store that only says when it has none."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._ran_out = folder, -math.inf

    def note_that_it_ran_out(self) -> None:
        self._ran_out = time.monotonic()

    def is_full(self) -> bool:
        if self._folder:
            return self.free() < _FULL_BYTES
        return time.monotonic() < self._ran_out + _FULL_SECONDS

    def is_low(self) -> bool:
        return self.free() < _LOW_BYTES or time.monotonic() < self._ran_out + _LOW_SECONDS

    def free(self) -> float:
        with suppress(OSError):  # whatever uses the folder will say what is wrong with it
            if self._folder:
                return shutil.disk_usage(self._folder).free
        return math.inf


class Ballast:
    """A ballast is a file that only takes up space, until that is needed."""

    def __init__(self, path: Path) -> None:
        self._path, self._space = path, Space(path.parent)

    def keep(self, even_if_tight: bool = False) -> None:
        """Take the space if there is plenty, or with `even_if_tight`, as much of it as there is."""
        with suppress(OSError):
            if even_if_tight or self._space.free() > 3 * _BALLAST_BYTES:
                with self._path.open("ab") as file:
                    size = min(_BALLAST_BYTES, file.tell() + self._space.free())
                    os.posix_fallocate(file.fileno(), 0, int(size))

    def shrink(self) -> bool:
        """Give up a slice, and return whether there was any."""
        with suppress(FileNotFoundError):
            os.truncate(self._path, max((size := self._path.stat().st_size) - _SLICE_BYTES, 0))
            return size > 0
        return False

    def drop(self) -> bool:
        """Give it all up, and return whether there was any."""
        with suppress(FileNotFoundError):
            self._path.unlink()
            return True
        return False
