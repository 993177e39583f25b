"""This module finds where a block's threads must wait for each other."""

from collections.abc import Iterable, Mapping

from tensormill.ir import sizes
from tensormill.tile.program import Buffer, Loop, Program, Statement, reads
from tensormill_codegen.targets.gpu.pipelining import Pipeline, Refill
from tensormill_codegen.targets.gpu.shared_memory import SharedLayout


def barriers(program: Program, shared: Mapping[Buffer, SharedLayout]) -> set[Statement]:
    """Return the statements that need one before them, since the last one leaves them a hazard.

    Each iteration of a `Pipeline` starts with a barrier anyway.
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
        for statement in statements:
            if isinstance(statement, Pipeline):
                if any(overlapping[x.target.buffer] & (read | written) for x in statement.copies):
                    found.add(statement)
                read.clear()
                written.clear()
                walk(statement.rest)
            elif isinstance(statement, Loop):
                before, count = (set(read), set(written)), statement.counter.count
                for _ in range(1 + (count != 1)):  # the second meets what the first left
                    walk(statement.body)
                if not sizes.bounds(count)[0]:  # with no iteration, none of its barriers runs
                    read.update(before[0])
                    written.update(before[1])
            else:
                sources = {load.buffer for load in reads(statement) if load.buffer in overlapping}
                targets = overlapping.get(statement.target.buffer, set())
                own = {statement.target.buffer} if isinstance(statement, Refill) else set()
                if statement in found or (sources | targets) & written or (targets - own) & read:
                    found.add(statement)
                    read.clear()
                    written.clear()
                read.update(sources)
                written.update([statement.target.buffer] * bool(targets))

    walk(program.body)
    return found
