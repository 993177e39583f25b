"""This module checks a language model's sessions, and measures its quality and its speed."""

import time

import numpy as np

from tensormill.runtime.model import Model
from tensormill.tensors import I64, Array, Tensors
from tensormill.v1.report_pb2 import LanguageReport
from tensormill_workers.checking import Checked

_TIMED_STEPS, _ROUNDS = 8, 2


def check_session(model: Model, inputs: Tensors, checked: Checked) -> None:
    """Require of a session the same bits as of plain runs that hand the cache on."""
    session, tokens = model.session(), inputs["tokens"]
    past = {name: x[:0] for name, x in inputs.items() if name.startswith("past.")}
    for piece in filter(len, np.split(tokens[:12], [3, 4, 5])):
        plain = model.run({"tokens": piece, "positions": np.arange(len(piece), dtype=I64), **past})
        past = {name: plain[name.replace("past", "present")] for name in past}
        if session.feed(piece, every_position=True).tobytes() != plain["logits"].tobytes():
            checked.fail("the logits change when a session holds the cache")


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(float) - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def measure(model: Model, inputs: Tensors, found: Array, expected: Array) -> LanguageReport:
    ours, theirs = _log_softmax(found), _log_softmax(expected)
    terms = np.where(np.exp(theirs) > 0, np.exp(theirs) * (theirs - ours), 0)
    session, tokens = model.session(), inputs["tokens"]
    steps = min(_TIMED_STEPS, len(tokens) // 2)
    prompt, reading, stepping = tokens[: len(tokens) - steps], list[float](), list[float]()
    for _ in range(_ROUNDS):
        session.rewind(len(session))
        for piece in prompt, *tokens[len(prompt) :, None]:
            start = time.perf_counter()
            session.feed(piece)
            (reading if piece is prompt else stepping).append(time.perf_counter() - start)
    return LanguageReport(
        divergence=max(float(np.nan_to_num(terms.sum(-1).mean(), nan=np.finfo(float).max)), 0),
        agreement=float(np.mean(ours.argmax(-1) == theirs.argmax(-1))),
        positions=len(ours),
        prompt_tokens_per_second=len(prompt) / min(reading),
        generated_tokens_per_second=1 / float(np.median(stepping or reading)),
        prompt_tokens=len(prompt),
        cache_bytes_per_token=sum(
            x.dtype.itemsize * int(np.prod(x.shape[1:]))
            for name, x in inputs.items()
            if name.startswith("past.")
        ),
        context=session.context,
    )
