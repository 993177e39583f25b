"""This module sends and receives length-prefixed messages on a pipe."""

from typing import IO

_LENGTH_BYTES = 8


def send(pipe: IO[bytes], payload: bytes) -> None:
    pipe.write(len(payload).to_bytes(_LENGTH_BYTES, "little") + payload)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes | None:
    """Return the next message, or None once the other end has gone."""
    prefix = pipe.read(_LENGTH_BYTES)
    length = int.from_bytes(prefix, "little")
    payload = pipe.read(length)
    return payload if len(prefix) == _LENGTH_BYTES and len(payload) == length else None
