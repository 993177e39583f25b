"""This module lowers the ops on block-quantized weights, which it packs while compiling.

They are stored alike for every processor, so that a binary for several has them once. The copy at
load cuts their panels to the tile's width.
"""

import math

import numpy as np

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.fusion import Group
from tensormill.ir.value import Value
from tensormill.tensors import F32, I32, U8, Array, DType, ceil_div
from tensormill_codegen.formula import Element, Epilogue, Expression, Formula
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.kernels import blocks
from tensormill_codegen.views import View

# A multiple of every processor's.
_STORED_WIDTH = 32
_SIGN_BITS = np.array(0x80808080, np.uint32).view(I32)


def _in_panels(array: Array, width: int) -> Array:
    """Move the first axis to the end in pieces of that width, the last filled up with zeros."""
    padded = np.pad(array, [(0, -len(array) % width), *[(0, 0)] * (array.ndim - 1)])
    return np.ascontiguousarray(np.moveaxis(padded.reshape(-1, width, *array.shape[1:]), 1, -1))


def _words(op: top.InBlocks) -> Array:
    """Return rows, blocks and words."""
    levels = constant_array(op.levels)
    if op.grid:
        # Four bytes hold eight levels in their order, and are to hold the first four in low halves.
        first, second = np.moveaxis(levels.reshape(-1, 2, 2), 1, 0)
        levels = np.stack([first & 15 | second << 4, first >> 4 | second & 0xF0], -1)
    return np.ascontiguousarray(levels, U8).reshape(*op.scales.shape, -1).view(I32)


def _packed(context: CpuContext, op: top.InBlocks) -> blocks.Packed:
    width, offset = blocks.tile_shape(context.cpu).width, blocks.offset_of(context.cpu, op.grid)

    def stored(part: Value) -> View:
        def pack() -> View:
            is_levels = part is op.levels
            array = (
                _words(op) if is_levels else np.broadcast_to(constant_array(part), op.scales.shape)
            )
            source = context.view(panels := top.Constant(_in_panels(array, _STORED_WIDTH)))
            source = source.split(last := array.ndim, _STORED_WIDTH // width, width)
            source = source.axes((0, last, *range(1, last), last + 1))
            out, steps = View.dense(source.dtype, source.shape), list[Value]()
            steps.append(Element(source.dtype, 0))
            if is_levels and not (op.grid or offset):  # they are stored with 128 added
                steps += [signs := top.Constant(_SIGN_BITS), top.Xor(steps[0], signs)]
            context.write(Epilogue(Formula(Expression(*steps), (source,)), out), panels)
            return out.restrided((ceil_div(len(array), width), *out.shape[2:]), out.strides[1:])

        return context.once((blocks.Packed, part, op.scales.shape, op.bits), pack)

    zeros = stored(op.zeros) if constant_array(op.zeros).any() else None
    return blocks.Packed(stored(op.levels), stored(op.scales), zeros, op.grid, offset)


def lower_blocks(context: CpuContext, group: Group, op: top.InBlocks) -> str:
    packed, epilogue = _packed(context, op), context.epilogue(group, range(op.rank))
    if isinstance(op, top.BlockRows):
        context.run(blocks.BlockLookup(context.view(op.indices), packed, epilogue), op)
        return f"{op.bits}-bit look-up"
    if isinstance(op, top.BlockMatmul):
        context.run(blocks.BlockGemm(context.view(op.x), packed, epilogue), op)
        return f"gemm of {op.bits}-bit weights"
    assert isinstance(op, top.IntBlockMatmul)
    rows = math.prod(op.shape[:-1])

    def by_rows(x: Value) -> View:
        """View an operand as rows, blocks and their elements, which are then neighbours."""
        shape = (rows, *x.shape[-2:])
        found = context.view(x).reshaped(shape)
        if found is None or (shape[-1] > 1 and found.words(2) is None):
            found = context.converted(x, x.dtype, tuple(range(x.rank))).reshaped(shape)
        assert found is not None
        return found

    x = by_rows(op.x)

    def sums(factor: int, dtype: DType) -> View:
        def compute() -> View:
            context.run(blocks.BlockSums(x, out := View.dense(dtype, x.shape[:2]), factor), op)
            return out

        return context.once((x, factor, dtype), compute)

    words = x.words(2)
    assert words is not None
    starts = sums(-packed.offset, I32) if packed.offset else None
    plain = sums(-1, F32) if packed.zeros else None
    context.run(blocks.IntBlockGemm(words, by_rows(op.steps), starts, plain, packed, epilogue), op)
    return f"int8 gemm of {op.bits}-bit weights"
