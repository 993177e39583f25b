"""This module chooses the CPU's kernel for each op."""

from tensormill.ir import top
from tensormill.ir.fusion import Group
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill_codegen.general import Kernels, lower_general
from tensormill_codegen.targets.cpu import lower_linear, lower_windows, magnitudes
from tensormill_codegen.targets.cpu.chains import Chained, chained, lower_chain
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.half_types import HalfMatmul
from tensormill_codegen.targets.cpu.kernels import rows, sequential, trees
from tensormill_codegen.targets.cpu.lower_blocks import lower_blocks

_TUNED = Kernels(
    reduce=rows.Reduce,
    softmax=rows.Softmax,
    layer_norm=rows.LayerNorm,
    scan=sequential.Scan,
    top_k=sequential.TopK,
    scatter=sequential.Scatter,
    suppress=sequential.Suppress,
    tree_sum=trees.TreeSum,
    copies_rows=True,
)


class Lowering(CpuContext):
    def groups(self, graph: Graph) -> list[Group]:
        self.mean_squares = magnitudes.mean_squares(graph)
        groups = chained(graph, super().groups(graph), self.cpu)
        self.in_chains |= {
            part.anchor for x in groups if isinstance(x, Chained) for part in x.parts
        }
        return groups

    def compute(self, group: Group, op: Value) -> str:
        if isinstance(group, Chained):
            return lower_chain(self, group)
        match op:
            case top.IntMatmul() | HalfMatmul():
                return lower_linear.matmul_of_words(self, group, op)
            case top.Matmul():
                return lower_linear.matmul(self, group, op)
            case top.InBlocks():
                return lower_blocks(self, group, op)
            case top.Attention():
                return lower_linear.attention(self, group, op)
            case top.WindowOp():
                return lower_windows.window(self, group, op)
        return lower_general(self, group, op, _TUNED)
