"""This module waits for the database to change.

A change that this process makes wakes the waiter at once. Another gateway's is found by
looking again.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")
LOOK_AGAIN_SECONDS = 0.5


class Signals:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[str, set[Callable[[], object]]] = {}
        self.closed = False

    def send(self, topic: str) -> None:
        with self._lock:
            for listener in self._listeners.get(topic, ()):
                listener()

    def close(self) -> None:
        """End every wait in `until`, now and from now on."""
        self.closed = True
        for topic in list(self._listeners):
            self.send(topic)

    @contextmanager
    def listening(self, topic: str, listener: Callable[[], object]) -> Iterator[None]:
        with self._lock:
            self._listeners.setdefault(topic, set()).add(listener)
        try:
            yield
        finally:
            with self._lock:
                self._listeners[topic].remove(listener)
                if not self._listeners[topic]:
                    del self._listeners[topic]

    async def until(
        self, topic: str, look: Callable[[], T], enough: Callable[[T], object], seconds: float
    ) -> T:
        """Call `look` in a thread until its result is enough or time is up, and return that."""
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        deadline = loop.time() + seconds
        with self.listening(topic, lambda: loop.call_soon_threadsafe(changed.set)):
            while True:
                changed.clear()
                found = await asyncio.to_thread(look)
                if enough(found) or loop.time() >= deadline or self.closed:
                    return found
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(deadline - loop.time(), LOOK_AGAIN_SECONDS)):
                        await changed.wait()
