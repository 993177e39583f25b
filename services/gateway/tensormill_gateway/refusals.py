"""This module defines the reasons to refuse a request, and each API's status for them."""

from tensormill.errors import Error, InputError


class Refusal(Error):
    status = 400
    # The name of a gRPC status code.
    code = "INVALID_ARGUMENT"


def statuses(error: Error) -> tuple[int, str]:
    if isinstance(error, Refusal):
        return error.status, error.code
    return (Refusal.status, Refusal.code) if isinstance(error, InputError) else (500, "INTERNAL")


class Unauthenticated(Refusal):
    status, code, _kind = 401, "UNAUTHENTICATED", "unauthenticated"


class Forbidden(Refusal):
    status, code, _kind = 403, "PERMISSION_DENIED", "forbidden"


class NotFound(Refusal):
    status, code, _kind = 404, "NOT_FOUND", "not-found"


class Stalled(Refusal):
    status, code, _kind = 408, "DEADLINE_EXCEEDED", "stalled"


class WrongState(Refusal):
    status, code, _kind = 409, "FAILED_PRECONDITION", "wrong-state"


class MissingBlob(Refusal):
    status, code, _kind = 409, "FAILED_PRECONDITION", "missing-blob"


class KeyReused(Refusal):
    status, code, _kind = 409, "ALREADY_EXISTS", "key-reused"


class Lost(Refusal):
    status, code, _kind = 410, "DATA_LOSS", "lost"


class TooLarge(Refusal):
    status, code, _kind = 413, "RESOURCE_EXHAUSTED", "too-large"


class WrongMediaType(Refusal):
    status, _kind = 415, "input"


class QueueFull(Refusal):
    status, code, _kind = 429, "RESOURCE_EXHAUSTED", "queue-full"


class Unavailable(Refusal):
    status, code, _kind = 503, "UNAVAILABLE", "unavailable"


class DatabaseDown(Unavailable):
    pass


class DiskFull(Refusal):
    status, code, _kind = 507, "RESOURCE_EXHAUSTED", "disk-full"

    def __init__(self, whose: str) -> None:
        super().__init__(
            f"the disk of the service's {whose} is full",
            "free some space there or delete old jobs, and then submit the job again",
        )


def our_fault() -> Error:
    """Return the error for an unexpected exception, whose trace is only for the log."""
    return Error(
        "the service failed, which is a fault in tensormill",
        "please report it with the trace from the gateway's log",
    )
