"""This module eliminates common subexpressions."""

from collections.abc import Hashable

from tensormill.ir import top
from tensormill.ir.graph import Graph, rebuilt
from tensormill.ir.value import Value

# Larger constants are rarely equal, and are not worth reading to find out.
_COMPARED_BYTES = 1 << 16


def share_subexpressions(graph: Graph) -> Graph:
    """Compute once what has the same op, attributes and operands."""
    seen: dict[Hashable, Value] = {}

    def change(old: Value, operands: list[Value]) -> Value:
        value = rebuilt(old, operands)
        return seen.setdefault(_identity(value), value)

    return graph.map(change)


def _identity(value: Value) -> Hashable:
    if isinstance(value, top.Constant):
        return (value.type, value.array.tobytes()) if value.nbytes <= _COMPARED_BYTES else value
    # By text, so that -0.0 is not 0.0.
    return value.op, value.operands, repr(value.attributes)
