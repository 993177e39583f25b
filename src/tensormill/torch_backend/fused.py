"""This module spells out the fused operator of PyTorch's fast path, which cannot be exported."""

from typing import Any

import torch
from torch.nn import functional

_KEY_PADDING = 1


def spell_out(graph: torch.fx.GraphModule) -> None:
    fused = torch._transformer_encoder_layer_fwd
    for node in graph.graph.find_nodes(op="call_function", target=fused):
        node.target = _encoder_layer
    graph.recompile()


def _encoder_layer(x: torch.Tensor, width: int, heads: int, *arguments: Any) -> torch.Tensor:
    """Compute a `TransformerEncoderLayer`. Any element of the mask that is not 0 hides a key."""
    inward, outward, (is_gelu, norm_first, epsilon) = arguments[:2], arguments[2:4], arguments[4:7]
    norms, (mask, kind) = (arguments[7:9], arguments[9:11]), arguments[15:]
    seen = None if mask is None else (mask[:, None, None] if kind == _KEY_PADDING else mask) == 0

    def attend(x: torch.Tensor) -> torch.Tensor:
        parts = functional.linear(x, *inward).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(parts[0], parts[1], parts[2], seen)
        return functional.linear(torch.cat(mixed.unbind(1), -1), *outward)

    def feed_forward(x: torch.Tensor) -> torch.Tensor:
        activate = functional.gelu if is_gelu else functional.relu
        return functional.linear(
            activate(functional.linear(x, *arguments[11:13])), *arguments[13:15]
        )

    for part, norm in zip((attend, feed_forward), norms):
        if norm_first:
            x = x + part(functional.layer_norm(x, (width,), *norm, epsilon))
        else:
            x = functional.layer_norm(x + part(x), (width,), *norm, epsilon)
    return x
