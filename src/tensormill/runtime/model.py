"""This module defines `tensormill.load`."""

import pkgutil
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tensormill import targets
from tensormill.common import limits
from tensormill.common.files import PathLike
from tensormill.common.timing import repeat
from tensormill.errors import InputError
from tensormill.runtime.bundle import Bundle
from tensormill.runtime.cpu import CpuEngine
from tensormill.runtime.decoders import Decoder, read_language
from tensormill.runtime.engine import CannotRun, Engine, LayerObserver
from tensormill.runtime.language import Session
from tensormill.runtime.statuses import PrecisionError
from tensormill.targets import host
from tensormill.tensors import (
    Signature,
    TensorInfo,
    Tensors,
    as_array,
    fit_inputs,
    format_ranges,
    format_shapes,
    not_finite,
    quoted,
)
from tensormill.v1.bundle_pb2 import Language

if TYPE_CHECKING:
    from tensormill.runtime.generating import Prompt, Writer


def load(
    path: PathLike, threads: int | None = None, seed: int | None = None, level: str = ""
) -> "Model":
    """Load a bundle. That runs its code, so load only bundles that you trust.

    Args:
        path: A `.mill` file.
        threads: How many threads share one run. By default, one for each core that this
            process may use, within any CPU quota. A GPU ignores it.
        seed: Makes random operators draw the same numbers again, run for run.
        level: For a `cpu:x86-64` bundle, the target whose code to run in place of the fastest.

    Raises:
        InputError: The bundle is damaged, too new, or for a device that this machine lacks.
    """
    if threads is None:
        threads = min(host.cores(), limits.MAX_THREADS)
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= limits.MAX_THREADS:
        raise InputError(f"threads is {threads!r}", f"give a number from 1 to {limits.MAX_THREADS}")
    if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed < 2**64):
        raise InputError(f"seed is {seed!r}", "give a whole number from 0 to 2**64 - 1")
    with Bundle(path, level=level) as bundle:
        model = Model(bundle, int(threads))
    if level not in ("", model.level):
        raise InputError(f"{bundle.label} has only code for {model.level}", "leave out the level")
    if seed is not None:
        model._seed(int(seed))
    return model


