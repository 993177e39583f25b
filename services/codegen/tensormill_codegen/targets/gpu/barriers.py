"""Finds where a block's threads must wait for each other."""

from collections.abc import Iterable, Mapping

from tensormill.tile.program import Buffer, Loop, Program, Statement, reads
from tensormill_codegen.targets.gpu.pipelining import Pipeline, Refill
from tensormill_codegen.targets.gpu.shared_memory import SharedLayout


def barriers(program: Program, shared: Mapping[Buffer, SharedLayout]) -> set[Statement]:
    """Return the statements that need one before them, since the last one leaves them a hazard.

    Each round of a `Pipeline` starts with a barrier anyway.
    """
    overlapping = {
        x: {y for y, other in shared.items() if own.start < other.end and other.start < own.end}
        for x, own in shared.items()
    }
    # A user's kernel may write an output's element twice, from different threads.
    overlapping |= {x: {x} for x in program.outputs}
    found: set[Statement] = set()
    read: set[Buffer] = set()
    written: set[Buffer] = set()

    def walk(statements: Iterable[Statement]) -> None:
        for each in statements:
            if isinstance(each, Pipeline):
                if any(overlapping[x.target.buffer] & (read | written) for x in each.copies):
                    found.add(each)
                read.clear()
                written.clear()
                walk(each.rest)
            elif isinstance(each, Loop):
                for _ in range(min(each.counter.count, 2)):  # the second meets what the first left
                    walk(each.body)
            else:
                sources = {load.buffer for load in reads(each) if load.buffer in overlapping}
                targets = overlapping.get(each.target.buffer, set())
                own = {each.target.buffer} if isinstance(each, Refill) else set()
                if each in found or (sources | targets) & written or (targets - own) & read:
                    found.add(each)
                    read.clear()
                    written.clear()
                read.update(sources)
                written.update([each.target.buffer] * bool(targets))

    walk(program.body)
    return found
