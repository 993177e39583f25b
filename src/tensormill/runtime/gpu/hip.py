"""This module wraps AMD's driver."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int

from tensormill.runtime.gpu import dlpack
from tensormill.runtime.gpu.modules import NAME_BYTES, Launch, Modules
from tensormill.targets.gpus import GPUS


class Hip(Modules):
    libraries = (
        "libamdhip64.so",
        "libamdhip64.so.7",
        "libamdhip64.so.6",
        "/opt/rocm/lib/libamdhip64.so",
    )
    column, dlpack_kind = 1, dlpack.ROCM

    @contextmanager
    def active(self) -> Iterator[None]:
        earlier = self._get("current", c_int)
        self._call("select", self._number)
        try:
            yield
        finally:
            self._calls["select"](earlier)

    def _targets(self) -> list[str]:
        """Return the targets that the device runs.

        The record's layout changes between releases, but it always holds the chip's name.
        """
        self._call("properties", record := ctypes.create_string_buffer(1 << 14), self._number)
        found = re.search(rb"gfx[0-9a-f]+", record.raw[NAME_BYTES:])
        return [x.name for x in GPUS if found and x.chip == found[0].decode()]

    def _launch(self, launch: Launch, follows_a_kernel: bool) -> None:
        sizes = launch.blocks, 1, 1, launch.function.threads, 1, 1, 0
        self._call("launch", launch.handle, *sizes, self.stream, launch.pointers, None)

    def _mark(self, event: int) -> None:
        self._call("record", event, self.stream)