class Model:
    """This is a loaded bundle, from `tensormill.load`.

    Any number of threads may call `run` at once.
    """

    signatures: list[Signature]
    # Those of the first signature.
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    target: str
    # The target whose code runs. It differs only in a bundle for several processors.
    level: str
    threads: int

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.target, self.threads = bundle.manifest.target, threads
        if len(bundle.manifest.partitions) > 1 + bool(bundle.manifest.signatures[0].parts):
            raise InputError(
                f"{bundle.label} has several partitions",
                "upgrade tensormill: this version runs one accelerator and the CPU",
            )
        family = targets.families().get(bundle.manifest.partitions[0].target.partition(":")[0])
        if family is None:
            advice = "upgrade tensormill, or install the package that has that target"
            raise CannotRun(bundle.label, self.target, "that target is not known", advice)
        self._engine: Engine = pkgutil.resolve_name(family.engine)(bundle, threads)
        self._device = self._engine.device
        self.level = bundle.level if bundle.manifest.levels else self.target
        self._language_text = bundle.read(name) if (name := bundle.manifest.language) else b""
        self.signatures = [Signature([*x.inputs], [*x.outputs]) for x in self._engine.signatures]
        self.inputs, self.outputs = self.signatures[0].inputs, self.signatures[0].outputs

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model cannot be pickled: call tensormill.load in each process")

    def run(self, inputs: Mapping[str, Any]) -> Tensors:
        """Run the model, and return the outputs by name, as new arrays.

        The inputs' shapes choose the signature. On CUDA and ROCm, an input may be on the GPU
        already. The outputs then stay there too, for `torch.from_dlpack` and the like.

        Raises:
            InputError: An input has the wrong name, shape or type, holds an index that is out
                of range, or leads to an integer division by zero. Or a value reached a layer
                whose precision cannot hold it, such as NaN in int8.
        """
        if (share := getattr(self._engine, "shared", None)) and isinstance(inputs, Mapping):
            inputs = share(inputs)
        signature, arrays = self._fitted(inputs)
        try:
            return self._engine.run(signature, arrays)
        except PrecisionError as error:
            if bad := not_finite(arrays):
                cause = str(error).partition("\n")[0]
                raise PrecisionError(
                    f"input {quoted(bad)} holds NaN or infinity, and the run stopped at {cause}",
                    "mend the input, or compile the model in f32",
                ) from None
            raise

    def session(self, source: Any = None) -> Session:
        """Return a new, empty session of a language model.

        Args:
            source: For a model with an encoder, what that reads: tokens, or one window's
                spectrogram.
        """
        context = self._language.context
        assert isinstance(self._engine, CpuEngine)
        return Session(self._engine, self._decoder, context, source)

    def generate(
        self,
        prompt: "Prompt | None" = None,
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        audio: Any = None,
        language: str | None = None,
        task: str | None = None,
    ) -> Iterator[str]:
        """Yield a language model's answer in pieces, up to a stop token or the end of its context.

        Args:
            prompt: A text, or for a chat model, a list of messages with a `role` and a `content`.
            max_tokens: The most tokens to generate.
            temperature: 0 takes the likeliest token. This and the next three default to the
                repository's own.
            top_k: Draws from only so many of the likeliest tokens. 0 means all.
            top_p: Draws from the fewest tokens whose probabilities add up to this.
            repetition_penalty: Above 1, makes the tokens so far less likely.
            seed: Makes the draws repeat.
            audio: For a speech model, in place of a prompt: a sound file's path, or a pair of
                samples and their rate.
            language: The code of the language that is spoken, such as "fr". By default, the model
                tells.
            task: "transcribe", which is the default, or "translate" for English.

        Raises:
            InputError: It is no language model, or the prompt is longer than its context.
        """
        from tensormill.runtime.generating import Sampling, require_number

        own = self._language
        sampling = Sampling.of(
            own,
            seed,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            repetition_penalty=repetition_penalty,
        )
        require_number("max_tokens", 0 if max_tokens is None else max_tokens, Integral, 0)
        most = None if max_tokens is None else min(max_tokens, sys.maxsize)
        if not own.HasField("speech"):
            if prompt is None or not (audio is None and language is None and task is None):
                raise InputError(
                    "the model takes text", "give a prompt, and no audio, language or task"
                )
            return self._writer.answer(self.session, prompt, sampling, most)
        if audio is None or prompt is not None:
            raise InputError("the model takes speech", "give the sound with --audio, and no text")
        from tensormill.runtime.audio import log_mel, read_audio
        from tensormill.runtime.transcribing import Transcriber

        assert self._decoder.source
        _, bands, window = self._decoder.source.shape
        job = Transcriber(own, self._writer, self.session, window, language, task or "transcribe")
        heard = log_mel(read_audio(audio, own.speech.sample_rate), own.speech, bands, window)
        return self._writer.text(islice(job.tokens(heard, sampling), most))

    @cached_property
    def _decoder(self) -> Decoder:
        assert isinstance(self._engine, CpuEngine)
        if obstacle := (decoder := self._engine.decoder()).obstacle:
            raise InputError(f"the model has no sessions, since {obstacle}", "use `run`")
        return decoder

    @cached_property
    def _language(self) -> Language:
        if not self._language_text:
            raise InputError(
                "the bundle is not of a language model",
                "use `run`, or compile a decoder with a cache, and leave its lengths open",
            )
        return read_language(self._language_text)

    @cached_property
    def _writer(self) -> "Writer":
        from tensormill.runtime.generating import Writer

        return Writer(self._language)

    def _seed(self, seed: int) -> None:
        if isinstance(self._engine, CpuEngine):  # no other draws random numbers
            self._engine.seed(seed)

    def _profile(
        self, inputs: Mapping[str, Any], observe: LayerObserver | None = None
    ) -> tuple[Tensors, list[float]]:
        """Return the outputs, and the seconds that each layer took."""
        return self._engine.profile(*self._fitted(inputs), observe)

    def _time(self, inputs: Mapping[str, Any]) -> list[list[float]]:
        """Return the layers' seconds in a few runs. A device with no clock gives none."""
        if not self._device.has_clock:
            return []
        return repeat(lambda: self._profile(inputs)[1])

    def _fitted(self, inputs: Mapping[str, Any]) -> tuple[int, Tensors]:
        number = self._choose(inputs)
        return number, fit_inputs(inputs, self._engine.signatures[number].inputs)

    def _choose(self, inputs: Mapping[str, Any]) -> int:
        """Return the signature's number.

        Any fault but that of the shapes is left to `fit_inputs`.
        """
        if len(every := self._engine.signatures) == 1:
            return 0
        names = [info.name for info in every[0].inputs]
        if not (names and isinstance(inputs, Mapping) and inputs.keys() == set(names)):
            return 0
        given = [(name, as_array(name, inputs[name]).shape) for name in names]
        for number, signature in enumerate(every):
            if all(info.takes(shape) for info, (_, shape) in zip(signature.inputs, given)):
                return number
        choices = (
            " ".join(f"{x.name}={format_ranges(a.range for a in x.axes)}" for x in signature.inputs)
            for signature in every
        )
        raise InputError(
            f"this build has no signature for {format_shapes(given)}",
            f"pad the inputs to one of these: {'; '.join(choices)}",
        )
