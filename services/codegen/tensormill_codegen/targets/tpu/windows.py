"""The chip takes window ops over two axes, and on a tile that has its halo."""

from tensormill.ir import top
from tensormill.runtime.tpu.isa import Window
from tensormill.tensors import Ints
from tensormill_codegen.targets.tpu.boxes import Box
from tensormill_codegen.views import View


def with_two_axes(view: View) -> View:
    return view.split(2, 1, view.shape[2]) if view.rank == 3 else view


def window(op: top.WindowOp, box: Box, read: Box) -> Window:
    """Return the window's settings for that part of the result, from that part of the operand."""

    def two(settings: Ints, absent: int) -> Ints:
        return (absent, *settings)[-2:]

    axes = zip(box[2:], read[2:], op.strides, op.before)
    pads = tuple(before + seen.start - at.start * stride for at, seen, stride, before in axes)
    fill = op.zero if isinstance(op, top.IntConv) else 0
    return Window(
        *two(op.window, 1), *two(op.strides, 1), *two(op.dilations, 1), *two(pads, 0), fill
    )  # type: ignore[call-arg]
