"""This module makes the graphs of several signatures use the same values for their equal constants.

Merging here lets every earlier stage deal with one graph, and be cached for each shape.
"""

import hashlib
from collections.abc import Hashable, Sequence

from tensormill.ir import top
from tensormill.ir.graph import Graph, rebuilt
from tensormill.ir.value import Value
from tensormill.store.arrays import raw_bytes


def share_constants(graphs: Sequence[Graph]) -> list[Graph]:
    """Merge equal constants, so that each weight is stored and prepared once."""
    seen: dict[Hashable, Value] = {}
    digests: dict[Hashable, bytes] = {}

    def identity(value: Value) -> Hashable:
        if not isinstance(value, top.Constant):
            return value.op, value.operands, repr(value.attributes)
        if (key := value.stored or value) not in digests:
            digests[key] = hashlib.sha256(raw_bytes(value.array)).digest()
        return value.type, digests[key]

    def change(old: Value, operands: list[Value]) -> Value:
        value = rebuilt(old, operands)
        return seen.setdefault(identity(value), value) if value.is_constant else value

    return [graph.map(change) for graph in graphs] if len(graphs) > 1 else list(graphs)
