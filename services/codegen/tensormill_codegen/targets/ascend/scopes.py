"""This module gives each of a kernel's buffers one of the chip's memories."""

from tensormill.ir import top
from tensormill.tile.program import (
    INPUT,
    Buffer,
    Gemm,
    KernelError,
    Load,
    Program,
    Store,
    leaves,
    loads_in,
)
from tensormill_codegen.initializing import overwrites

# The first is DRAM.
GM, L1, L0A, L0B, L0C, UB = "GM", "L1", "L0A", "L0B", "L0C", "UB"


def is_zeroing(statement: Store | Gemm) -> bool:
    value = statement.value if isinstance(statement, Store) else None
    return isinstance(value, top.Constant) and not value.array.any() and overwrites(statement)


def infer(program: Program) -> dict[Buffer, str]:
    """Choose each buffer's memory.

    What only the cube unit needs stays beside it, and the rest is the vector unit's.
    """
    scopes = dict.fromkeys((*program.inputs, *program.outputs), GM)
    every = list(leaves(program.body))
    computed_with = {
        load.buffer
        for statement in every
        for x in (
            statement.operands
            if isinstance(statement, Store)
            else (statement.left, statement.right)
        )
        if isinstance(statement, Store) or not isinstance(x, Load)
        for load in loads_in(x)
    }
    for buffer in program.locals:
        writes = [x for x in every if x.target.buffer is buffer and not is_zeroing(x)]
        is_sum = bool(writes) and all(isinstance(x, Gemm) for x in writes)
        is_factor = buffer not in computed_with and not any(isinstance(x, Gemm) for x in writes)
        if buffer.scope and not {L0C: is_sum, UB: True}.get(buffer.scope, is_factor):
            rule = "only a gemm writes" if buffer.scope == L0C else "only a gemm reads"
            raise KernelError(
                f"{buffer.where}: this buffer cannot be in {buffer.scope}, which {rule}",
                "leave its scope out, or copy it to another buffer for the rest",
            )
        is_staged = is_factor and all(_is_from_an_input(x) for x in writes)
        scopes[buffer] = buffer.scope or (L0C if is_sum else L1 if is_staged else UB)
    return scopes


def _is_from_an_input(statement: Store | Gemm) -> bool:
    source = statement.operands[-1]
    return isinstance(source, Load) and source.buffer.space == INPUT
