"""This module loads a language model's tokenizer."""

from tokenizers import Tokenizer

from tensormill.errors import InputError
from tensormill.v1.bundle_pb2 import Language


def tokenizer_of(language: Language) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_str(language.tokenizer)
    except Exception as error:  # the library has no class of its own
        raise InputError(
            f"the model's tokenizer.json cannot be read: {error}", "download it again"
        ) from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def encoded(language: Language, text: str) -> list[int]:
    """Return a text's tokens, or none if the model has no tokenizer."""
    return list(tokenizer_of(language).encode(text).ids) if language.tokenizer else []
