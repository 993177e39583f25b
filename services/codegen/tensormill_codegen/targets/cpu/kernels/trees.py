"""This module holds the kernel for ensembles of decision trees."""

from dataclasses import dataclass
from functools import reduce

from tensormill.tensors import I64, ceil_div
from tensormill_codegen.kernel.values import Position, Vector, smaller
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel
from tensormill_codegen.views import View

# Trees that are walked in step, so that one's loads are under way while another's are used.
_TREES = 8
# A task's rows all go through those trees while their nodes are in the cache.
_ROWS = 64


@dataclass(frozen=True)
class TreeSum(Kernel):
    """This kernel adds each tree's leaf to `out`, with no branch that depends on the data."""

    x: View
    nodes: View
    trees: View
    leaves: View
    out: View
    depth: int

    def emit(self, code: Code) -> None:
        def load(view: View, row: Position, column: Position, lanes: int = 1) -> Vector:
            return code.memory(view).load(_at(view, row, column), lanes, view.strides[1])

        out, width, rows = self.out, self.leaves.shape[1], self.x.shape[0]
        (task,) = code.parallel(ceil_div(rows, _ROWS))
        for start, count in code.chunks(self.trees.shape[0], _TREES):
            roots, depths, columns = (
                [load(self.trees, start + n, field) for n in range(count)] for field in range(3)
            )
            for row in code.loop(smaller(task * _ROWS + _ROWS, rows), task * _ROWS):
                reached = [root.to(self.nodes.dtype).to(I64) for root in roots]
                for _ in code.loop(reduce(Vector.at_least, depths).to_index(), carry=reached):
                    for n, node in enumerate(reached):
                        feature, first, span, child = (
                            load(self.nodes, node.to_index(), field) for field in range(4)
                        )
                        is_outside = load(self.x, row, feature.to(I64).to_index()) - first > span
                        reached[n] = (child + is_outside.to(child.dtype)).to(I64)
                leaves = [
                    load(self.nodes, node.to_index(), 1).to(I64).to_index() for node in reached
                ]
                # Leaves that span the result are summed in a register.
                groups = (
                    [(0, leaves)]
                    if width == out.shape[1]
                    else zip(map(Vector.to_index, columns), zip(leaves))
                )
                for column, added in groups:
                    for at, lanes in code.chunks(width, code.lanes(out.dtype)):
                        votes = (load(self.leaves, leaf, at, lanes) for leaf in added)
                        total = sum(votes, load(out, row, column + at, lanes))
                        code.memory(out).store(_at(out, row, column + at), total, out.strides[1])


def _at(view: View, row: Position, column: Position) -> Position:
    return row * view.strides[0] + column * view.strides[1] + view.offset
