"""This module shares work that releases the GIL, such as NumPy's, among the processors."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from typing import TypeVar

from tensormill.targets import host

T = TypeVar("T")
R = TypeVar("R")
# Each may hold a sample's activations.
_MOST_THREADS = 4
_NAME = "side-by-side"


@cache
def _pool() -> tuple[ThreadPoolExecutor, int]:
    threads = min(host.processors(), _MOST_THREADS)
    return ThreadPoolExecutor(threads, _NAME), threads


os.register_at_fork(after_in_child=_pool.cache_clear)


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map on threads and yield in order, so that the number of processors changes nothing."""
    if threading.current_thread().name.startswith(_NAME):  # the others are busy too
        yield from map(work, items)
        return
    (pool, threads), pending = _pool(), deque[Future[R]]()
    try:
        for item in items:
            try:
                pending.append(pool.submit(copy_context().run, work, item))  # with `np.errstate`
            except RuntimeError as error:  # there is no room for a thread's stack
                raise MemoryError from error
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait(pending)
