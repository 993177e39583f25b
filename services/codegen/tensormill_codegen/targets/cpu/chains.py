"""This module finds the windows that run in one kernel with the convolutions around them.

That takes in an inverted residual block, a depthwise separable layer, and a convolution with its
pooling. It pays where the tensors between them would not stay in cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tensormill.checks.slack import slack
from tensormill.ir import sizes, top, work
from tensormill.ir.fusion import Group
from tensormill.ir.graph import Graph
from tensormill.ir.sizes import is_open, typical
from tensormill.ir.value import Value
from tensormill.targets.cpus import Cpu
from tensormill.tensors import F32, Ints
from tensormill_codegen.formula import Epilogue, Expression, Formula
from tensormill_codegen.lowering import pad_input
from tensormill_codegen.placement import MIN_CHANNELS_LAST
from tensormill_codegen.program import Kernel
from tensormill_codegen.targets.cpu import conv_methods, lower_windows
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.kernels.base import THREADS
from tensormill_codegen.targets.cpu.kernels.chain import Chain, Feed
from tensormill_codegen.targets.cpu.kernels.gemm import Gemm
from tensormill_codegen.targets.cpu.kernels.window import Window
from tensormill_codegen.views import Buffer, View

# A shorter line has too few rows for a product's tiles.
_LEAST_WIDTH = 20
# A thread must have so many lines of its own for each that its neighbour computes too.
_LINES_PER_SHARED = 4


@dataclass(eq=False)
class Chained(Group):
    """This is a group of groups, each of which reads the one before as its image."""

    parts: Sequence[Group] = field(default_factory=list)


def chained(graph: Graph, groups: list[Group], cpu: Cpu) -> list[Group]:
    """Return the groups, with each chain as one in the place of its last."""
    made_by = {group.result: group for group in groups}
    anchored = {group.anchor: group for group in groups}
    # A hidden tensor cannot be checked, so the next one would be blamed for a level that it is off.
    inexact = {name for name, levels in slack(graph).items() if levels}
    merged: dict[Group, Group | None] = {}

    def can_hide(x: Value, product: Group | None, window: top.WindowOp) -> bool:
        op = product and product.anchor
        if not isinstance(op, top.Convolution) or product in merged or graph.uses[x] > 1:
            return False
        is_alike = isinstance(window, top.Pool) or work.precision(op) == work.precision(window)
        # The weights are read again for each line.
        is_worth_it = (
            op.weight.nbytes <= cpu.l2_bytes // 4 and typical(x.nbytes) > cpu.l2_bytes // 4
        )
        is_plain = op.groups == 1 and conv_methods.has_only_tiles(op, cpu)
        is_near = op.region == window.region and not x.is_constant and x.tensor not in inexact
        return is_alike and is_worth_it and is_plain and is_near

    for group in groups:
        if not _is_window(op := group.anchor):
            continue
        assert isinstance(op, top.WindowOp)
        before, after = (
            made_by.get(op.x),
            anchored.get(next(iter(graph.readers[group.result]), None)),
        )
        parts = [group]
        if before and can_hide(op.x, before, op):
            parts.insert(0, before)
        if after and _is_pointwise(after.main, group.result) and can_hide(group.result, after, op):
            parts.append(after)
        if len(parts) > 1:
            merged |= dict.fromkeys(parts)
            merged[parts[-1]] = Chained([x for p in parts for x in p.ops], parts[0].anchor, parts)
    return [kept for group in groups if (kept := merged.get(group, group))]


def _is_window(op: Value | None) -> bool:
    is_depthwise = isinstance(op, top.Convolution) and conv_methods.is_depthwise(op)
    if not (isinstance(op, top.WindowOp) and (is_depthwise or isinstance(op, top.Pool))):
        return False
    is_wide = op.rank == 4 and min(map(typical, (op.shape[3], op.x.shape[3]))) >= _LEAST_WIDTH
    is_known = not is_open(op.shape[1], *op.window, *op.strides, *op.dilations)
    return is_wide and is_known and op.shape[1] >= MIN_CHANNELS_LAST and not op.is_constant


def _is_pointwise(op: Value, x: Value) -> bool:
    if not isinstance(op, top.Convolution) or op.x is not x:
        return False
    return op.window == op.strides == (1, 1) and not any(op.before + op.after)


def lower_chain(context: CpuContext, chain: Chained) -> str:
    """Add the chain's kernel, and the separate ones for where many threads have few lines each."""
    ops = [part.anchor for part in chain.parts if isinstance(part.anchor, top.WindowOp)]
    kernels, methods = zip(*(lower_windows.direct(context, part) for part in chain.parts))
    at = next(n for n, kernel in enumerate(kernels) if isinstance(kernel, Window))
    op, keys = ops[at], context.tuning.keys
    # The chain has one time, which tuning takes for that of its first product.
    keys[chain.main] = next((keys[x] for x in ops if x in keys), "")
    shared = max(op.spans[0] - op.strides[0], 1) if at else 1
    lines = op.shape[0] * op.shape[2] * (op.strides[0] if at else 1)
    spare = lines - _LINES_PER_SHARED * shared * THREADS.size
    has_room = sizes.holds(sizes.larger(spare, 1 - THREADS.size))
    for _ in context.when(has_room):
        context.run(_joined(context, op, kernels, at), chain.result)
    for _ in context.when(sizes.negation(has_room)):
        for part, kernel in zip(ops, kernels):
            pad_input(context, part)
            context.run(kernel, part)
    return ", ".join(methods)


def _joined(context: CpuContext, op: top.WindowOp, kernels: Sequence[Kernel], at: int) -> Chain:
    window, feed, after = kernels[at], None, None
    assert isinstance(window, Window)
    if at:
        product, width = kernels[0], context.placement.padded[op].shape[3]
        assert isinstance(product, Gemm)
        # Bytes that would be converted each time that the window reads them are converted once.
        dtype = F32 if window.weights and window.weights.dtype == F32 else window.x.dtype
        steps = product.epilogue.formula.expression.steps
        formula = Formula(
            Expression(*dict.fromkeys([*steps, top.cast(steps[-1], dtype)])),
            product.epilogue.formula.views,
        )
        out = replace(_line(product.epilogue.out, (1, 2)), dtype=dtype)
        product = replace(product, epilogue=Epilogue(formula, out))
        window = replace(window, x=replace(_line(window.x, (0, 1, 4)), dtype=dtype))
        top_left = op.before[0], op.before[1]
        fill = window.x.dtype.type(op.fill).item()
        feed = Feed(product, op.strides[0], op.dilations[0], top_left, fill, width)
    for product in kernels[at + 1 :]:
        assert isinstance(product, Gemm)
        epilogue = replace(window.epilogue, out=_line(window.epilogue.out, (0, 1)))
        window = replace(window, epilogue=epilogue)
        after = replace(product, left=_line(product.left, (1, 2)))
    return Chain(feed, window, after)


def _line(view: View, across_lines: Ints) -> View:
    """Return the view with all its lines in one place, which the kernel provides."""
    strides = (0 if axis in across_lines else n for axis, n in enumerate(view.strides))
    return View(Buffer(0), view.dtype, view.shape, (*strides,))
