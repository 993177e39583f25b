"""This module holds the state of a kernel while its Python runs."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from tensormill.errors import printable
from tensormill.tile import checking
from tensormill.tile.program import Buffer, Counter, Gemm, KernelError, Statement, Store

_CURRENT: ContextVar["Trace"] = ContextVar("trace")
_PACKAGE = str(Path(__file__).parent)


def user_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame


def place(file: str, line: int) -> str:
    """Name a line of source with no folder, so that a build does not depend on that."""
    return printable(f"{file.rpartition('/')[2]}:{line}")


def here() -> str:
    frame = user_frame()
    return place(frame.f_code.co_filename, frame.f_lineno)


def refuse(cause: str, next_step: str) -> KernelError:
    return KernelError(f"{here()}: {cause}", next_step)


@dataclass(eq=False)
class Scope:
    """A scope is the kernel's body, or a loop's."""

    counter: Counter | None
    where: str
    body: list[Statement] = field(default_factory=list)


@dataclass(frozen=True)
class Snapshot:
    """A computed tile is an expression, which is evaluated where it is used.

    That is what the Python seems to say only while these buffers are as at those times.
    """

    buffers: dict[Buffer, int]
    scope: Scope


@dataclass
class Trace:
    is_checked: bool
    scopes: list[Scope] = field(default_factory=lambda: [Scope(None, "")])
    grid: tuple[Counter, ...] | None = None
    threads: int = 128
    buffers: list[Buffer] = field(default_factory=list)
    clock: int = 0
    written: dict[Buffer, int] = field(default_factory=dict)

    def use(self, snapshot: Snapshot) -> None:
        if snapshot.scope not in self.scopes:
            raise refuse(
                "a tile is used after the round of a loop, or the kernel, that made it",
                "keep it in a fragment that is made before the loop, and write with [...] = or +=",
            )
        for buffer, time in snapshot.buffers.items():
            if self.written.get(buffer, 0) > time:
                raise refuse(
                    f"a tile was computed from the buffer of {buffer.where}, which has been"
                    " written since",
                    "keep its value with tile.fragment(...) before that write",
                )

    def add(self, statement: Store | Gemm) -> None:
        if self.is_checked:
            loops = (scope.counter for scope in self.scopes if scope.counter)
            checking.check_statement(statement, {*(self.grid or ()), *loops})
        self.clock += 1
        self.written[statement.target.buffer] = self.clock
        self.scopes[-1].body.append(statement)

    def leave(self, scope: Scope) -> None:
        if (innermost := self.scopes.pop()) is not scope:
            cause = f"{innermost.where}: the loop is left early"
            raise KernelError(cause, "run all its rounds, and use tile.where")


@contextmanager
def tracing(is_checked: bool) -> Iterator[Trace]:
    token = _CURRENT.set(trace := Trace(is_checked))
    try:
        whole = trace.scopes[0]
        yield trace
        trace.leave(whole)
        trace.scopes.append(whole)
    finally:
        _CURRENT.reset(token)


def current() -> Trace:
    if (trace := _CURRENT.get(None)) is None:
        raise refuse("no kernel is being traced", "use this inside a @tile.kernel function")
    return trace


def snapshot(*parts: Snapshot, reading: Iterable[Buffer] = ()) -> Snapshot:
    trace = current()
    buffers = dict.fromkeys(reading, trace.clock)
    for part in parts:
        buffers |= {b: min(time, buffers.get(b, time)) for b, time in part.buffers.items()}
    return Snapshot(buffers, trace.scopes[-1])
