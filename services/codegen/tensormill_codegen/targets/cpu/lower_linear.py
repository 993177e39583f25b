"""This module lowers matrix products and attention. Each function names its method."""

import math
from collections.abc import Callable
from functools import cache

from tensormill.ir import sizes, top
from tensormill.ir.fusion import Group
from tensormill.ir.sizes import surely, typical
from tensormill.ir.value import Value
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.targets.cpu import inner_product, pairing, strassen
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.kernels import units
from tensormill_codegen.targets.cpu.kernels.attention import Attention
from tensormill_codegen.targets.cpu.kernels.cached_attention import MOST_QUERIES, CachedAttention
from tensormill_codegen.targets.cpu.kernels.dots import Dot, dot_of, is_halved
from tensormill_codegen.targets.cpu.kernels.gemm import Gemm
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.targets.cpu.kernels.units import uses_unit
from tensormill_codegen.views import View


def matmul(context: CpuContext, group: Group, op: top.Matmul) -> str:
    *batch, rows, _ = op.shape
    left = context.view(op.x).broadcast((*batch, *op.x.shape[-2:]))
    right = context.view(op.y)
    if math.prod(op.y.shape[:-2]) == 1:  # one matrix for all, so the batch is just more rows
        right, rows, batch = right.axes((-2, -1)), rows * math.prod(batch), []
    right = right.broadcast((1,) * (len(batch) + 2 - right.rank) + right.shape)
    epilogue = cache(lambda: context.epilogue(group, range(op.rank)))

    def plain(shape: TileShape) -> None:
        if shape.is_paired:
            inner_product.multiply(context, op, left, right, epilogue(), shape)
            return
        packed = context.pack(op.y, right, len(batch), shape)
        packed = packed.broadcast((*batch, *packed.shape[len(batch) :]))
        context.run(
            Gemm(left, packed, epilogue(), len(batch), shape, None, _is_warm(context, op)), op
        )

    return _multiply(context, op, rows, None, plain, epilogue)


def _is_warm(context: CpuContext, op: Value) -> bool:
    loops = context.program.entries[-1].open_loops
    is_repeated = any(not surely(loop.limit <= 1) for loop in loops)
    return (
        is_repeated
        and bool(op.region)
        and typical(op.operands[1].nbytes) <= 4 * context.cpu.l2_bytes
    )


def matmul_of_words(context: CpuContext, group: Group, op: strassen.Product) -> str:
    """Lower a product of small integers or of bfloat16, whose weights are one matrix."""
    dot, epilogue = dot_of(op, context.cpu), cache(lambda: context.epilogue(group, range(op.rank)))
    weight = op.operands[1]

    def factors() -> tuple[View, View]:
        assert dot
        return context.words(op.x, op.rank - 1), context.weight_words(weight, 0, dot)

    def plain(shape: TileShape) -> None:
        left, right = factors()
        packed = context.pack(weight, right, 0, shape)
        context.run(Gemm(left, packed, epilogue(), 0, shape, dot, _is_warm(context, op)), op)

    if not uses_unit(op, context.cpu):
        return kind_of(op) + _multiply(context, op, math.prod(op.shape[:-1]), dot, plain, epilogue)
    left, right = factors()
    packed = context.pack(weight, units.in_runs(context.cpu, right, 0), 0, units.block(context.cpu))
    context.run(units.UnitGemm(left, packed, epilogue(), 0, is_halved(op)), op)
    return gemm_name(context, op)


def _multiply(
    context: CpuContext,
    op: strassen.Product,
    rows: int,
    dot: Dot | None,
    plain: Callable[[TileShape], None],
    epilogue: Callable[[], Epilogue],
) -> str:
    """Multiply directly or by Strassen's method. With open rows, each run takes the quicker."""
    ranked = TileShape.ranked(context.cpu, op.dtype, rows, op.shape[-1], dot, op.x.shape[-1])
    fast: list[strassen.Method | TileShape] = [*strassen.methods(context, op, dot)]
    # Pairs alone come after Strassen's method with pairs, and before it without.
    at = sum(isinstance(x, strassen.Method) and x.shape.is_paired for x in fast)
    methods = [*fast[:at], *pairing.shapes(op, context.cpu, context.exactness), *fast[at:], *ranked]
    method = context.tuning.choose(op, {str(x): x for x in methods})
    if isinstance(method, TileShape):
        plain(method)
        return inner_product.NAME if method.is_paired else "gemm"
    least = strassen.least_rows(context.cpu, op, dot, method.parts)
    has_many = sizes.known_factor(rows) >= least or rows >= least
    if sizes.is_open(op.shape[-2]):  # short odd sequences have many rows that pair with themselves
        has_many = sizes.holds(sizes.smaller(rows - least, 8 * rows - 15 * strassen.pairs_of(op)))
    for _ in context.when(has_many):
        strassen.multiply(context, op, epilogue(), method, dot)
    for _ in context.when(sizes.negation(has_many)):
        plain(ranked[0])
    return "strassen" if has_many is True else f"strassen from {least} rows, or gemm"


def attention(context: CpuContext, group: Group, op: top.Attention) -> str:
    batch = op.shape[:-2]
    query, key, value = (context.view(x).broadcast(batch + x.shape[-2:]) for x in op.operands[:3])
    masking, epilogue = context.attention(group, op)
    fields, queries = (query, key, value, masking, epilogue, op.guarded), op.shape[-2]
    cached = CachedAttention(*fields)
    may_be_few = (
        queries != key.shape[-1] and sizes.is_open(key.shape[-1]) and cached.suits(context.cpu)
    )
    for _ in context.when(may_be_few and queries <= MOST_QUERIES):
        context.run(cached, op)
    for _ in context.when(not may_be_few or queries > MOST_QUERIES):
        context.run(Attention(*fields), op)
    return "attention"


def kind_of(op: Value) -> str:
    return "int8 " if isinstance(op, top.IntConv | top.IntMatmul) else "bf16 " * is_halved(op)


def gemm_name(context: CpuContext, op: Value) -> str:
    return f"{kind_of(op)}{context.cpu.matrix_unit if uses_unit(op, context.cpu) else 'gemm'}"
