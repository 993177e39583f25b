"""This module checks a language model's sessions, and measures its quality and its speed."""

import math
import time
from collections.abc import Iterable

import numpy as np

from tensormill.runtime.decoders import SOURCE
from tensormill.runtime.language import Session
from tensormill.runtime.model import Model
from tensormill.tensors import Array, Tensors
from tensormill.v1.report_pb2 import LanguageReport
from tensormill_workers.checking import Checked

_TIMED_STEPS, _ROUNDS = 8, 2


def _session(model: Model, inputs: Tensors) -> Session:
    source = inputs.get(SOURCE)
    return model.session(source if source is None or source.ndim == 1 else source[0])


def check_session(model: Model, inputs: Tensors, checked: Checked) -> None:
    """Require of a session the same bits as of plain runs that hand the cache on."""
    decoder, session, source = model._decoder, _session(model, inputs), inputs.get(SOURCE)
    cache, tokens = decoder.empty_cache(), decoder.tokens_in(inputs)[: session.context]
    for piece in filter(len, np.split(tokens[: 5 if decoder.has_branches else 12], [3, 4, 5])):
        plain = model.run(decoder.step(piece, len(session), source, every_position=False) | cache)
        cache, source = decoder.cache_in(plain), None
        if session.feed(piece).tobytes() != decoder.logits_in(plain)[-1].tobytes():
            checked.fail("the logits change when a session holds the cache")


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(float) - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def quality(model: Model, results: Iterable[tuple[Tensors, Tensors]]) -> LanguageReport:
    """Compare the binary's outputs with the float model's, which come second in each pair."""
    divergences, agreeing = [], []
    for pair in results:
        ours, theirs = (_log_softmax(model._decoder.logits_in(outputs)) for outputs in pair)
        divergences += [*np.where(np.exp(theirs) > 0, np.exp(theirs) * (theirs - ours), 0).sum(-1)]
        agreeing += [*(ours.argmax(-1) == theirs.argmax(-1))]
    return LanguageReport(
        divergence=max(float(np.nan_to_num(np.mean(divergences), nan=np.finfo(float).max)), 0),
        agreement=float(np.mean(agreeing)),
        positions=len(agreeing),
    )


def speed(model: Model, inputs: Tensors) -> LanguageReport:
    decoder, session = model._decoder, _session(model, inputs)
    tokens = decoder.tokens_in(inputs)[: session.context]
    steps = min(_TIMED_STEPS, len(tokens) // 2)
    prompt, reading, stepping = tokens[: len(tokens) - steps], list[float](), list[float]()
    for _ in range(_ROUNDS):
        session.rewind(len(session))
        for piece in prompt, *tokens[len(prompt) :, None]:
            start = time.perf_counter()
            session.feed(piece)
            (reading if piece is prompt else stepping).append(time.perf_counter() - start)
    own = (x for name, x in decoder.empty_cache().items() if SOURCE not in name)
    return LanguageReport(
        prompt_tokens_per_second=len(prompt) / min(reading),
        generated_tokens_per_second=1 / float(np.median(stepping or reading)),
        prompt_tokens=len(prompt),
        cache_bytes_per_token=sum(x.itemsize * math.prod(filter(None, x.shape)) for x in own),
        context=session.context,
    )
