"""Compile pretrained transformers from their PyTorch modules, and compare with PyTorch.

It downloads about 600 MB. It exits with 1 unless every comparison passes, and the bundle also
matches on inputs that the build has not seen.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

import tensormill
from tensormill.checks.compare import TOLERANCE, deviation

T5, WAV2VEC = "google-t5/t5-small", "facebook/wav2vec2-base-960h"
# A module, and what makes inputs for it.
Case = tuple[str, nn.Module, Callable[[], dict[str, Any]]]


class DecoderStep(nn.Module):
    """This module decodes one more token.

    `past` has each layer's own keys and values, and those of the encoder.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, token: Tensor, states: Tensor, past: list[list[Tensor]]) -> dict[str, Any]:
        caches = (transformers.DynamicCache([x[at : at + 2] for x in past]) for at in (0, 2))
        result = self.model(
            decoder_input_ids=token,
            encoder_outputs=(states,),
            past_key_values=transformers.EncoderDecoderCache(*caches),
        )
        own = result.past_key_values.self_attention_cache.layers
        return {"logits": result.logits, "present": [[x.keys, x.values] for x in own]}


def cases() -> Iterator[Case]:
    t5 = transformers.T5ForConditionalGeneration.from_pretrained(T5, use_kernels=False)

    def tokens(count: int) -> Tensor:
        return torch.randint(3, 30_000, (1, count))

    def sentence() -> dict[str, Any]:
        return {"input_ids": tokens(32), "attention_mask": (torch.arange(32) < 27)[None].long()}

    def step() -> dict[str, Any]:
        earlier = t5(input_ids=tokens(32), decoder_input_ids=tokens(7))
        cache = earlier.past_key_values
        layers = zip(cache.self_attention_cache.layers, cache.cross_attention_cache.layers)
        past = [[own.keys, own.values, cross.keys, cross.values] for own, cross in layers]
        return {"token": tokens(1), "states": earlier.encoder_last_hidden_state, "past": past}

    yield f"{T5}, encoder", t5.encoder, sentence
    yield f"{T5}, decoder step", DecoderStep(t5), step
    speech = transformers.Wav2Vec2ForCTC.from_pretrained(WAV2VEC, use_kernels=False)
    yield WAV2VEC, speech, lambda: {"input_values": torch.randn(1, 32_000)}


def tensors_in(tree: object) -> list[np.ndarray]:
    return [x.numpy() for x in torch.utils._pytree.tree_leaves(tree)]


@torch.no_grad()
def main() -> int:
    torch.manual_seed(0)
    is_wrong = False
    print("| Model | Compile, s | Comparisons | Worst relative error |\n| --- | --- | --- | --- |")
    for name, module, make_inputs in cases():
        start = time.perf_counter()
        build = tensormill.compile(module.eval(), example_inputs=make_inputs())
        seconds = time.perf_counter() - start
        with tempfile.TemporaryDirectory() as folder:
            build.save(path := Path(folder, "model.mill"))
            model = tensormill.load(path)
        fresh = make_inputs()
        found = model.run(dict(zip((x.name for x in model.inputs), tensors_in(fresh), strict=True)))
        pairs = zip(found.values(), tensors_in(module(**fresh)), strict=True)
        worst = max(deviation(ours, theirs, TOLERANCE).worst for ours, theirs in pairs)
        verdicts = sorted({comparison["verdict"] for comparison in build.report["comparisons"]})
        print(f"| {name} | {seconds:.0f} | {', '.join(verdicts)} | {worst:.1e} |", flush=True)
        is_wrong |= verdicts != ["passed"] or worst > TOLERANCE
    return int(is_wrong)


if __name__ == "__main__":
    sys.exit(main())
