"""An accelerator reads half-precision factors as they are, though `top` widens them."""

from tensormill.ir import top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.graph import Graph, rebuilt
from tensormill.ir.value import Value


def operands_read(op: Value) -> tuple[Value, ...]:
    """Return the operands that an op reads: for a half-precision product, those before widening."""
    if isinstance(op, top.Conv | top.Matmul):
        narrow = tuple(
            x.x for x in op.operands if isinstance(x, top.Cast) and x.x.dtype in HALF_TYPES
        )
        if len(narrow) == 2 and narrow[0].dtype == narrow[1].dtype:
            return narrow
    return op.operands


def own_widenings(graph: Graph) -> tuple[Graph, set[Value]]:
    """Give each half-precision product its own casts, so that they can be left out."""
    widenings: set[Value] = set()

    def change(old: Value, operands: list[Value]) -> Value:
        if operands_read(old) != old.operands:
            operands = [x.with_operands(x.operands) for x in operands]
            widenings.update(operands)
        return rebuilt(old, operands)

    return graph.map(change), widenings
