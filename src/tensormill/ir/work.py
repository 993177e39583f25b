"""This module measures how much arithmetic an op does, and in what precision."""

import math

from tensormill.ir import top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.graph import Graph
from tensormill.ir.sizes import typical
from tensormill.ir.value import Value


def macs(op: Value) -> int:
    """Count the multiply-accumulates in one run at typical sizes, or in one iteration."""
    return 0 if op.is_constant else typical(_macs(op))


def _macs(op: Value) -> int:
    if isinstance(op, top.Convolution):
        return op.size * math.prod(op.weight.shape[1:])
    if isinstance(op, top.Matmul | top.IntMatmul):
        return op.size * op.x.shape[-1]
    if isinstance(op, top.BlockMatmul | top.IntBlockMatmul):
        return op.size * op.matrix_shape[1]
    if isinstance(op, top.Attention):
        return math.prod(op.shape[:-1]) * op.key.shape[-1] * (op.query.shape[-1] + op.shape[-1])
    return 0


def precision(op: Value) -> str:
    """Return the name of the precision that an op works in.

    A product with half-precision weights counts as their type, though it is summed in float32.
    """
    if isinstance(op, top.IntConv | top.IntMatmul):
        return "int8"
    if isinstance(op, top.InBlocks):
        return f"w{op.bits}"
    dtype = op.dtype
    if isinstance(op, top.Conv | top.Matmul):
        weight = op.operands[1]
        while isinstance(weight, top.ViewOp | top.Cast) and weight.is_constant:
            weight = weight.x
        dtype = weight.dtype if weight.dtype in HALF_TYPES else dtype
    if isinstance(op, top.Attention):
        stored = {x.x.dtype if isinstance(x, top.Cast) else x.dtype for x in op.operands[:3]}
        dtype = min(stored) if len(stored) == 1 and stored <= {*HALF_TYPES} else dtype
    return dtype.name.replace("float", "f")


def int8_fraction(graph: Graph) -> float:
    whole = sum(macs(op) for op in graph.values if precision(op) == "int8")
    return whole and whole / sum(map(macs, graph.values))
