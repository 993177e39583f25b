"""This module finds out whether a graph is a decoder, and gives it inputs of a real text."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensormill.checks import passages
from tensormill.errors import InputError
from tensormill.ir import sizes, work
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.ir.states import decoder_of, following_first, states_of
from tensormill.runtime.decoders import SOURCE, Decoder
from tensormill.runtime.tokenizing import encoded
from tensormill.tensors import LONGEST_AXIS, Tensors, fit_inputs
from tensormill.v1.bundle_pb2 import Language
from tensormill_frontend.open_axes import with_typical_sizes
from tensormill_frontend.reader import Imported

# How far a step's logits may be from those of the same token in a prompt, against their spread.
# A graph that quantizes its activations itself rounds the two differently.
_STEP_ERROR, _QUANTIZED_STEP_ERROR = 0.02, 0.5
_FEWEST_TOKENS = 4


class NoDecoder(Exception):
    """The text says why a session cannot drive the graph."""


class Recognized(NamedTuple):
    imported: Imported
    language: Language
    inputs: Tensors


def as_decoder(imported: Imported, language: Language, given: Tensors | None) -> Recognized:
    """Return the model with samples of a prompt and a later step, or raise `NoDecoder`.

    What each input is for follows from its name, so this proves it: a step after a cache must give
    what the same token does in a prompt.
    """
    graph, decoder = imported.graph, decoder_of(imported.graph)
    if decoder.obstacle or (decoder.source and given is None):
        raise NoDecoder(decoder.obstacle or "its encoder needs --inputs")
    assert decoder.logits
    number, first = next(iter(states_of(graph).items()))
    longest = sizes.bounds([*graph.outputs.values()][number].shape[first.axis])[1]
    rows = sizes.bounds(graph.inputs[first.input].shape[first.axis])[1]
    stated = max(language.context, 0) or LONGEST_AXIS
    language.context = min(stated, longest, rows + 1, decoder.most("mask"))
    ids = encoded(language, passages.TEXT) or passages.made_up_tokens(decoder.logits.shape[-1])
    tokens = np.array(
        [*language.start_tokens, *ids][: min(passages.SAMPLE_TOKENS, language.context)]
    )
    if (most := min(len(tokens), decoder.most("tokens"))) < _FEWEST_TOKENS:
        raise NoDecoder(f"it takes only {most} token(s) at a time")
    count = min(passages.EARLIER_TOKENS, most // 2)
    prompt = decoder.step(tokens[: count + 2], 0, (given or {}).get(SOURCE)) | decoder.empty_cache()
    try:
        logits = decoder.logits_in(whole := evaluate(graph, fit_inputs(prompt, decoder.inputs)))
        # If it can be, the step's token is not the prompt's last, so a look ahead would show.
        back = min(len(logits), 2)
        count += 2 - back
        cache = _rewound(graph, decoder, whole, count, back)
        step = decoder.step(tokens[count : count + 1], count) | cache
        found, expected = (
            decoder.logits_in(evaluate(graph, fit_inputs(step, decoder.inputs)))[-1],
            logits[-back],
        )
    except InputError as error:
        cause = str(error).partition("\n")[0]
        raise NoDecoder(f"it fails on a prompt or the step after one: {cause}") from None
    limit = _QUANTIZED_STEP_ERROR if work.int8_fraction(graph) else _STEP_ERROR
    is_finite = np.isfinite(expected)
    if not (found - expected)[is_finite].std() <= limit * expected[is_finite].std():
        raise NoDecoder("a step does not give the logits that the same token does in a prompt")
    if given is None:
        given = decoder.step(tokens[count:][:most], 0 if decoder.has_branches else count) | cache
        graph = with_typical_sizes(graph, {name: x.shape for name, x in given.items()})
    return Recognized(replace(imported, graph=graph, small_samples=[step, prompt]), language, given)


def _rewound(graph: Graph, decoder: Decoder, outputs: Tensors, rows: int, more: int) -> Tensors:
    cache, names = decoder.cache_in(outputs), [*graph.outputs]
    following = {names[number] for number in following_first(graph)}
    for name, (output, axis) in decoder.states.items():
        if output in following:
            if cache[name].shape[axis] != rows + more:
                raise NoDecoder(f"its output {output!r} does not get a row for each token")
            cache[name] = cache[name].take(range(rows), axis)
    return cache
