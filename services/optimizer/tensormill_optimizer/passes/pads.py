"""This module folds explicit padding into the window op that reads it."""

from dataclasses import replace
from operator import add

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill_optimizer.rewriting import Uses, rules, scalar


def into_window(value: Value, uses: Uses) -> Value | None:
    """Fold a pad into the window op.

    The fill must be the window's own: zeros before a max pool are values, and can win.
    """
    if not (isinstance(value, top.WindowOp) and isinstance(pad := value.x, top.Pad)):
        return None
    if pad.symbols or scalar(pad.fill) != value.fill or any(pad.before[:2] + pad.after[:2]):
        return None
    before = tuple(map(add, value.before, pad.before[2:]))
    after = tuple(map(add, value.after, pad.after[2:]))
    return replace(value, x=pad.x, before=before, after=after)


fold_pads = rules(into_window)
