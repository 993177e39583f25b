"""This module handles the signals that stop a long-running command."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class _Stop(BaseException):
    pass


def stop_signals() -> list[signal.Signals]:
    """Return the stop signals that the starter has not chosen to ignore, as nohup does."""
    every = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    return [number for number in every if signal.getsignal(number) != signal.SIG_IGN]


@contextmanager
def until_stopped(supervised: bool = False) -> Iterator[None]:
    """Let a signal end the block, with its clean-up and no error.

    A supervisor holds the other end of the standard input, so the block ends with it too.
    """

    def stop(*_: object) -> None:
        for number in stop_signals():
            signal.signal(number, lambda *_: None)
        raise _Stop

    def watch_supervisor() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            pass
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    with suppress(_Stop):
        for number in stop_signals():
            signal.signal(number, stop)
        if supervised:
            threading.Thread(target=watch_supervisor, daemon=True).start()
        yield
