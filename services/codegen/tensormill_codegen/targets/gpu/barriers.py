"""Finds where a block's threads must wait for each other."""

from collections.abc import Container, Iterable

from tensormill.tile.program import Buffer, Loop, Statement, reads
from tensormill_codegen.targets.gpu.pipelining import Refill


def barriers(body: Iterable[Statement], shared: Container[Buffer]) -> set[Statement]:
    """The statements that need one before them, since the last one leaves them a hazard."""
    found: set[Statement] = set()
    read: set[Buffer] = set()
    written: set[Buffer] = set()

    def walk(statements: Iterable[Statement]) -> None:
        for each in statements:
            if isinstance(each, Loop):
                for _ in range(min(each.counter.count, 2)):  # the second meets what the first left
                    walk(each.body)
                continue
            sources = {load.buffer for load in reads(each) if load.buffer in shared}
            target = each.target.buffer
            overtakes = target in read and not isinstance(each, Refill)
            if each in found or sources & written or target in written or overtakes:
                found.add(each)
                read.clear()
                written.clear()
            read.update(sources)
            written.update([target] * (target in shared))

    walk(body)
    return found
