"""This module has the text and the sound that a language model is compared on."""

import numpy as np

from tensormill.tensors import F32, Array

TEXT = (
    "The harbour was quiet that morning. Two fishing boats had come in before dawn, and their crews"
    " were sorting the catch on the quay. A woman from the museum asked them how the winter had"
    " been. They told her that the storms had kept them ashore for 19 days in January, which was"
    " longer than any of them could remember. She wrote it down, thanked them, and walked back up"
    " the hill to open the doors for the first visitors."
)
# How many of its tokens are used, and how many of those are in the cache before the rest come.
SAMPLE_TOKENS, EARLIER_TOKENS = 80, 16


def made_up_tokens(vocabulary: int) -> list[int]:
    """Return what stands in for the text where there is no tokenizer."""
    return [n * 7 % vocabulary for n in range(SAMPLE_TOKENS)]


def babble(rate: int, count: int) -> Array:
    """Return so many samples of a voice that makes vowels and pauses, and says no words."""
    seconds = np.arange(count) / rate
    pitch = 130 + 25 * np.sin(1.3 * seconds)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    formants = 550 + 250 * np.sin(9 * seconds), 1600 + 600 * np.sin(7 * seconds)
    voice = sum(
        np.sin(n * phase) / (1 + np.square((n * pitch - formant) / 120))
        for n in range(1, 24)
        for formant in formants
    )
    hiss = np.random.default_rng(0).normal(0, 0.003, count)
    return np.asarray(0.1 * voice * np.maximum(np.sin(19 * seconds) + 0.4, 0) + hiss, F32)
