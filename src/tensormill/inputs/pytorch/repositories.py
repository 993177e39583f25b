"""This module exports the model of a Hugging Face repository. None of its own code is ever run."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tensormill.common.messages import to_dict
from tensormill.errors import InputError, UnsupportedError
from tensormill.inputs.pytorch.decoders import with_example
from tensormill.inputs.pytorch.exporting import Exported, cause_of, export
from tensormill.inputs.pytorch.open_axes import axis_name
from tensormill.inputs.shapes import CONDITIONS_KEY, Ranges, SizeCondition
from tensormill.runtime.language import METADATA_KEY
from tensormill.tensors import LONGEST_AXIS
from tensormill.v1.bundle_pb2 import Language

# The comparisons and the report's divergence are made on this.
_TEXT = (
    "The harbour was quiet that morning. Two fishing boats had come in before dawn, and their crews"
    " were sorting the catch on the quay. A woman from the museum asked them how the winter had"
    " been. They told her that the storms had kept them ashore for 19 days in January, which was"
    " longer than any of them could remember. She wrote it down, thanked them, and walked back up"
    " the hill to open the doors for the first visitors."
)
_EARLIER, _SAMPLE_TOKENS, _LEAST_CONTEXT = 16, 80, 8
# What transformers takes where a repository says nothing.
_TOP_K = 50
_AS_ONNX = "export it to ONNX, or give the module itself to tensormill.compile"


def export_repository(
    repository: Path, shapes: Mapping[str, Sequence[Ranges]], folder: Path
) -> Exported:
    transformers.logging.disable_progress_bar()
    model, tokenizer = _loaded(repository)
    if type(model).__name__ in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values():
        if shapes:
            raise InputError("a language model takes any length", "leave out --shape")
        return _export_decoder(model, tokenizer, folder)
    if model.main_input_name != "input_ids" or tokenizer is None:
        raise UnsupportedError(
            f"{type(model).__name__} takes no text, or has no tokenizer", _AS_ONNX
        )
    longest = min(_context(model), tokenizer.model_max_length)
    example = dict(tokenizer(_TEXT, truncation=True, max_length=longest, return_tensors="pt"))
    every = {name: [(range(1, LONGEST_AXIS + 1), range(1, longest + 1))] for name in example}
    return export(model, example, shapes or every, folder)


def _loaded(repository: Path) -> tuple[Any, Any]:
    """Return the model and any tokenizer, with the classes that transformers itself has."""
    safely = {"trust_remote_code": False, "local_files_only": True}
    try:
        config = transformers.AutoConfig.from_pretrained(repository, **safely)
        kind = getattr(transformers, (config.architectures or [""])[0], None)
        if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
            raise ValueError(f"transformers has no architecture {config.architectures}")
        if config.is_encoder_decoder:
            raise UnsupportedError(f"{kind.__name__} is an encoder with a decoder", _AS_ONNX)
        if getattr(config, "quantization_config", None):
            raise UnsupportedError("its weights are quantized already", "compile the float model")
        model = kind.from_pretrained(  # type: ignore[attr-defined]
            repository,
            dtype=torch.float32,
            attn_implementation="eager",
            use_safetensors=True,
            output_loading_info=True,
            **safely,
        )
        tokenizer = None
        if any(
            (repository / name).exists() for name in ("tokenizer.json", "tokenizer_config.json")
        ):
            tokenizer = transformers.AutoTokenizer.from_pretrained(repository, **safely)
    except InputError:
        raise
    except Exception as error:  # its errors share no base class
        raise InputError(
            f"the repository cannot be read: {cause_of(error)}",
            "it needs a config.json and .safetensors weights, for an architecture that"
            " transformers has",
        ) from error
    if missing := sorted(model[1]["missing_keys"]):
        raise InputError(
            f"the repository lacks {len(missing)} weight(s) of {kind.__name__},"
            f" such as {missing[0]!r}",
            "download it again, or mend the architecture in its config.json",
        )
    return model[0].eval(), tokenizer


def _context(model: Any) -> int:
    return min(getattr(model.config, "max_position_embeddings", 0) or LONGEST_AXIS, LONGEST_AXIS)


def _steady_context(model: Any) -> int:
    """Hold rotary embeddings to the frequencies that they start with, and return how far those go.

    Beyond that, some kinds turn all the earlier keys anew, which a cache cannot.
    """
    context = _context(model)
    for module in model.modules():
        if (kind := getattr(module, "rope_type", None)) in ("dynamic", "longrope"):
            module.rope_type = "default"
        if kind == "longrope":
            context = min(context, model.config.rope_parameters["original_max_position_embeddings"])
    return context


def _export_decoder(model: Any, tokenizer: Any, folder: Path) -> Exported:
    if (context := _steady_context(model)) < _LEAST_CONTEXT:
        raise UnsupportedError(f"its context is only {context} tokens", _AS_ONNX)
    known = model.get_input_embeddings().num_embeddings
    ids = tokenizer.encode(_TEXT) if tokenizer else [n * 7 % known for n in range(_SAMPLE_TOKENS)]
    tokens = torch.tensor(ids[: min(_SAMPLE_TOKENS, context)])
    decoder, example = with_example(model, tokens, min(_EARLIER, len(tokens) // 2))
    shapes = {name: [(range(1, context + 1),)] for name in ("tokens", "positions")} | {
        f"past.{number}": [(range(context), *(range(n, n + 1) for n in x.shape[1:]))]
        for number, x in enumerate(example["past"])
    }
    try:
        exported = export(decoder, example, shapes, folder)
    except UnsupportedError as error:
        cause = str(error).partition("\n")[0]
        raise UnsupportedError(
            f"{type(model).__name__} cannot be compiled: {cause}", "choose another architecture"
        ) from error

    axes = {axis_name(name, 0): (name, 0) for name in ("past.0", "tokens")}
    within = SizeCondition(f"{' + '.join(axes)} <= {context}", axes)
    proto = onnx.load(exported.path, load_external_data=False)
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    metadata[CONDITIONS_KEY] = json.dumps([*json.loads(metadata.get(CONDITIONS_KEY, "[]")), within])
    metadata[METADATA_KEY] = json.dumps(
        to_dict(_language(model, tokenizer, context)), sort_keys=True
    )
    onnx.helper.set_model_props(proto, metadata)
    onnx.save(proto, exported.path)
    return exported


def _language(model: Any, tokenizer: Any, context: int) -> Language:
    given = model.generation_config
    stops = given.eos_token_id if isinstance(given.eos_token_id, list) else [given.eos_token_id]
    language = Language(
        context=context,
        temperature=(given.temperature or 1) if given.do_sample else 0,
        top_k=_TOP_K if given.top_k is None else given.top_k,
        top_p=given.top_p or 1,
        repetition_penalty=given.repetition_penalty or 1,
    )
    if hasattr(tokenizer, "backend_tokenizer"):
        language.tokenizer = tokenizer.backend_tokenizer.to_str()
        language.chat_template = tokenizer.get_chat_template() if tokenizer.chat_template else ""
        named = tokenizer.special_tokens_map.items()
        language.special_tokens.update({name: x for name, x in named if isinstance(x, str)})
        stops = [*stops, tokenizer.eos_token_id]
    language.stop_tokens.extend(sorted(set(stops) - {None}))
    return language
