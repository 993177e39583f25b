"""This module emits one thread of a mapped tile program: its statements, loops and waits."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial

from tensormill.ir import sizes
from tensormill.tensors import I32
from tensormill.tile import indices
from tensormill.tile.program import (
    INPUT,
    Buffer,
    Counter,
    Gemm,
    Load,
    Loop,
    Statement,
    Store,
    counts,
    leaves,
    reads,
)
from tensormill_codegen.expressions import Counters
from tensormill_codegen.targets.gpu.accesses import Accesses, Slot
from tensormill_codegen.targets.gpu.barriers import barriers
from tensormill_codegen.targets.gpu.code import Cells, Code
from tensormill_codegen.targets.gpu.cuda import CudaCode
from tensormill_codegen.targets.gpu.gemms import GemmEmitter
from tensormill_codegen.targets.gpu.layouts import MatrixLayout
from tensormill_codegen.targets.gpu.mapping import Mapping
from tensormill_codegen.targets.gpu.pipelining import Pipeline
from tensormill_codegen.targets.gpu.stores import StoreEmitter
from tensormill_codegen.views import View

# A grid with at most so many blocks for each unit waits for memory more than it computes. So its
# last statement's operands are loaded at the start, into so many registers.
_FEW_BLOCKS, _EARLY_REGISTERS = 4, 48


def emit(code: Code, mapped: Mapping, arguments: Sequence[View], constants: Container[int]) -> None:
    """Emit a kernel. `constants` are the numbers of the arguments that no run writes."""
    given = [
        code.argument(view.dtype, None if view.is_open else view.bounds[1]) for view in arguments
    ]
    numbers = {x: view.buffer for x, view in mapped.bound.items() if isinstance(view.buffer, int)}
    cells = {x: given[number] for x, number in numbers.items()}
    cells |= dict(zip(mapped.shared, code.shared(list(mapped.shared.values()))))
    cells |= {x: code.private(x.dtype, mapped.slots(x)) for x in mapped.private}
    varying = {x for x, number in numbers.items() if number not in constants}
    thread, program = _Thread(code, mapped, cells, varying), mapped.program
    block = Counter(program.blocks)
    for number in code.block(program.blocks):
        known, accesses = {block: number, mapped.thread: code.thread()}, thread.accesses()
        places = indices.unravel(block, counts(program.grid))
        known |= {axis: accesses.value(x, Slot(known)) for axis, x in zip(program.grid, places)}
        thread.run_kernel(known)
        code.report_failure()


class _Thread:
    def __init__(
        self, code: Code, mapped: Mapping, cells: dict[Buffer, Cells], varying: set[Buffer]
    ) -> None:
        self._code, self._mapped, self._varying = code, mapped, varying
        self.accesses = partial(Accesses, code, mapped, cells)
        self._waiting = barriers(mapped.program, mapped.shared)
        gemms = (x for x in leaves(mapped.program.body) if isinstance(x, Gemm))
        self._on_warpgroups = {
            x
            for x in gemms
            if isinstance(layout := mapped.layout(counts(x.domain)), MatrixLayout)
            and layout.unit.name == "wgmma"
        }
        self._has_awaited_inputs = False
        self._last: StoreEmitter | None = None

    def run_kernel(self, counters: Counters) -> None:
        """Run the body. What needs only constants comes before the wait for the last kernel."""
        gpu, program = self._mapped.gpu, self._mapped.program
        last = program.body[-1] if program.body else None
        is_small = sizes.typical(program.blocks) <= _FEW_BLOCKS * gpu.units
        if gpu.api == "cuda" and is_small and type(last) is Store:
            self._last = StoreEmitter(self.accesses(), last, counters)
            self._fetch_early(lambda load: load.buffer not in self._varying)
        for statement in program.body:
            if isinstance(statement, Pipeline):
                self._pipeline(statement, counters, is_outermost=True)
                continue
            if self._is_varying(statement):
                self._await_inputs()
            if statement is last and self._last:
                self._synchronize(statement)
                self._last.emit()
            else:
                self._run([statement], counters)
        self._await_inputs()

    def _is_varying(self, statement: Statement) -> bool:
        used = (x for leaf in leaves([statement]) for x in (leaf.target, *reads(leaf)))
        return any(x.buffer in self._varying for x in used)

    def _await_inputs(self) -> None:
        if not self._has_awaited_inputs:
            self._has_awaited_inputs = True
            self._code.await_inputs()

    def _fetch_early(self, is_wanted: Callable[[Load], bool]) -> None:
        if self._last:
            self._last.fetch_early(
                lambda load: load.buffer.space == INPUT and is_wanted(load), _EARLY_REGISTERS
            )

    def _barrier(self) -> None:
        if self._on_warpgroups and isinstance(self._code, CudaCode):
            self._code.publish_to_warpgroups()
        self._code.barrier(with_global=bool(self._mapped.program.outputs))

    def _synchronize(self, statement: Statement) -> None:
        if statement in self._waiting:
            self._barrier()

    def _run(
        self,
        body: Iterable[Statement],
        counters: Counters,
        meanwhile: Callable[[], None] | None = None,
    ) -> None:
        """Run statements. `meanwhile` runs once: under the first wgmma, or else at the start."""
        body = list(body)
        host = next((x for x in body if x in self._on_warpgroups), None)
        if meanwhile and not host:
            meanwhile()
        for statement in body:
            if isinstance(statement, Pipeline):
                self._pipeline(statement, counters)
            elif isinstance(statement, Loop):
                for known in self._iterations(statement, counters):
                    self._run(statement.body, known)
            elif isinstance(statement, Gemm):
                self._synchronize(statement)
                (gemm := GemmEmitter(self.accesses(), statement, counters)).start()
                if meanwhile and statement is host:
                    meanwhile()
                gemm.finish()
            else:
                self._synchronize(statement)
                StoreEmitter(self.accesses(), statement, counters).emit()

    def _iterations(self, loop: Loop, counters: Counters) -> Iterable[Counters]:
        code, count = self._code, loop.counter.count
        numbers = (
            (code.constant(n, I32) for n in range(count)) if loop.unrolled else code.counted(count)
        )
        return ({**counters, loop.counter: number} for number in numbers)

    def _pipeline(self, loop: Pipeline, counters: Counters, is_outermost: bool = False) -> None:
        """Run a loop in which an iteration's copies are one group, which may be empty."""
        code, counter = self._code, loop.counter
        assert isinstance(code, CudaCode)
        first: list[Counters] = [
            {**counters, counter: code.constant(n, I32)} for n in range(loop.ahead)
        ]
        varying = [x for x in loop.copies if self._is_varying(x)]

        def copy_first(copies: Sequence[Statement], number: int) -> None:
            is_due = number < counter.count  # a copy that no iteration waits for would race
            due = code.constant(counter.count, I32) > number if not sizes.surely(is_due) else True
            for _ in code.when(due):
                self._run(copies, first[number])

        self._synchronize(loop)
        for number in range(loop.ahead):
            copy_first([x for x in loop.copies if x not in varying], number)
        self._await_inputs()
        for number in range(loop.ahead):
            copy_first(varying, number)
            code.end_copy_group()
        if is_outermost:
            self._fetch_early(lambda load: load.buffer in self._varying)

        def copy_ahead(known: Counters) -> None:
            later = known[counter] + loop.ahead
            for _ in code.when(later < counter.count) if loop.ahead != counter.count else ():
                self._run(loop.copies, {**known, counter: later})
            code.end_copy_group()

        for known in self._iterations(loop, counters):
            code.await_copies(pending=loop.ahead - 1)
            self._barrier()
            self._run(loop.rest, known, partial(copy_ahead, known))
