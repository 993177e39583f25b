"""This module checks the rules that a user's kernel must keep, on the client and the server.

An access to an input or an output is guarded, unless intervals prove it inside. Any other must be
proved. That handles edges and padding, and keeps an untrusted kernel inside its arrays.

The client runs it, and then the server does.
"""

import math
from collections.abc import Iterable

from tensormill.ir import top
from tensormill.ir.dtypes import BF16
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.tensors import F16, F32, F64, I8, I32, I64, U8, format_shape
from tensormill.tile import indices
from tensormill.tile.program import (
    BLOCK,
    CYCLIC,
    INPUT,
    OUTPUT,
    SCOPES,
    Buffer,
    Counter,
    Gemm,
    KernelError,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    counters_in,
    counts,
    leaves,
    reads,
)

THREADS = (64, 128, 256, 512, 1024)
MAX_ARRAYS = 8
MAX_STAGES, MAX_NESTING, MAX_II = 4, 16, 1 << 16
# Indices are 32-bit.
MAX_ELEMENTS = 2**31 - 1
MAX_TILE_ELEMENTS = 1 << 20
# With the loops that are unrolled.
MAX_OPS = 20_000
# The types that each type of accumulator takes products of.
_FACTORS = {F32: (F32, F16, BF16), F64: (F64,), I32: (I32, I8, U8), I64: (I64,)}


def _refuse(where: str, cause: str, next_step: str) -> KernelError:
    return KernelError(f"{where}: {cause}", next_step)


def check(program: Program) -> None:
    where = program.where
    for arrays in program.inputs, program.outputs:
        if not 0 < len(arrays) <= MAX_ARRAYS:
            raise _refuse(
                where,
                f"the kernel has {len(program.inputs)} inputs and {len(program.outputs)} outputs",
                f"give it 1 to {MAX_ARRAYS} of each",
            )
    if program.threads not in THREADS:
        raise _refuse(where, f"threads is {program.threads}", "give a power of 2 from 64 to 1024")
    if program.blocks > MAX_ELEMENTS or len(set(program.grid)) < len(program.grid):
        raise _refuse(where, f"the grid has {program.blocks} blocks", "give each block more work")
    for buffer in *program.inputs, *program.outputs, *program.locals:
        _check_size(buffer)
        _check_hints(buffer)
    for buffer in set(program.outputs) - {
        statement.target.buffer for statement in leaves(program.body)
    }:
        raise _refuse(buffer.where, "nothing is written to this output", "copy the result to it")
    if _check_body(program.body, set(program.grid), 0) > MAX_OPS:
        raise _refuse(where, f"the kernel has over {MAX_OPS} ops", "unroll less")


def _check_size(buffer: Buffer) -> None:
    most = MAX_ELEMENTS if buffer.is_global else MAX_TILE_ELEMENTS
    if not 0 < buffer.size <= most:
        raise _refuse(
            buffer.where,
            f"the {buffer.space} array of {format_shape(buffer.shape)} has {buffer.size} elements",
            f"give it 1 to {most}",
        )


def _check_hints(buffer: Buffer) -> None:
    if buffer.scope not in ("", *SCOPES):
        cause = f"there is no scope {buffer.scope[:40]!r}"
        raise _refuse(buffer.where, cause, f"choose from {', '.join(SCOPES)}")
    for axis, (kind, factor) in buffer.banks.items():
        if buffer.is_global or kind not in (CYCLIC, BLOCK) or axis not in range(len(buffer.shape)):
            raise _refuse(
                buffer.where,
                f"axis {axis} of this {buffer.space} array has no {kind[:40]!r} partition",
                f'give an axis of a shared array or a fragment, and "{CYCLIC}" or "{BLOCK}"',
            )
        if not 0 < factor <= (size := buffer.shape[axis]):
            cause = f"an axis of {size} cannot have {factor} banks"
            raise _refuse(buffer.where, cause, f"give 1 to {size}")


