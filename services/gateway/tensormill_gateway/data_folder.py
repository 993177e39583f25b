"""This module makes and locks a gateway's data folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensormill.common.files import make_private, private_folder
from tensormill.errors import Error, InputError

_OWN = ("tensormill.sqlite*", "blobs", "cache")


def data_folder(given: Path | None, make: bool = True) -> Path:
    """Return the data folder. It is for this user alone, even if it was there before."""
    default = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "tensormill")
    folder = (given or default).expanduser().absolute()
    try:
        if make or folder.exists():
            private_folder(folder, may_be_shared=True)
            for name in _OWN:
                for path in folder.glob(name):
                    with suppress(FileNotFoundError):  # SQLite's log comes and goes
                        make_private(path)
    except OSError as error:
        raise InputError(
            f"cannot make the data folder {str(folder)!r}, for this user alone: {error.strerror}",
            "choose another with --data-dir",
        ) from None
    return folder


@contextmanager
def sole_user_of(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(
                f"another `tensormill serve` is using {str(folder)!r}",
                "stop it, or give this one its own --data-dir. To share jobs, gateways need the"
                " same --database and --blobs",
            ) from None
        yield
    finally:
        os.close(descriptor)
