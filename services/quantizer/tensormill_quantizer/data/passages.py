"""This module cuts a language model's calibration or validation text into passages."""

import numpy as np

from tensormill.errors import InputError
from tensormill.runtime.decoders import Decoder
from tensormill.runtime.tokenizing import tokenizer_of
from tensormill.store.blobs import BlobStore
from tensormill.tensors import I64
from tensormill.v1.bundle_pb2 import Language
from tensormill.v1.stages_pb2 import Data
from tensormill_quantizer.data import archives, texts
from tensormill_quantizer.data.reading import is_data, label_of
from tensormill_quantizer.data.rows import Rows

# The float model's logits are kept for each of these tokens, which limits their number.
_PASSAGES, _TOKENS = 8, 128
# That many characters hold a passage's tokens.
_CHARACTERS = 16 * _TOKENS


def read_passages(
    data: Data, decoder: Decoder, language: Language, blobs: BlobStore, notes: list[str]
) -> list[Rows]:
    """Return prompts that are spread over the data's text, or none if it is not text."""
    label = label_of(data)
    with archives.opened(blobs.path(data.content.sha256), data.name, label) as members:
        files = [x for x in members if is_data(x)]
        if not files or any(member.suffix in (".npz", ".npy") for member in files):
            return []
        text = "\n".join(texts.whole_text(x) for x in files if x.suffix in texts.SUFFIXES)
    if language.HasField("speech"):
        raise InputError(f"a speech model cannot use {label}", "leave it out: w8 and w4 need none")
    if not language.tokenizer:
        raise InputError(f"{label} is text", "give the tokenizer's folder with --generation")
    tokenizer, found, at = tokenizer_of(language), list[Rows](), 0
    length = min(_TOKENS, language.context, decoder.most("tokens")) - len(language.start_tokens)
    while at < len(text) and len(found) < _PASSAGES:
        pieces = tokenizer.encode(text[at : at + _CHARACTERS])
        ids = np.array(pieces.ids[:length], I64)
        if not len(ids):
            at += _CHARACTERS
            continue
        # With an encoder, the text is both what that reads and what the decoder is led through.
        tokens = np.array([*language.start_tokens, *ids], I64)
        inputs = decoder.step(tokens, 0, ids if decoder.source else None) | decoder.empty_cache()
        found.append(Rows.one(f"character {at + 1} of {label}", inputs))
        used = max(end for _, end in pieces.offsets[:length]) or _CHARACTERS
        at = max(at + used, len(text) * len(found) // _PASSAGES)
    if not found:
        raise InputError(f"{label} has no text", "give a .txt file, or a folder of them")
    notes.append(f"{label}: {len(found)} passage(s) of up to {length} tokens were taken from it")
    return found
