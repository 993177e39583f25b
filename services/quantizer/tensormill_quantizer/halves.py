"""Rounds the operands of the products that have no weights, for chips with no float32 array."""

from tensormill.ir import top
from tensormill.ir.decompose import decomposed
from tensormill.ir.graph import Graph, rebuilt
from tensormill.ir.value import Value
from tensormill.tensors import F32, DType


def round_other_products(graph: Graph, half: DType) -> Graph:
    def split(old: Value, operands: list[Value]) -> Value:
        op = rebuilt(old, operands)
        is_split = isinstance(op, top.Attention) and op.dtype == F32
        return (is_split and decomposed(op, lambda _: True)) or op

    def change(old: Value, operands: list[Value]) -> Value:
        is_product = isinstance(old, top.Matmul) and old.dtype == F32
        if is_product and not any(x.is_constant for x in operands):
            operands = [top.cast(top.cast(x, half), F32) for x in operands]
        return rebuilt(old, operands)

    return graph.map(split).map(change)
