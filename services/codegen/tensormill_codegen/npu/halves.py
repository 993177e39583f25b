"""`top` widens halves to multiply them. An accelerator reads them as they are."""

from tensormill.ir import top
from tensormill.ir.dtypes import HALVES
from tensormill.ir.graph import Graph, rebuilt
from tensormill.ir.value import Value


def operands_read(op: Value) -> tuple[Value, ...]:
    """Those of a product of halves are the halves."""
    if isinstance(op, top.Conv | top.Matmul):
        narrow = tuple(x.x for x in op.operands if isinstance(x, top.Cast) and x.x.dtype in HALVES)
        if len(narrow) == 2 and narrow[0].dtype == narrow[1].dtype:
            return narrow
    return op.operands


def own_widenings(graph: Graph) -> tuple[Graph, set[Value]]:
    """Give each product of halves casts that nothing else reads, so that they can be left out."""
    widenings: set[Value] = set()

    def change(old: Value, operands: list[Value]) -> Value:
        if operands_read(old) != old.operands:
            operands = [x.with_operands(x.operands) for x in operands]
            widenings.update(operands)
        return rebuilt(old, operands)

    return graph.map(change), widenings
