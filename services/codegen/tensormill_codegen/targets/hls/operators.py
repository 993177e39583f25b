"""This module estimates what an op costs on an FPGA.

These are rough figures for UltraScale+ at about 200 MHz.
"""

from collections.abc import Callable

from tensormill.ir import top
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.tensors import F64, is_float
from tensormill.tile.program import Load

# Cycles and DSP slices, in float32. An op that is in none of these is a function such as `exp`.
_FLOATS = {
    **dict.fromkeys(("add", "sub"), (4, 2)),
    "mul": (3, 3),
    **dict.fromkeys(("div", "sqrt", "rem"), (12, 0)),
    **dict.fromkeys(("cast", "quantize", "floor", "ceil", "round"), (3, 0)),
    **dict.fromkeys(("max", "min", "equal", "less", "less_equal"), (1, 0)),
    **dict.fromkeys(("require_number", "require_finite"), (1, 0)),
    **dict.fromkeys(("neg", "abs", "select", "bitcast"), (0, 0)),
}
_FUNCTION = 20, 12


def cost(op: Value) -> tuple[int, int]:
    """Return an op's cycles and its DSP slices."""
    if isinstance(op, Load) or not op.operands:
        return 0, 0
    if any(is_float(x.dtype) for x in (op, *op.operands)):
        cycles, dsps = _FLOATS.get(op.op, _FUNCTION)
        return (2 * cycles, 3 * dsps) if op.dtype == F64 else (cycles, dsps)
    match op:
        case top.Requantize():
            return 4, 4
        case top.Mul(x, y) if not (x.is_constant or y.is_constant):
            widest = max((n.x if isinstance(n, top.Cast) else n).dtype.itemsize for n in (x, y))
            return (1, 1) if widest <= 2 else (2, widest * widest // 5)
        case top.Div(_, y) | top.Rem(_, y):
            return 2 if y.is_constant else 8 * op.dtype.itemsize, 0
    return 0, 0


def longest_path(root: Value, ready: Callable[[Load], int | None]) -> int | None:
    """Return when a value is ready, from the loads that have a time, or None if it reads none."""
    times: dict[Value, int | None] = {}
    for x in post_order([root]):
        known = [time for operand in x.operands if (time := times[operand]) is not None]
        if isinstance(x, Load) and (time := ready(x)) is not None:
            known = [max(known, default=0) + time]
        times[x] = max(known) + cost(x)[0] if known else None
    return times[root]
