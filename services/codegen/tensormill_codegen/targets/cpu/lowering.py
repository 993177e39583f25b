"""Chooses the CPU's kernel for each op."""

from tensormill.ir import top
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill_codegen.context import Context, order_ending_in
from tensormill_codegen.fusion import Group
from tensormill_codegen.program import Kernel
from tensormill_codegen.targets.cpu import lower_linear, magnitudes
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.kernels import rows, sequential


class Lowering(CpuContext):
    def groups(self, graph: Graph) -> list[Group]:
        self.mean_squares = magnitudes.mean_squares(graph)
        return super().groups(graph)

    def compute(self, group: Group, op: Value) -> str:
        match op:
            case top.Matmul():
                return lower_linear.matmul(self, group, op)
            case top.IntMatmul():
                return lower_linear.integer_matmul(self, group, op)
            case top.Attention():
                return lower_linear.attention(self, group, op)
            case top.Convolution():
                return lower_linear.conv(self, group, op)
            case top.Pool():
                return lower_linear.pool(self, group, op)
            case top.Reduce():
                self.run(rows.Reduce(*self.reduction(group, op), op.combine), op)
                return "reduction"
            case top.RowOp():
                self.run(_row_kernel(self, group, op), op)
                return "rows"
            case top.Scatter():
                self.copy(self.view(op.x), out := self.placement.allocate(op, range(2)), op)
                indices, updates = self.view(op.indices), self.view(op.updates)
                self.run(sequential.Scatter(indices, updates, out, op.combine), op)
                return "scatter"
        assert isinstance(op, top.Suppress), f"{op!r} has no lowering"
        boxes, scores, overlap = map(self.view, op.operands)
        out = self.placement.allocate(op, range(3))
        self.run(sequential.Suppress(boxes, scores, overlap, out), op)
        return "suppression"


def _row_kernel(context: Context, group: Group, op: top.RowOp) -> Kernel:
    vectorized = isinstance(op, top.Softmax | top.LayerNorm)
    x = context.innermost(op.x, -1) if vectorized else context.view(op.x)
    epilogue = context.epilogue(group, order_ending_in(x, op.rank - 1))
    match op:
        case top.LayerNorm():
            return rows.LayerNorm(x, epilogue, op.epsilon)
        case top.Scan():
            return sequential.Scan(x, epilogue, op.combine)
        case top.TopK():
            return sequential.TopK(x, epilogue, op.largest)
    assert isinstance(op, top.Softmax), f"{op!r} has no lowering"
    return rows.Softmax(x, epilogue)
