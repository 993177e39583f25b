"""The state of a kernel while its Python runs."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from tensormill.errors import printable
from tensormill.tile import checking
from tensormill.tile.program import Buffer, Counter, Gemm, KernelError, Loop, Statement, Store

_CURRENT: ContextVar["Trace"] = ContextVar("trace")
_PACKAGE = str(Path(__file__).parent)


def user_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame


def place(file: str, line: int) -> str:
    """With no folder, so that a build does not depend on it."""
    return printable(f"{file.rpartition('/')[2]}:{line}")


def here() -> str:
    frame = user_frame()
    return place(frame.f_code.co_filename, frame.f_lineno)


def refuse(cause: str, next_step: str) -> KernelError:
    return KernelError(f"{here()}: {cause}", next_step)


@dataclass(eq=False)
class Scope:
    """The kernel's body, or a loop's."""

    counter: Counter | None
    start: int
    body: list[Statement] = field(default_factory=list)
    # Buffers that were read before the loop, into a tile that is used in it, and where.
    borrowed: dict[Buffer, str] = field(default_factory=dict)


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
    scopes: list[Scope] = field(default_factory=lambda: [Scope(None, 0)])
    grid: tuple[Counter, ...] | None = None
    threads: int = 128
    outputs: list[Buffer] = field(default_factory=list)
    clock: int = 0
    written: dict[Buffer, int] = field(default_factory=dict)

    def use(self, snapshot: Snapshot) -> None:
        if snapshot.scope not in self.scopes:
            raise refuse(
                "a tile is used outside the loop or the kernel that made it",
                "store it in a fragment that is made before the loop",
            )
        for buffer, time in snapshot.buffers.items():
            self._require_unchanged(buffer, time, here())
            for scope in self.scopes:
                if scope.start > time:
                    scope.borrowed.setdefault(buffer, here())

    def _require_unchanged(self, buffer: Buffer, time: int, where: str) -> None:
        if self.written.get(buffer, 0) > time:
            raise KernelError(
                f"{where}: a tile was computed from the buffer of {buffer.where}, which has been"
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

    def open_loop(self, counter: Counter) -> Scope:
        self.clock += 1
        self.scopes.append(Scope(counter, self.clock))
        return self.scopes[-1]

    def close_loop(self, scope: Scope, stages: int, unrolled: bool, where: str) -> None:
        self.require_innermost(scope)
        assert self.scopes.pop() and scope.counter
        for buffer, used in scope.borrowed.items():
            self._require_unchanged(buffer, scope.start, used)
        self.scopes[-1].body.append(Loop(scope.counter, tuple(scope.body), stages, unrolled, where))

    def require_innermost(self, scope: Scope) -> None:
        if self.scopes[-1] is not scope:
            raise refuse("a tile.loop was left early", "run all its rounds, and use tile.where")


@contextmanager
def tracing(is_checked: bool) -> Iterator[Trace]:
    token = _CURRENT.set(trace := Trace(is_checked))
    try:
        yield trace
        trace.require_innermost(trace.scopes[0])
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
