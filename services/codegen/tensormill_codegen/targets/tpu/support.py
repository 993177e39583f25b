"""This module decides which unit of a chip runs an op, if any does."""

import operator

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.runtime.tpu import isa
from tensormill.targets.chips import VECTOR_OPS, logic
from tensormill.tensors import BOOL, is_float
from tensormill.v1.npu_pb2 import Chip
from tensormill_codegen.npu.half_precision import operands_read
from tensormill_codegen.targets.tpu.layers import is_copy
from tensormill_codegen.targets.tpu.tables import FUNCTIONS

PRODUCTS = top.Convolution | top.Matmul | top.IntMatmul
MOVES = top.ViewOp | top.Concat | top.Pad


def product_type(op: Value) -> str:
    """Return a product's type as a chip's description names it, if it has a name there."""
    dtype = operands_read(op)[0].dtype
    is_plain_integer = isinstance(op, top.Conv | top.Matmul) and not is_float(dtype)
    return f"wrapping {dtype}" if is_plain_integer else isa.MATRIX_TYPES.get(dtype.name, dtype.name)


def is_on_matrix(op: Value | None, chip: Chip) -> bool:
    return isinstance(op, PRODUCTS) and not (_is_depthwise(op) and not _vector_obstacle(op, chip))


def obstacle(chip: Chip, op: Value) -> str | None:
    for x in (op, *op.operands):
        if x.dtype not in isa.DTYPES:
            return f"the chip has no {x.dtype}"
    if isinstance(op, top.WindowOp) and op.rank > 4:
        return "the chip's windows have at most two axes"
    if chip.generated and (beyond := _beyond_logic(op, chip)):
        return beyond
    if is_on_matrix(op, chip):
        kind = product_type(op)
        return None if kind in chip.matrix.cycles else f"the matrix unit does not multiply {kind}"
    return None if isinstance(op, MOVES) else _vector_obstacle(op, chip)


def _beyond_logic(op: Value, chip: Chip) -> str | None:
    for x in (op, *op.operands):
        if x.dtype.itemsize == 2:
            return f"the chip has no {x.dtype}"
    match op:
        case top.WindowOp():
            reaches = map(operator.mul, op.window, op.dilations)
            if max(*reaches, *op.strides, *op.before, *op.after) >> logic.WINDOW_BITS:
                return f"the chip's windows, strides and pads are below {1 << logic.WINDOW_BITS}"
            if isinstance(op, top.Conv):
                return "the chip convolves only quantized tensors"
        case top.Reduce() if op.x.rank > logic.RANK:
            return f"the chip reduces tensors of at most {logic.RANK} axes"
        case top.Reduce(x, axes) if any(x.shape[n] >> logic.size_bits(chip) for n in axes):
            return f"the chip reduces axes that are shorter than {1 << logic.size_bits(chip):,}"
    is_logical = op.dtype == BOOL and not isinstance(op, MOVES) and not is_copy(op)
    return "the chip does not compute booleans" if is_logical else None


def _is_depthwise(op: Value) -> bool:
    return isinstance(op, top.Convolution) and op.is_depthwise


def _vector_obstacle(op: Value, chip: Chip) -> str | None:
    name = "depthwise" if _is_depthwise(op) else "lookup" if op.op in FUNCTIONS else op.op
    if name not in (*chip.vector.ops, *isa.GUARDS):
        return f"the vector unit has no {name}" if name in VECTOR_OPS else f"no tpu has {name}"
    for x in (op, *op.operands):
        kind = "f32" if is_float(x.dtype) else "int32"
        if x.dtype != BOOL and kind not in chip.vector.types:
            return f"the vector unit does not compute in {kind}"
    match op:
        case top.Div() if not is_float(op.dtype):
            return "the vector unit does not divide integers"
        case top.Cast(x, to) if is_float(x.dtype) and to.kind in "iu":
            return "the vector unit rounds a float to an integer only by quantizing"
        case top.Requantize(rounds_twice=True):
            return "the vector unit rounds only once"
        case top.Reduce(combine="mul"):
            return "the vector unit does not reduce by multiplying"
    return None
