"""This module reads a decoder's tokenizer, chat template and defaults from a repository's files."""

import json
import mmap
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensormill.common.files import PathLike, open_file
from tensormill.common.messages import from_dict
from tensormill.common.text_files import read_text
from tensormill.errors import InputError
from tensormill.inputs import hub
from tensormill.runtime.decoders import language_json, read_language
from tensormill.runtime.tokenizing import tokenizer_of
from tensormill.v1.bundle_pb2 import Language

_TOKENIZER, _TEMPLATE = "tokenizer.json", "chat_template.jinja"
_SETTINGS = (
    "config.json",
    "genai_config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
)
_CONTEXTS = ("max_position_embeddings", "n_positions", "context_length")
# What transformers takes where a repository says nothing.
_TOP_K = 50


def stored_form(given: PathLike | Language) -> bytes:
    """Return the settings as JSON. They are given as such a file, or as a repository's folder."""
    if isinstance(given, str | os.PathLike) and os.path.isdir(given):  # noqa: PTH112
        if not Path(given, _TOKENIZER).exists():
            raise InputError(f"{str(given)!r} has no {_TOKENIZER}", "give the model's own folder")
        given = language_in(Path(given))
    elif not isinstance(given, Language):
        given = read_language(read_text(given, "generation settings").encode())
    return language_json(given)


def folder_beside(model: PathLike) -> Path | None:
    """Return the folder of an ONNX decoder's tokenizer: its own, or that above one named `onnx`."""
    is_remote = isinstance(model, str) and model.startswith(hub.SCHEME)
    path = hub.download(str(model))[0] if is_remote else Path(model).absolute()
    # The names of a decoder's outputs, as protobuf writes them. Parsing would copy all the weights.
    with open_file(path, "model") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        if data.rfind(b"\n\x06logits") < 0 or not re.search(rb"\n.present[._]", data, re.DOTALL):
            return None
    count = 2 if path.parent.name == "onnx" else 1
    with suppress(InputError):  # sessions need no settings, and `--generation` gives the cause
        if is_remote:
            hub.download_beside(str(model), (_TOKENIZER, _TEMPLATE, *_SETTINGS), count)
        for folder in (x for x in path.parents[:count] if (x / _TOKENIZER).exists()):
            tokenizer_of(language_in(folder))
            return folder
    return None


def language_in(folder: Path) -> Language:
    try:
        found = _described(folder)
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"the settings in {str(folder)!r} are not as transformers writes them: {error!r}",
            "download them again",
        ) from None
    return from_dict(Language, found, f"the generation settings in {str(folder)!r}")


def _json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, "settings")) if path.exists() else {}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{str(path)!r} is not JSON: {error}", "download it again") from None


def _context(given: dict[str, Any]) -> Any:
    """Return the context. Past its original one, LongRoPE turns all the earlier keys anew."""
    rope = given.get("rope_parameters") or given.get("rope_scaling") or {}
    if rope.get("rope_type", rope.get("type")) in ("longrope", "su"):
        return (given | rope)["original_max_position_embeddings"]
    return next((given[key] for key in _CONTEXTS if key in given), 0)


def _described(folder: Path) -> dict[str, Any]:
    config, builder, generation, named, own = (_json(folder / name) for name in _SETTINGS)
    layers = config, builder.get("model", {}), builder.get("search", {}), generation
    given = {key: x for layer in layers for key, x in layer.items() if x is not None}
    tokenizer = _json(folder / _TOKENIZER)
    spelled = {
        name: x["content"] if isinstance(x, dict) else x
        for name, x in (named | own).items()
        if name.endswith("_token") and isinstance(x, str | dict)
    }
    template = own.get("chat_template") or ""
    if (folder / _TEMPLATE).exists():
        template = read_text(folder / _TEMPLATE, "chat template")
    elif isinstance(template, list):
        template = {x["name"]: x["template"] for x in template}["default"]
    stops = given.get("eos_token_id", [])
    added = tokenizer.get("added_tokens", [])
    closing = [x["id"] for x in added if x["content"] == spelled.get("eos_token")]
    starts = ("decoder_start_token_id", "forced_bos_token_id") * bool(
        given.get("is_encoder_decoder")
    )
    return {
        "tokenizer": json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":"))
        * bool(tokenizer),
        "chat_template": template,
        "special_tokens": spelled,
        "stop_tokens": sorted({*(stops if isinstance(stops, list) else [stops]), *closing}),
        "context": _context(given),
        "temperature": (given.get("temperature") or 1) if given.get("do_sample") else 0,
        "top_k": given.get("top_k", _TOP_K),
        "top_p": given.get("top_p") or 1,
        "repetition_penalty": given.get("repetition_penalty") or 1,
        "start_tokens": [given[key] for key in starts if key in given],
        "suppressed_tokens": given.get("suppress_tokens"),
        "suppressed_first_tokens": given.get("begin_suppress_tokens"),
    }
