"""This package holds the `specialize` pass, for the targets that need fixed sizes and no loops."""

from tensormill.errors import AVOID_NODES, UnsupportedError
from tensormill.ir.graph import Graph
from tensormill.ir.sizes import RANDOM_SYMBOLS
from tensormill_optimizer.specializing.padding import padded
from tensormill_optimizer.specializing.unrolling import Unrolling


def specialize(graph: Graph) -> Graph:
    """Give open axes their typical sizes, unroll the loops, and pad what the data decides."""
    for value in graph.values:
        if not set(RANDOM_SYMBOLS).isdisjoint(value.symbols):
            raise UnsupportedError(
                f"layer {value.layer!r} draws random numbers, which only a CPU does", AVOID_NODES
            )
    unrolling = Unrolling(graph)
    return padded(unrolling.run(), unrolling.conditions)
