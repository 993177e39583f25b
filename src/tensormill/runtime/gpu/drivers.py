"""This module defines what a GPU's driver must do."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from tensormill.targets import Device
from tensormill.tensors import Array
from tensormill.v1.bundle_pb2 import Launches


class Unavailable(Exception):
    """The driver or the device is missing, or cannot do what the bundle needs."""


class Span(NamedTuple):
    memory: Any
    offset: int
    size: int


class Grid(NamedTuple):
    blocks: int
    # How many iterations of loops one thread makes.
    iterations: int


class Recording(NamedTuple):
    start: Callable[[], None]
    release: Callable[[], None] = lambda: None


class Driver(Protocol):
    """A driver is one model's use of a device. Every other method is called within `active`."""

    device: Device

    def active(self) -> AbstractContextManager[None]: ...

    def allocate(self, size: int) -> Any: ...

    def free(self, memory: Any) -> None: ...

    def write(self, span: Span, data: Array) -> None:
        """Copy `data`, which is bytes, to a span.

        It may overwrite the rest of the last 32-bit word.
        """

    def read(self, span: Span) -> Array:
        """Return a span's bytes, once all that was started has ended."""

    def load(self, function: Launches.Function, code: bytes, arguments: int) -> Any: ...

    def bind(self, function: Any, arguments: Sequence[Span], grid: Grid) -> Any:
        """Return a launch, which can be started any number of times."""

    def start(self, launches: Sequence[Any]) -> None: ...

    def record(self, launches: Sequence[Any]) -> Recording:
        """Prepare to start them as cheaply as the driver can."""

    def wait(self) -> None:
        """Return once all that was started has ended."""

    def time(self, launches: Sequence[Any]) -> list[float]:
        """Run the launches, and return each one's seconds on the device."""

    def close(self) -> None: ...
