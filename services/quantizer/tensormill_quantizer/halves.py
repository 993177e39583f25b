"""Rounds the operands of products to half precision, for chips that multiply halves."""

from tensormill.ir import top
from tensormill.ir.decompose import decomposed
from tensormill.ir.graph import Graph, rebuilt
from tensormill.ir.value import Value
from tensormill.tensors import F16, F32, DType


def rounded_to(x: Value, half: DType, is_guarded: bool) -> Value:
    """Return `x` rounded to the type, as float32. Only f16 has less range than that."""
    return top.cast(top.cast(top.RequireHalf(x) if is_guarded and half == F16 else x, half), F32)


def round_other_products(graph: Graph, half: DType, is_guarded: bool) -> Graph:
    """Round the products that have no weights too, for a chip with no float32 array."""

    def split(old: Value, operands: list[Value]) -> Value:
        op = rebuilt(old, operands)
        is_split = isinstance(op, top.Attention) and op.dtype == F32
        return (is_split and decomposed(op, lambda _: True)) or op

    def change(old: Value, operands: list[Value]) -> Value:
        is_product = isinstance(old, top.Matmul) and old.dtype == F32
        if is_product and not any(x.is_constant for x in operands):
            operands = [rounded_to(x, half, is_guarded) for x in operands]
        return rebuilt(old, operands)

    return graph.map(split).map(change)
