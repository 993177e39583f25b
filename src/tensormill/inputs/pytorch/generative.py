"""This module exports a model of transformers that generates text, with its settings."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers

from tensormill.checks import passages
from tensormill.errors import UnsupportedError
from tensormill.inputs.generation import language_in
from tensormill.inputs.pytorch.decoders import with_example
from tensormill.inputs.pytorch.exporting import Exported, cause_of, export
from tensormill.inputs.pytorch.open_axes import axis_name
from tensormill.inputs.shapes import CONDITIONS_KEY, Ranges, SizeCondition
from tensormill.runtime.audio import log_mel
from tensormill.runtime.decoders import SOURCE
from tensormill.tensors import LONGEST_AXIS
from tensormill.v1.bundle_pb2 import Language, Speech

AS_ONNX = "export it to ONNX, or give the module itself to tensormill.compile"
_LEAST_CONTEXT = 8
# For an answer whose positions are only relative, as T5's are. It ends one that repeats itself.
_LONGEST_ANSWER = 4096


def context_of(model: Any, otherwise: int = LONGEST_AXIS) -> int:
    names = "max_target_positions", "max_position_embeddings"
    stated = next(filter(None, (getattr(model.config, name, 0) for name in names)), otherwise)
    return min(stated, LONGEST_AXIS)


def export_generative(model: Any, tokenizer: Any, repository: Path, folder: Path) -> Exported:
    language = _language(model, tokenizer, folder / "settings")
    if (context := language.context) < _LEAST_CONTEXT:
        raise UnsupportedError(f"its context is only {context} tokens", AS_ONNX)
    for module in model.modules():  # within that context, these keep their first frequencies
        if getattr(module, "rope_type", None) in ("dynamic", "longrope"):
            module.rope_type = "default"
    ids = passages.made_up_tokens(model.get_output_embeddings().out_features)
    if tokenizer:
        ids = tokenizer.encode(passages.TEXT)
    source, shapes = None, dict[str, list[Ranges]]()
    if model.config.is_encoder_decoder:
        source, shapes[SOURCE] = _source(model, language, ids, repository)
        if not language.start_tokens:
            raise UnsupportedError("its settings have no decoder_start_token_id", "add it")
        if ids[0] != language.start_tokens[0]:
            ids = [language.start_tokens[0], *ids]
    tokens = torch.tensor(ids[: min(passages.SAMPLE_TOKENS, context)])
    earlier = min(passages.EARLIER_TOKENS, len(tokens) // 2)
    decoder, example = with_example(model, tokens, earlier, source)
    shapes |= {name: [(range(1, context + 1),)] for name in ("tokens", "positions")}
    for name, rows in ("past", range(context)), ("past_source", range(LONGEST_AXIS + 1)):
        for number, x in enumerate(example.get(name, ())):
            heads, _, size = (range(n, n + 1) for n in x.shape)
            shapes[f"{name}.{number}"] = [(heads, rows, size)]
    try:
        exported = export(decoder, example, shapes, folder)
    except UnsupportedError as error:
        cause = str(error).partition("\n")[0]
        raise UnsupportedError(
            f"{type(model).__name__} cannot be compiled: {cause}", "choose another architecture"
        ) from error
    needed = [_of_sum(f"<= {context}", ("past.0", 1), ("tokens", 0))]
    if source is not None:
        needed.append(_of_sum(">= 1", ("past_source.0", 1), (SOURCE, 0)))
    if language.HasField("speech"):  # it was traced on two windows, only so that the axis is open
        shapes[SOURCE] = [(range(2), *shapes[SOURCE][0][1:])]
    _add_conditions(exported.path, needed)
    return replace(exported, shapes=shapes, language=language)


def _source(
    model: Any, language: Language, ids: list[int], repository: Path
) -> tuple[torch.Tensor, list[Ranges]]:
    """Return an example of the encoder's input, and its shapes."""
    if model.main_input_name == "input_ids":
        return torch.tensor(ids[: context_of(model)]), [(range(context_of(model) + 1),)]
    settings = model.generation_config
    if not hasattr(settings, "no_timestamps_token_id"):
        raise UnsupportedError(
            f"the encoder of {type(model).__name__} takes neither text nor speech as Whisper's"
            " does, or its generation_config.json has no no_timestamps_token_id",
            AS_ONNX,
        )
    try:
        sound = transformers.WhisperFeatureExtractor.from_pretrained(repository)
    except OSError as error:
        raise UnsupportedError(cause_of(error), "add its preprocessor_config.json") from error
    bands, frames = sound.feature_size, sound.nb_max_frames
    is_multilingual = getattr(settings, "is_multilingual", True)
    spoken = getattr(settings, "lang_to_id", {}) if is_multilingual else {}
    speech = Speech(
        sample_rate=sound.sampling_rate,
        frame_samples=sound.n_fft,
        hop_samples=sound.hop_length,
        languages={name.strip("<|>"): token for name, token in spoken.items()},
        tasks=getattr(settings, "task_to_id", {}) if spoken else {},
        no_timestamps=settings.no_timestamps_token_id,
        frames_per_timestamp=frames // model.config.max_source_positions,
        latest_first_timestamp=getattr(settings, "max_initial_timestamp_index", None) or frames,
    )
    language.speech.CopyFrom(speech)
    samples = passages.babble(speech.sample_rate, frames * speech.hop_samples * 2 // 3)
    window = torch.from_numpy(log_mel(samples, speech, bands, frames))[None]
    return window, [(range(3), range(bands, bands + 1), range(frames, frames + 1))]


def _of_sum(relation: str, *axes: tuple[str, int]) -> SizeCondition:
    named = {axis_name(*axis): axis for axis in axes}
    return SizeCondition(f"{' + '.join(named)} {relation}", named)


def _add_conditions(path: Path, conditions: list[SizeCondition]) -> None:
    proto = onnx.load(path, load_external_data=False)
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    every = [*json.loads(metadata.get(CONDITIONS_KEY, "[]")), *conditions]
    onnx.helper.set_model_props(proto, metadata | {CONDITIONS_KEY: json.dumps(every)})
    onnx.save(proto, path)


def _language(model: Any, tokenizer: Any, folder: Path) -> Language:
    """Return the settings as transformers completes them, which may make a tokenizer.json."""
    folder.mkdir()
    model.config.to_json_file(folder / "config.json", use_diff=False)
    model.generation_config.to_json_file(folder / "generation_config.json")
    if hasattr(tokenizer, "backend_tokenizer"):
        tokenizer.save_pretrained(folder)
    language = language_in(folder)
    unstated = _LONGEST_ANSWER if model.config.is_encoder_decoder else LONGEST_AXIS
    language.context = min(language.context or LONGEST_AXIS, context_of(model, unstated))
    return language
