"""This module defines a stage's errors, and their form between processes."""

from tensormill.errors import Error, InputError, UnsupportedError
from tensormill.store.blobs import LostBlob
from tensormill.v1.stages_pb2 import Failure, Outcome


class Crash(Error):
    """The child process died during the call."""


class TimeLimit(Error):
    """The child process was stopped, since the call took too long."""


class Interrupted(Error):
    """A part of the service was lost during the call, through no fault of the call's."""


# A class comes before its base.
_ERRORS: dict[Failure.Kind, type[Error]] = {
    Failure.UNSUPPORTED: UnsupportedError,
    Failure.INPUT: InputError,
    Failure.LOST_BLOB: LostBlob,
    Failure.CRASH: Crash,
    Failure.TIME_LIMIT: TimeLimit,
    Failure.INTERRUPTED: Interrupted,
    Failure.INTERNAL: Error,
}


def is_of_the_call(error: Error) -> bool:
    """Return whether a stage or its process failed, and not a store or the caller."""
    return type(error) in _ERRORS.values() and not isinstance(error, LostBlob)


def failed(error: Error) -> Outcome:
    kind = next(kind for kind, base in _ERRORS.items() if isinstance(error, base))
    message = str(error).encode(errors="backslashreplace").decode()
    return Outcome(failure=Failure(kind=kind, message=message))


def reply_of(outcome: Outcome) -> bytes:
    """Return an outcome's reply, or raise its failure."""
    if outcome.HasField("failure"):
        raise _ERRORS.get(outcome.failure.kind, Error)(outcome.failure.message)
    return outcome.reply
