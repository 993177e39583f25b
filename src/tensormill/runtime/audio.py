"""This module reads sound, and turns it into the log-mel spectrogram that Whisper takes."""

import os
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from tensormill.common.files import open_file, refuse_lfs_pointer
from tensormill.errors import InputError
from tensormill.tensors import F32, Array
from tensormill.v1.bundle_pb2 import Speech

# So many samples, or frames, go at once, which bounds the memory that a long recording takes.
_SAMPLES, _FRAMES = 1 << 20, 4096
# Float sound may pass 1 by some way. Beyond this it has the scale of integers.
_LOUDEST = 16
_RATES = range(1000, 1_000_001)
# Slaney's mel scale is linear up to 1 kHz, which is its 15th step, and logarithmic above.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27
_HIGHEST_HERTZ = 8000
# In powers of ten: the least power of all, and the most by which one lies under the loudest.
_FLOOR, _DEPTH = -10, 8
_FORMS = "give the path of a sound file, or a pair of its samples from -1 to 1 and their rate"


def read_audio(audio: Any, rate: int) -> Array:
    """Return a file's or a pair's sound in one channel, at that sample rate."""
    if not isinstance(audio, str | os.PathLike):
        return _resampled(*_samples_and_rate(audio), rate, "the audio")
    with open_file(audio, "audio file") as file:
        refuse_lfs_pointer(file.read(64), label := repr(str(audio)))
        file.seek(0)
        try:
            with soundfile.SoundFile(file) as sound:
                blocks = sound.blocks(_SAMPLES, dtype="float32", always_2d=True)
                return _resampled(blocks, sound.samplerate, rate, label)
        except soundfile.LibsndfileError as error:
            raise InputError(
                f"{label} cannot be read as sound: {error.error_string}",
                "convert it to WAV, as with `ffmpeg -i FILE speech.wav`",
            ) from None


def _samples_and_rate(audio: Any) -> tuple[list[Array], float]:
    if not (isinstance(audio, tuple) and len(audio) == 2 and isinstance(audio[1], Real)):
        raise InputError("the audio is neither a path nor samples and then their rate", _FORMS)
    samples = np.asarray(audio[0])
    if samples.dtype == np.int16:
        samples = samples / F32.type(1 << 15)
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2):
        raise InputError(f"the samples are {samples.dtype} of the shape {samples.shape}", _FORMS)
    if samples.ndim == 2 and samples.shape[1] > len(samples):
        raise InputError("the samples have more channels than instants", "put the channels last")
    return [samples.reshape(len(samples), *samples.shape[1:] or [1])], float(audio[1])


def _resampled(blocks: Iterable[Array], given: float, rate: int, label: str) -> Array:
    if not _RATES[0] <= given <= _RATES[-1]:
        raise InputError(
            f"{label} has {given:g} samples a second", f"give {_RATES[0]} to {_RATES[-1]}"
        )
    parts: Iterable[Array] = (block.mean(1, F32) for block in blocks)
    nothing = np.zeros(0, F32)
    if given != rate:
        stream = soxr.ResampleStream(given, rate, 1)
        parts = [*map(stream.resample_chunk, parts), stream.resample_chunk(nothing, last=True)]
    samples = np.concatenate([nothing, *parts])
    if not (samples.size and np.isfinite(samples).all()):
        cause = "holds NaN or infinity" if samples.size else "has no sound"
        raise InputError(f"{label} {cause}", "record or convert it again")
    if (peak := np.abs(samples).max()) > _LOUDEST:
        raise InputError(f"{label} has samples of up to {peak:g}", "scale them to -1..1")
    return samples


def _filters(speech: Speech, bands: int) -> Array:
    """Return triangles of equal area that are evenly spaced in mels, with a column for each."""
    mels = np.linspace(0, _KNEE_MELS + np.log(_HIGHEST_HERTZ / _KNEE_HERTZ) / _LOG_STEP, bands + 2)
    corners = _KNEE_HERTZ * np.where(
        mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp((mels - _KNEE_MELS) * _LOG_STEP)
    )
    hertz = np.fft.rfftfreq(speech.frame_samples, 1 / speech.sample_rate)
    triangles = (
        np.interp(hertz, (low, peak, high), (0, 2 / (high - low), 0))
        for low, peak, high in sliding_window_view(corners, 3)
    )
    return np.stack([*triangles], 1).astype(F32)


def log_mel(samples: Array, speech: Speech, bands: int, least_frames: int) -> Array:
    """Return the spectrogram, with a column for each frame. A short sound ends in silence."""
    size, hop = speech.frame_samples, speech.hop_samples
    whole = np.pad(samples, (0, max(least_frames * hop - len(samples), 0)))
    frames = sliding_window_view(np.pad(whole, size // 2, "reflect"), size)[::hop]
    window, filters = np.hanning(size + 1)[:-1].astype(F32), _filters(speech, bands)
    powers = np.zeros((bands, len(whole) // hop), F32)
    heard = min((len(samples) + size) // hop + 1, powers.shape[1])
    for start in range(0, heard, _FRAMES):
        part = slice(start, min(start + _FRAMES, heard))
        spectra = np.fft.rfft(frames[part] * window)
        # Not by `@`, whose library's threads would then spin beside the model's.
        powers[:, part] = np.einsum("tf,fb->bt", spectra.real**2 + spectra.imag**2, filters)
    levels = np.log10(np.maximum(powers, 10.0**_FLOOR))
    return np.asarray(np.maximum(levels, levels.max() - _DEPTH) / 4 + 1)
