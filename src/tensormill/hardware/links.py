"""This module reads and writes a chip's bus, over a serial port or a pipe to its simulation."""

import fcntl
import os
import struct
import subprocess
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import numpy as np

from tensormill.errors import Error
from tensormill.hardware import protocol
from tensormill.hardware.protocol import Register
from tensormill.tensors import ceil_div
from tensormill.v1.npu_pb2 import Chip

_WORD = 4
_MOST_BYTES = _WORD << protocol.COUNT_BITS
_HEADER = struct.Struct("<BII")


class LinkError(Error):
    """The other end did not answer, or its answer was damaged."""


class Link(ABC):
    """A link speaks the host's protocol. Addresses count bytes, and must be those of words."""

    @abstractmethod
    def _exchange(self, sent: bytes, count: int) -> bytes:
        """Send bytes, and return those that come back, which may be fewer than `count`."""

    @abstractmethod
    def failure(self, cause: str) -> LinkError: ...

    def write(self, address: int, content: bytes | memoryview) -> None:
        for start in range(0, len(content), _MOST_BYTES):
            part = bytes(content[start : start + _MOST_BYTES])
            self._command(protocol.WRITE, address + start, len(part), part + bytes(-len(part) % 4))

    def read(self, address: int, count: int) -> bytes:
        starts = range(0, count, _MOST_BYTES)
        sizes = (min(count - start, _MOST_BYTES) for start in starts)
        parts = (self._command(protocol.READ, address + x, n) for x, n in zip(starts, sizes))
        return b"".join(parts)[:count]

    def set(self, first: Register, *values: int) -> None:
        self.write(_address_of(first), struct.pack(f"<{len(values)}I", *values))

    def get(self, first: Register, count: int = 1) -> Sequence[int]:
        return struct.unpack(f"<{count}I", self.read(_address_of(first), _WORD * count))

    def _command(self, code: int, address: int, count: int, content: bytes = b"") -> bytes:
        words = ceil_div(count, _WORD)
        sent = _HEADER.pack(code, address // _WORD, words - 1) + content
        answer = self._exchange(sent, expected := _WORD * (1 + words * (code == protocol.READ)))
        if len(answer) < expected or answer[-_WORD:] != _checksum(sent + answer[:-_WORD]):
            raise self.failure("gave a damaged answer" if answer else "does not answer")
        return answer[:-_WORD]


def _address_of(register: Register) -> int:
    return _WORD * (1 << protocol.REGISTERS_BIT | register)


def _checksum(content: bytes) -> bytes:
    sums = np.frombuffer(content, np.uint8).cumsum(dtype=np.uint16)
    return struct.pack("<HH", sums[-1], sums.sum(dtype=np.uint16))


class PipeLink(Link):
    """This link starts a simulation of the RTL, which ends when the link is dropped."""

    def __init__(self, command: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        self.pid = os.getpid()
        weakref.finalize(self, _end, self._process, self.pid)

    def _exchange(self, sent: bytes, count: int) -> bytes:
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(sent)
            self._process.stdin.flush()
        except BrokenPipeError:
            return b""
        return self._process.stdout.read(count)

    def failure(self, cause: str) -> LinkError:
        self._process.kill()
        said = self._process.communicate()[1].decode(errors="replace").strip()
        return LinkError(f"the RTL's simulation {cause}: {said}", "please report it with the model")


def _end(process: subprocess.Popen[bytes], parent: int) -> None:
    if os.getpid() == parent and process.returncode is None:
        process.kill()  # since a forked process may keep its input open
        process.communicate()


class SerialLink(Link):
    """This link has a board's serial port to itself until it is closed. Others wait for that."""

    def __init__(self, path: str, chip: Chip, patience: float = 2) -> None:
        try:
            import serial
        except ImportError:
            raise LinkError("pyserial is not installed", "install the extra `hardware`") from None
        self._path = path
        rate = round(chip.clock_mhz * 1e6 / protocol.CYCLES_PER_BIT)
        with ExitStack() as opened:
            try:
                # Opening it as a port drops what has come in, so the lock is taken first.
                lock = os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
                opened.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX)
                opened.callback(fcntl.flock, lock, fcntl.LOCK_UN)
                self._port = opened.enter_context(serial.Serial(path, rate, timeout=patience))
            except OSError as error:
                raise LinkError(
                    f"cannot open the board's port, which TENSORMILL_BOARD names: {error}",
                    "check that you may use that port, or unset the variable to simulate the chip",
                ) from None
            with suppress(ValueError):  # without it, a USB adapter holds each answer for 16 ms
                self._port.set_low_latency_mode(True)
            try:
                (self.identity,) = self.get(Register.IDENTITY)
            except LinkError:
                self._resynchronize()
                (self.identity,) = self.get(Register.IDENTITY)
            self.close = opened.pop_all().close

    def _resynchronize(self) -> None:
        """End any command that was cut short. Zeros fill it up, and are ignored after it."""
        self._port.write(bytes(_HEADER.size + _MOST_BYTES))
        self._port.flush()
        for _ in range(_HEADER.size):  # the longest answer, and no port that talks for ever
            if not self._port.read(_MOST_BYTES):
                break

    def _exchange(self, sent: bytes, count: int) -> bytes:
        try:
            self._port.write(sent)
            return bytes(self._port.read(count))
        except OSError as error:
            raise self.failure(f"is gone ({error})") from None

    def failure(self, cause: str) -> LinkError:
        return LinkError(
            f"the board on {self._path} {cause}",
            "check its cable, and load the bitstream from `tensormill hardware` again",
        )
