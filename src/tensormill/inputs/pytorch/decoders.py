"""This module gives a decoder of transformers plain tensors on each side, for export.

The cache is a list of each layer's keys and values, which a step only appends to. So a session can
keep it in place. An encoder goes into the same graph. The keys and values that its result gives are
appended to a second cache, so it works in the one run that has a source, and is idle in the rest.
"""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from transformers.cache_utils import Cache, DynamicLayer, EncoderDecoderCache
from transformers.masking_utils import bidirectional_mask_function, eager_mask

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
    position_bias: torch.Tensor | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Attend with an axis for the heads that share their keys, so that those are not copied."""
    grouped = query.unflatten(1, (key.shape[1], -1))
    scores = grouped @ key[:, :, None].transpose(-1, -2) * (scaling or query.shape[-1] ** -0.5)
    if softcap:
        scores = torch.tanh(scores / softcap) * softcap
    if position_bias is not None:
        scores = scores + position_bias.unflatten(1, (key.shape[1], -1))
    if attention_mask is not None:
        scores = scores + attention_mask[:, :, None]
    mixed = scores.softmax(-1) @ value[:, :, None]
    return mixed.permute(0, 3, 1, 2, 4).flatten(2, 3), None


def _mask(**given: Any) -> Any:
    """Leave out a mask that allows everything, whose size would not count the keys in a cache."""
    is_plain = given["mask_function"] is bidirectional_mask_function
    return None if is_plain and given.get("attention_mask") is None else eager_mask(**given)


transformers.AttentionInterface.register(_ATTENTION, _attention)
transformers.AttentionMaskInterface.register(_ATTENTION, _mask)


class _Appending(DynamicLayer):  # type: ignore[misc]
    """This is one layer's cache."""

    def __init__(self, rows: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.rows, self.is_initialized = list(rows), True

    def get_seq_length(self) -> int:
        return self.rows[0].shape[1]  # type: ignore[no-any-return]

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        self.rows = [torch.cat([old, new[0]], 1) for old, new in zip(self.rows, (keys, values))]
        return tuple(x[None] for x in self.rows)


def _cache(rows: Sequence[torch.Tensor]) -> Any:
    for x in rows[1:]:
        torch._check(x.shape[1] == rows[0].shape[1])
    return Cache(layers=[*map(_Appending, zip(rows[::2], rows[1::2]))])


def _rows(cache: Any) -> list[torch.Tensor]:
    return [x for layer in cache.layers for x in layer.rows]


def _wrapped(positions: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    return positions % torch.full((), tokens.shape[0], dtype=positions.dtype)


class Decoder(torch.nn.Module):  # type: ignore[misc]
    """This takes one sequence's next tokens, and gives the logits at some of their positions."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, tokens: torch.Tensor, positions: torch.Tensor, past: Sequence[torch.Tensor]
    ) -> dict[str, Any]:
        cache, wanted = _cache(past), _wrapped(positions, tokens)
        result = self.model(
            input_ids=tokens[None], cache=cache, use_cache=True, logits_to_keep=wanted
        )
        return {"logits": result.logits[0], "present": _rows(cache)}


class EncoderWithDecoder(torch.nn.Module):  # type: ignore[misc]
    """This is such a decoder, which also takes a source: one text's tokens, or some windows."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        source: torch.Tensor,
        past: Sequence[torch.Tensor],
        past_source: Sequence[torch.Tensor],
    ) -> dict[str, Any]:
        encoded = self.model.get_encoder()(_batch(source))[0].flatten(0, 1)[None]
        cache = EncoderDecoderCache(_cache(past), Cache(layers=[]))
        cache.cross_attention_cache = _cache(past_source)
        wanted = _wrapped(positions, tokens)
        with self.model.get_output_embeddings().register_forward_pre_hook(
            lambda _, given: given[0][:, wanted]
        ):
            result = self.model(
                encoder_outputs=(encoded,),
                decoder_input_ids=tokens[None],
                cache=cache,
                use_cache=True,
            )
        return {
            "logits": result.logits[0],
            "present": _rows(cache.self_attention_cache),
            "present_source": _rows(cache.cross_attention_cache),
        }


def _batch(source: torch.Tensor) -> torch.Tensor:
    return source[None] if source.ndim == 1 else source


def _first_rows(cache: Any, count: int) -> list[torch.Tensor]:
    kept = (x for layer in cache.layers for x in (layer.keys, layer.values))
    return [x[0, :, :count].contiguous() for x in kept]


def with_example(
    model: Any, tokens: torch.Tensor, earlier: int, source: torch.Tensor | None
) -> tuple[torch.nn.Module, dict[str, Any]]:
    """Return the decoder, and its inputs for the tokens after the first few.

    It is refused unless it gives what the model itself does for all the tokens at once.
    """
    own, crossing = (Cache(layer_class_to_replicate=DynamicLayer) for _ in range(2))
    rest = tokens[earlier:]
    example: dict[str, Any] = {"tokens": rest, "positions": torch.arange(len(rest))}
    with torch.no_grad():
        try:
            if source is None:
                decoder, whole = Decoder(model), model(tokens[None], cache=own, use_cache=True)
                example |= {"past": _first_rows(own, earlier)}
            else:
                both = {"cache": EncoderDecoderCache(own, crossing), "use_cache": True}
                whole = model(_batch(source), decoder_input_ids=tokens[None], **both)
                example |= {"source": source, "past": _first_rows(own, earlier)}
                decoder, example["past_source"] = (
                    EncoderWithDecoder(model),
                    _first_rows(crossing, 0),
                )
            model.set_attn_implementation(_ATTENTION)
            found, scale = decoder(**example)["logits"], float(whole.logits.abs().max())
            torch.testing.assert_close(found, whole.logits[0, earlier:], rtol=0, atol=1e-3 * scale)
        except Exception as error:  # each architecture has its own ways to fail
            cause = " ".join(str(error).split())[:200]
            raise UnsupportedError(
                f"{type(model).__name__} does not give its own logits with plain attention and a"
                f" plain cache: {cause}",
                "give the module itself to tensormill.compile, with use_cache=False",
            ) from error
    if source is not None:  # PyTorch would take a size of 0 or 1 to be fixed
        example["past_source"] = _first_rows(crossing, 2)
    return decoder, example
