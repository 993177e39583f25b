"""This module exports the model of a Hugging Face repository. None of its own code is ever run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tensormill.checks.passages import TEXT
from tensormill.errors import InputError, UnsupportedError
from tensormill.inputs.pytorch.exporting import Exported, cause_of, export
from tensormill.inputs.pytorch.generative import AS_ONNX, context_of, export_generative
from tensormill.inputs.shapes import Ranges
from tensormill.tensors import LONGEST_AXIS

_ANY_BATCH = range(1, LONGEST_AXIS + 1)
# For a model that states no size, such as a ResNet.
_IMAGE_SIZE = 224


@contextmanager
def _quietly() -> Iterator[None]:
    level = transformers.logging.get_verbosity()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)


@_quietly()
def export_repository(
    repository: Path, shapes: Mapping[str, Sequence[Ranges]], folder: Path
) -> Exported:
    model, tokenizer = _loaded(repository)
    is_decoder = type(model).__name__ in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
    if is_decoder or (model.config.is_encoder_decoder and model.can_generate()):
        if shapes:
            raise InputError("a language model takes any length", "leave out --shape")
        return export_generative(model, tokenizer, repository, folder)
    if model.main_input_name == "pixel_values":
        size = getattr(model.config, "image_size", _IMAGE_SIZE)
        image = getattr(model.config, "num_channels", 3), *np.broadcast_to(size, 2).tolist()
        example = {"pixel_values": torch.randn(1, *image, generator=torch.Generator())}
        spans: Ranges = (_ANY_BATCH, *(range(n, n + 1) for n in image))
    elif model.main_input_name == "input_ids" and tokenizer is not None:
        longest = min(context_of(model), tokenizer.model_max_length)
        example = dict(tokenizer(TEXT, truncation=True, max_length=longest, return_tensors="pt"))
        spans = _ANY_BATCH, range(1, longest + 1)
    else:
        raise UnsupportedError(
            f"{type(model).__name__} takes neither images nor text, or has no tokenizer", AS_ONNX
        )
    return export(model, example, shapes or {name: [spans] for name in example}, folder)


def _loaded(repository: Path) -> tuple[Any, Any]:
    """Return the model and any tokenizer, with the classes that transformers itself has."""
    safely = {"trust_remote_code": False, "local_files_only": True}
    try:
        config = transformers.AutoConfig.from_pretrained(repository, **safely)
        kind = getattr(transformers, (config.architectures or [""])[0], None)
        if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
            raise ValueError(f"transformers has no architecture {config.architectures}")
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
            " transformers has. To compile an ONNX file in it, name that file",
        ) from error
    if missing := sorted(model[1]["missing_keys"]):
        raise InputError(
            f"the repository lacks {len(missing)} weight(s) of {kind.__name__},"
            f" such as {missing[0]!r}",
            "download it again, or mend the architecture in its config.json",
        )
    return model[0].eval(), tokenizer
