"""This module defines a run's statuses, numbered as in `model.h`, and their errors."""

from tensormill.errors import InputError

OK, BAD_ARGUMENT, OUT_OF_MEMORY, BAD_WEIGHTS, WRONG_PROCESSOR = range(5)
BAD_INDEX, ZERO_DIVISOR, NOT_FINITE, HALF_OVERFLOW = range(5, 9)
BAD_SIZE, STOPPED = range(9, 11)
# Those that the data causes, at some layer.
CAUSES = {
    BAD_INDEX: "an index is out of range, or two lengths differ",
    ZERO_DIVISOR: "integer division by zero",
    NOT_FINITE: "a value that is to be quantized is NaN, infinite or nearly so",
    HALF_OVERFLOW: "a value is too large for f16, which ends at 65,504",
}
WIDEN = "check the inputs, or compile with the layers that read that value in f32, with --table"


class PrecisionError(InputError):
    """A value reached a layer whose precision cannot hold it, where float32 could."""


def failure(layer: str, status: int) -> InputError:
    cause = f"layer {layer!r}: {CAUSES[status]}"
    if status in (NOT_FINITE, HALF_OVERFLOW):
        return PrecisionError(cause, WIDEN)
    return InputError(cause, "check the inputs that reach that layer")
