"""This module decides which ops Vela takes.

It has no fallback of its own for TOSA, so the rest is kept from it.
"""

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.value import Value
from tensormill.tensors import I8, I32

_LONGEST_AXIS, _LARGEST_WINDOW, _LARGEST_STRIDE = 1 << 16, 64, 3


def channel_axis(x: Value) -> int:
    """Return the axis that comes last on the chip."""
    return 1 if x.rank == 4 else x.rank - 1


def obstacle(op: Value) -> str | None:
    for x in (op, *op.operands):
        if x.dtype not in (I8, I32):
            return f"the chip has no {x.dtype}"
        if x.rank > 4 or max(x.shape, default=0) > _LONGEST_AXIS:
            return f"the chip takes up to 4 axes of up to {_LONGEST_AXIS:,}"
    if not op.rank:
        return "it is one number"
    match op:
        case top.IntConv() | top.IntMatmul() if not op.weight.is_constant:
            return "its weights are not constant"
        case top.IntConv() | top.Pool():
            return _window_obstacle(op)
        case top.IntMatmul():
            return None if op.size // op.shape[-1] <= _LONGEST_AXIS else "it has too many rows"
        case top.Requantize():
            return _requantize_obstacle(op)
        case top.Add() | top.Sub() | top.Max() | top.Min() if op.dtype == I32:
            alike = all(x.is_constant or x.shape == op.shape for x in op.operands)
            return None if alike else "the chip is not given broadcasts of computed tensors"
        case top.Reduce(combine="add") if op.dtype == I32:
            return None
        case top.Cast(x, to) if (x.dtype, to) == (I8, I32):
            return None
        case top.Transpose(x) if op.dtype == I8 and x.operands:
            return None
        case top.Reshape() | top.Concat() if not any(x.is_constant for x in op.operands):
            return None
    return f"the chip has no {op.op} of {op.dtype}"


def _window_obstacle(op: top.WindowOp) -> str | None:
    if op.rank != 4:
        return "the chip's windows have two axes"
    spans = op.spans
    if max(spans) > _LARGEST_WINDOW or max(op.strides) > _LARGEST_STRIDE:
        return (
            f"the chip's windows span up to {_LARGEST_WINDOW}, in strides up to {_LARGEST_STRIDE}"
        )
    if any(pad >= span for pad, span in zip(op.before + op.after, spans * 2)):
        return "a window sees only padding"
    if isinstance(op, top.Pool):
        is_plain = op.combine == "max" and op.dtype == I8 and max(op.dilations) == 1
        return None if is_plain else "the chip is only given the maximum of int8, undilated"
    assert isinstance(op, top.IntConv)
    if op.groups > 1 and not op.is_depthwise:
        return "the chip's convolutions have one group, or one for each channel"
    return None


def _requantize_obstacle(op: top.Requantize) -> str | None:
    if op.x.shape != op.shape:
        return "its scales broadcast it"
    channels = op.shape[axis := channel_axis(op)]
    for x in op.operands[1:]:
        is_by_channel = x.size == channels and top.with_rank(x, op.rank).shape[axis] == channels
        if not x.is_constant or not (x.size == 1 or is_by_channel):
            return "its scales are not by channel"
    if constant_array(op.multiplier).min() < 0:
        return "the chip has no negative scales"
    return None
