"""This module defines the errors that tensormill raises.

Each gives a cause, then a next step on its own line.
"""

from collections.abc import Iterable
from typing import Any

AVOID_NODES = "export the model without them, or cut them off with --input-name and --output-name"


def printable(text: object) -> str:
    """Escape unprintable characters.

    A name from a model must not be able to steer a terminal, or forge a line of a log.
    """
    if (text := str(text)).isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class Error(Exception):
    """This is the base of every tensormill error.

    Raised as it is, the failure is not the input's fault.
    """

    exit_code = 1
    # What the service calls it.
    _kind = "internal"

    def __init__(self, cause: str, next_step: str = "") -> None:
        super().__init__(f"{cause}\n  {next_step}" if next_step else cause)


class InputError(Error):
    """The model, data or options are not valid."""

    exit_code = 2
    _kind = "input"


class UnsupportedError(InputError):
    """The input is valid, but uses something that tensormill cannot compile."""

    _kind = "unsupported"


class ReportedError(Error):
    """A build was measured, and is not good enough to use."""

    def __init__(
        self, cause: str, next_step: str = "", report: dict[str, Any] | None = None
    ) -> None:
        super().__init__(cause, next_step)
        self.report = report or {}


class MismatchError(ReportedError):
    """A comparison failed, so the binary cannot be trusted. `report` has the figures."""

    _kind = "mismatch"


class AccuracyError(ReportedError):
    """A gate was missed. `report` has the figures, and each layer's share of the blame."""

    exit_code = 3
    _kind = "accuracy"


def of_kind(kind: str, message: str, otherwise: type[Error] = Error) -> Error:
    """Return the error that a service reported."""
    classes = InputError, UnsupportedError, MismatchError, AccuracyError
    known = {error._kind: error for error in classes}
    error = known.get(kind, otherwise)(message)
    error._kind = kind
    return error


def one_value_each(where: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the pairs as a dict, or raise `InputError` if a name has two values."""
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found and found[name] != value:
            raise InputError(
                f"{where} gives {name[:80]!r} twice, as {found[name]!r:.80} and {value!r:.80}",
                "leave one of them out",
            )
        found[name] = value
    return found
