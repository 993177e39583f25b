"""This module lays out `weights.bin`, which has each weight once for all a binary's programs."""

import hashlib
from collections.abc import Iterator, Sequence

from tensormill.store.arrays import raw_bytes
from tensormill.targets.threads import side_by_side
from tensormill.tensors import Array
from tensormill_codegen.memory import ALIGNMENT, aligned
from tensormill_codegen.program import Program
from tensormill_codegen.views import Buffer


class WeightsFile:
    """The file starts with a fingerprint, by which the binary knows it from any other's."""

    def __init__(self, programs: Sequence[Program]) -> None:
        self.offsets: dict[Buffer, int] = {}
        self.size = ALIGNMENT
        self._arrays: list[Array] = []
        by_content: dict[bytes, int] = {}
        weights = [x for program in programs for x in program.weights.items()]
        digests = side_by_side(lambda x: hashlib.sha256(raw_bytes(x[1])).digest(), weights)
        for (buffer, array), digest in zip(weights, digests, strict=True):
            if digest not in by_content:
                by_content[digest] = self.size
                self.size += aligned(array.nbytes)
                self._arrays.append(array)
            self.offsets[buffer] = by_content[digest]
        self.fingerprint = hashlib.sha256(b"".join(by_content)).digest()

    def chunks(self) -> Iterator[bytes | memoryview]:
        yield self.fingerprint.ljust(ALIGNMENT, b"\0")
        for array in self._arrays:
            yield raw_bytes(array)
            yield bytes(aligned(array.nbytes) - array.nbytes)
