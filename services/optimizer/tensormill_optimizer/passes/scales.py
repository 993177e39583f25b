"""This pass folds per-channel scales and shifts into the convolution or product before them.

That covers BatchNormalization, which is imported as a subtraction, a product and a sum.
"""

from dataclasses import replace

import numpy as np

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.value import Value
from tensormill_optimizer.rewriting import Uses, both_ways, rules

Linear = top.Conv | top.Matmul
# Adding and subtracting a huge number is a way to round, which merging the two would undo.
_LARGEST_CONSTANT = 1 << 14


def _is_per_channel(constant: Value, layer: Linear) -> bool:
    axis = 1 if isinstance(layer, top.Conv) else layer.rank - 1
    if not constant.is_constant or constant.rank > layer.rank:
        return False
    along_axis = top.with_rank(constant, layer.rank).shape[axis]
    fits = along_axis == constant.size and along_axis in (1, layer.shape[axis])
    return fits and bool((np.abs(constant_array(constant)) < _LARGEST_CONSTANT).all())


def _layer(value: Value, uses: Uses) -> tuple[Linear, Value | None] | None:
    """Return a linear op on constant weights and its bias, if nothing else reads either result."""
    candidates = both_ways(value) if isinstance(value, top.Add) else [(value, None)]
    for layer, bias in candidates:
        if (
            isinstance(layer, Linear)
            and layer.operands[1].is_constant
            and not layer.is_constant
            and uses.sole(layer, value)
            and (bias is None or _is_per_channel(bias, layer))
        ):
            return layer, bias
    return None


def _scale_weights(layer: Linear, scale: Value) -> Value:
    x, weight = layer.operands
    shape = (scale.size, *[1] * (weight.rank - 1)) if isinstance(layer, top.Conv) else (scale.size,)
    result = layer.with_operands([x, weight * top.reshape(scale, shape)])
    if layer.source:
        result.source = replace(layer.source, exact=False)
    return result


def _merged(bias: Value) -> Value:
    """Compute the bias now, or each link of a chain would compute all those before it."""
    return top.Constant(constant_array(bias))


def into_linear(value: Value, uses: Uses) -> Value | None:
    """Fold a scale or a shift into the linear op.

    It does not fire on integers, or on constants that are huge or not finite.
    """
    if not isinstance(value, top.Add | top.Sub | top.Mul) or value.dtype.kind != "f":
        return None
    for x, constant in [(value.x, value.y)] if isinstance(value, top.Sub) else both_ways(value):
        if not (found := _layer(x, uses)) or not _is_per_channel(constant, found[0]):
            continue
        layer, bias = found
        if isinstance(value, top.Mul):
            scaled = _scale_weights(layer, constant)
            return scaled if bias is None else scaled + _merged(bias * constant)
        shift = -constant if isinstance(value, top.Sub) else constant
        if bias is not None:
            return layer + _merged(bias + shift)
        if isinstance(value, top.Sub):
            return layer + shift
    return None


fold_scales = rules(into_linear)
