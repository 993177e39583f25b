"""This module stops work that is under way in another thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Cancelled(Exception):
    """This is raised in the thread whose work is no longer wanted."""


class Cancellation:
    def __init__(self) -> None:
        self._asked = threading.Event()
        self._lock = threading.Lock()
        self._stoppers: list[Callable[[], object]] = []

    def cancel(self) -> None:
        with self._lock:
            self._asked.set()
            for stop in self._stoppers:
                stop()

    def check(self) -> None:
        self.sleep(0)

    def sleep(self, seconds: float) -> None:
        if self._asked.wait(seconds):
            raise Cancelled

    @contextmanager
    def stopping(self, stop: Callable[[], object]) -> Iterator[None]:
        """Call `stop` on a cancel during the block, which then ends by raising `Cancelled`."""
        with self._lock:
            if self._asked.is_set():
                stop()
            self._stoppers.append(stop)
        try:
            yield
        finally:
            with self._lock:
                self._stoppers.remove(stop)
            self.check()
