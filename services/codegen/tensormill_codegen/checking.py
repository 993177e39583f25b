"""This module places the checks of open sizes, each as soon as its symbols are known.

So a run fails before any work that is in vain, and no part is computed into a place that its whole
turns out not to have.
"""

from collections.abc import Iterable, Iterator, Sequence

from tensormill.common import limits
from tensormill.ir import sizes
from tensormill.ir.sizes import Symbol
from tensormill.ir.value import Value
from tensormill.tensors import format_shape
from tensormill_codegen.program import Check


def _checks_of(op: Value) -> Iterator[Check]:
    for condition, message in op.checks:
        yield Check(condition.slack, f"layer {op.layer!r}: {message}")
    if op.type.is_open:
        too_large = f"is over the limit of {limits.MAX_TENSOR_BYTES >> 30} GiB"
        message = f"layer {op.layer!r}: a tensor of {format_shape(op.shape)} {too_large}"
        yield Check(limits.MAX_TENSOR_BYTES - op.nbytes, message)


class PendingChecks:
    """These are the checks of one region that have not been made yet."""

    def __init__(self, ops: Sequence[Value], defined: set[Symbol], more: Iterable[Check]) -> None:
        self._undefined = defined
        self._checks = {check.slack: check for check in more}
        for op in ops:
            for check in _checks_of(op):
                self._checks.setdefault(check.slack, check)

    def ready(self, symbol: Symbol | None = None) -> list[Check]:
        """Return those that can be made now that this symbol is known too."""
        self._undefined -= {symbol}
        due = [x for x in self._checks if self._undefined.isdisjoint(sizes.symbols_in([x]))]
        return [self._checks.pop(slack) for slack in due]
