"""This module replaces the exporter's ONNX where that does not compute what PyTorch does."""

from typing import Any

import torch
from onnxscript import ir, opset18
from onnxscript.function_libs.torch_lib.ops import nn

op: Any = opset18  # its annotations are for scripts, not for tracing


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Translate attention so that a query that sees no key, as with left padding, gives zeros."""
    result = nn.aten_scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    )
    if attn_mask is None:
        return result
    if attn_mask.dtype != ir.DataType.BOOL:
        attn_mask = op.Not(op.IsInf(attn_mask, detect_positive=0))
    seen = op.ReduceMax(op.Cast(attn_mask, to=ir.DataType.INT32), [-1])
    return op.Where(op.Cast(seen, to=ir.DataType.BOOL), result, op.CastLike(0, result))


TRANSLATIONS = {torch.ops.aten.scaled_dot_product_attention.default: _attention}