def _check_body(body: Iterable[Statement], known: set[Counter], depth: int) -> int:
    """Check a body, and return its number of ops."""
    ops = 0
    for statement in body:
        if not isinstance(statement, Loop):
            check_statement(statement, known)
            ops += len(post_order([statement.target, *statement.operands]))
            continue
        if not 1 <= statement.stages <= MAX_STAGES:
            raise _refuse(
                statement.where, f"stages is {statement.stages}", f"give 1 to {MAX_STAGES}"
            )
        if not 0 <= statement.ii <= MAX_II * (not statement.unrolled):
            raise _refuse(
                statement.where, f"ii is {statement.ii}", f"give 1 to {MAX_II}, and do not unroll"
            )
        if depth == MAX_NESTING or statement.counter in known:
            raise _refuse(statement.where, "the loops are nested too deeply", "merge some of them")
        inside = _check_body(statement.body, known | {statement.counter}, depth + 1)
        ops += (inside + 1) * (statement.counter.count if statement.unrolled else 1)
    return ops


def check_statement(statement: Store | Gemm, known: set[Counter]) -> None:
    where, target, domain = statement.where, statement.target, statement.domain
    own = [*domain, *([statement.depth] if isinstance(statement, Gemm) else [])]
    every = target, *statement.operands
    if counters_in(*every) - known - set(own) or len({*own} - known) < len(own):
        raise _refuse(
            where,
            "a value is used outside the loop or the schedule that made it",
            "give the schedule each axis, or keep the value in a fragment",
        )
    if math.prod(counts(domain)) > MAX_TILE_ELEMENTS:
        raise _refuse(where, f"the tile has over {MAX_TILE_ELEMENTS} elements", "use a grid")
    if target.buffer.space == INPUT:
        raise _refuse(where, "an input cannot be written", "write to a tile.output")
    if any(load.buffer.space == OUTPUT for load in reads(statement)):
        raise _refuse(where, "an output cannot be read", "keep the value in a fragment")
    for value in post_order(every):
        _check_op(value, where)
    if isinstance(statement, Gemm):
        _check_gemm(statement)
    elif statement.value.dtype != target.dtype:
        raise _refuse(
            where,
            f"{statement.value.dtype} cannot be stored as {target.dtype}",
            f'convert it with .to("{target.dtype}")',
        )
    if _races(statement):
        raise _refuse(
            where,
            "a position may read an element that another is writing",
            "copy it to another buffer first. For a histogram, compare with tile.arange and sum",
        )


def _check_op(value: Value, where: str) -> None:
    if isinstance(value, top.Div | top.Rem) and value.dtype.kind != "f":
        if (indices.only_value(value.y) or 0) < 1:
            raise _refuse(where, "an integer divisor is not a positive constant", "use floats")
    elif isinstance(value, Load) and not value.buffer.is_global:
        for axis, (index, extent) in enumerate(zip(value.indices, value.buffer.shape)):
            if not indices.is_within(index, extent):
                low, high = indices.bounds(index)
                raise _refuse(
                    where,
                    f"an index may go from {low} to {high} on axis {axis} of a"
                    f" {value.buffer.space} array of {format_shape(value.buffer.shape)}",
                    "keep it inside, with tile.minimum and tile.maximum if need be",
                )


def _check_gemm(gemm: Gemm) -> None:
    left, right, total = gemm.left.dtype, gemm.right.dtype, gemm.target.dtype
    if left != right or left not in _FACTORS.get(total, ()):
        raise _refuse(
            gemm.where,
            f"products of {left} and {right} cannot be summed in {total}",
            "give both factors one type, and sum halves in float32 and bytes in int32",
        )
    buffer = gemm.target.buffer
    is_whole = buffer.shape == counts(gemm.domain) and len(gemm.domain) == 2
    if buffer.is_global or not (
        is_whole and indices.are_positions(gemm.target.indices, gemm.domain)
    ):
        raise _refuse(gemm.where, "the accumulator is not a whole buffer", "give a fragment")
    if max(counts(gemm.domain)) * gemm.depth.count > MAX_TILE_ELEMENTS:
        raise _refuse(gemm.where, f"a factor has over {MAX_TILE_ELEMENTS} elements", "use a loop")
    if gemm.domain[1] in counters_in(gemm.left) or gemm.domain[0] in counters_in(gemm.right):
        raise _refuse(gemm.where, "the factors are not matrices", "trace the kernel again")


def _races(statement: Store | Gemm) -> bool:
    """Return whether the order of the positions could decide what is read."""
    target = statement.target
    own = [x for x in reads(statement) if x.buffer is target.buffer]
    if isinstance(statement, Gemm):
        return len(own) > 1 or target in post_order([statement.left, statement.right])

    is_own = bool(own) and indices.are_distinct(target.indices, statement.domain)
    return not all(
        indices.are_apart(x, target) or (is_own and indices.same(x, target)) for x in own
    )
