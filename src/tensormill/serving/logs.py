"""This module writes log lines that carry the id of the job they are about."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tensormill.errors import printable

_JOB = ContextVar("job", default="")


class _Formatter(logging.Formatter):
    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def formatMessage(self, record: logging.LogRecord) -> str:
        """Format a record as one line, so that a user's text cannot forge another."""
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        job = f" job={_JOB.get()}" if _JOB.get() else ""
        return printable(f"{when} {record.levelname} {self._process}{job} {record.message}")


def configure(process: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(process))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("tensormill").setLevel(logging.INFO)


@contextmanager
def about(job: str) -> Iterator[None]:
    token = _JOB.set(job)
    try:
        yield
    finally:
        _JOB.reset(token)


log = logging.getLogger("tensormill")
