"""This module lists the devices of this machine."""

import os
import tempfile
from pathlib import Path

from tensormill import targets
from tensormill.common import limits
from tensormill.errors import Error, UnsupportedError
from tensormill.pipeline import stages
from tensormill.pipeline.confinement import has_signal_scope
from tensormill.v1.workers_pb2 import Device


def discover(is_confined: bool = False) -> list[Device]:
    families = dict(targets.families())
    if is_confined and not has_signal_scope():
        del families["sophgo"]  # its simulator would hang, since it cancels threads by signals
    found = [device for family in families.values() for device in family.devices()]
    if not found:
        raise UnsupportedError(
            "no target's binaries run on this machine",
            "start the worker on Linux, on a processor that `tensormill targets` lists",
        )
    return [
        Device(
            name=limits.fitted_name(x.name), targets=x.targets, version=stages.EVALUATE.version(x)
        )
        for x in found
    ]


def lock_file() -> str:
    """Return the file to lock while running a bundle, so that workers on one machine take turns."""
    path = Path(tempfile.gettempdir(), "tensormill.cpu.lock")
    try:
        if not path.exists():  # Linux refuses O_CREAT on another user's file in /tmp
            descriptor = os.open(path, os.O_CREAT | os.O_NOFOLLOW)
            os.fchmod(descriptor, 0o644)
            os.close(descriptor)
    except OSError as error:
        raise Error(f"cannot make {path}: {error.strerror}", "free space, or set TMPDIR") from None
    return str(path)
