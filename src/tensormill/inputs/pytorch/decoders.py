"""This module gives a decoder of transformers plain tensors on each side, for export.

The cache is a list of each layer's keys and values, with the positions on the first axis. So a step
only appends to it, and a session can keep it in place.
"""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from transformers.cache_utils import Cache, DynamicLayer
from transformers.masking_utils import eager_mask

from tensormill.errors import UnsupportedError

_ATTENTION = "tensormill"


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Attend with an axis for the heads that share their keys, so that those are not copied."""
    grouped = query.unflatten(1, (key.shape[1], -1))
    scores = grouped @ key[:, :, None].transpose(-1, -2) * (scaling or query.shape[-1] ** -0.5)
    if softcap:
        scores = torch.tanh(scores / softcap) * softcap
    if attention_mask is not None:
        scores = scores + attention_mask[:, :, None]
    mixed = scores.softmax(-1) @ value[:, :, None]
    return mixed.permute(0, 3, 1, 2, 4).flatten(2, 3), None


transformers.AttentionInterface.register(_ATTENTION, _attention)
transformers.AttentionMaskInterface.register(_ATTENTION, eager_mask)


class _Appending(DynamicLayer):  # type: ignore[misc]
    """This is one layer's cache."""

    def __init__(self, rows: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.rows, self.is_initialized = list(rows), True

    def get_seq_length(self) -> int:
        return self.rows[0].shape[0]  # type: ignore[no-any-return]

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        new = (x[0].transpose(0, 1) for x in (keys, values))
        self.rows = [torch.cat(pair) for pair in zip(self.rows, new)]
        return tuple(x.transpose(0, 1)[None] for x in self.rows)


class Decoder(torch.nn.Module):  # type: ignore[misc]
    """This takes one sequence's next tokens, and gives the logits at some of their positions."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, tokens: torch.Tensor, positions: torch.Tensor, past: Sequence[torch.Tensor]
    ) -> dict[str, Any]:
        for x in past[1:]:
            torch._check(x.shape[0] == past[0].shape[0])
        layers = [*map(_Appending, zip(past[::2], past[1::2]))]
        result = self.model(
            input_ids=tokens[None],
            cache=Cache(layers=layers),
            use_cache=True,
            logits_to_keep=positions % torch.full((), tokens.shape[0], dtype=positions.dtype),
        )
        return {"logits": result.logits[0], "present": [x for layer in layers for x in layer.rows]}


def with_example(model: Any, tokens: torch.Tensor, earlier: int) -> tuple[Decoder, dict[str, Any]]:
    """Return the decoder, and its inputs for the tokens after the first few.

    It is refused unless it gives what the model itself does for all the tokens at once.
    """
    kind = type(model).__name__
    with torch.no_grad():
        try:
            whole = model(
                input_ids=tokens[None],
                cache=(cache := Cache(layer_class_to_replicate=DynamicLayer)),
                use_cache=True,
            )
            kept = (x for layer in cache.layers for x in (layer.keys, layer.values))
            past = [x[0, :, :earlier].transpose(0, 1).contiguous() for x in kept]
            rest = tokens[earlier:]
            example = {"tokens": rest, "positions": torch.arange(len(rest)), "past": past}
            model.set_attn_implementation(_ATTENTION)
            found = (decoder := Decoder(model))(**example)["logits"]
            scale = float(whole.logits.abs().max())
            torch.testing.assert_close(found, whole.logits[0, earlier:], rtol=0, atol=1e-3 * scale)
        except Exception as error:  # each architecture has its own ways to fail
            cause = " ".join(str(error).split())[:200]
            raise UnsupportedError(
                f"{kind} does not give its own logits with plain attention and a plain cache:"
                f" {cause}",
                "give the module itself to tensormill.compile, with use_cache=False",
            ) from error
    return decoder, example
