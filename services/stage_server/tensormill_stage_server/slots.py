"""This module shares a stage server's slots among the teams that wait for one."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tensormill.pipeline.cancellation import Cancellation

_CANCEL_SECONDS = 0.5


class Slots:
    """A free slot goes to the oldest call of the team that has gone longest without one."""

    def __init__(self, count: int) -> None:
        self._free, self._changed = count, threading.Condition()
        self._waiting: dict[object, str] = {}
        self._served: dict[str, float] = {}

    @contextmanager
    def taken(self, team: str, cancellation: Cancellation) -> Iterator[None]:
        with self._changed:
            self._waiting[ticket := object()] = team
            try:
                while not self._changed.wait_for(lambda: self._is_due(ticket), _CANCEL_SECONDS):
                    cancellation.check()
                self._free, self._served[team] = self._free - 1, time.monotonic()
            finally:
                del self._waiting[ticket]
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._free += 1
                self._changed.notify_all()

    def _is_due(self, ticket: object) -> bool:
        first = min(self._waiting, key=lambda x: self._served.get(self._waiting[x], 0))
        return self._free > 0 and first is ticket
