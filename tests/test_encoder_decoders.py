"""Models with an encoder and a decoder, for text and for speech, give what transformers does."""

from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
import transformers

import tensormill
from forking import cli
from repositories import byte_tokenizer
from support import assert_close, loaded, thorough, verdicts
from tensormill import InputError
from tensormill.checks.passages import babble
from tensormill.runtime.audio import log_mel, read_audio
from tensormill.v1.bundle_pb2 import Speech

RATE = 16000
# The text's tokens come first, and the timestamps last.
STOP, START, ENGLISH, FRENCH, TRANSLATE, TRANSCRIBE, NO_TIMESTAMPS = range(258, 265)
LAYERS = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 64))
}
TEXT_MODELS = {
    "T5": {"d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2, "tie_word_embeddings": False},
    "Bart": LAYERS | {"init_std": 0.5, "max_position_embeddings": 100, "forced_eos_token_id": None},
}


@pytest.mark.parametrize("kind", thorough("T5", "Bart"))
def test_a_text_model_answers_as_transformers_does(kind, tmp_path):
    torch.manual_seed(0)
    ids = {"vocab_size": 258, "pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    config = getattr(transformers, f"{kind}Config")(d_model=32, **TEXT_MODELS[kind], **ids)
    source = getattr(transformers, f"{kind}ForConditionalGeneration")(config).eval()
    source.generation_config.suppress_tokens = [0, 1, *range(96, 258)]  # all but plain letters
    source.save_pretrained(tmp_path)
    tokenizer, build = byte_tokenizer(tmp_path), tensormill.compile(tmp_path)
    model, asked = loaded(build), tokenizer.encode("What is this?")
    assert verdicts(build) == ["passed"] * 4
    answer = source.generate(torch.tensor([asked]), max_new_tokens=20, do_sample=False)[0]
    expected = tokenizer.decode(answer, skip_special_tokens=True)
    assert expected and "".join(model.generate("What is this?", max_tokens=20)) == expected

    tokens, session = np.arange(len(asked) + 30), model.session(reused := np.array(asked))
    reused[:] = 5
    session.feed(tokens[: len(asked)] + 1)  # as many as the source has, which must stay
    session.rewind(len(asked))
    found = [session.feed(piece, every_position=True) for piece in np.split(tokens, [1, 2])]
    logits = source(torch.tensor([asked]), decoder_input_ids=torch.tensor(tokens)[None]).logits
    assert_close(np.concatenate(found), logits[0].detach().numpy(), 2e-4)
    with pytest.raises(InputError, match="needs a source"):
        model.session()
    with pytest.raises(InputError, match="takes text"):
        model.generate(audio="speech.wav")


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    """Its window is one second."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("whisper")
    ids = {"decoder_start_token_id": START, "eos_token_id": STOP, "pad_token_id": STOP}
    ids["bos_token_id"] = STOP
    sizes = {"max_source_positions": 50, "max_target_positions": 24, "num_mel_bins": 20}
    config = transformers.WhisperConfig(
        vocab_size=NO_TIMESTAMPS + 52, d_model=32, init_std=0.4, **LAYERS, **sizes, **ids
    )
    source = transformers.WhisperForConditionalGeneration(config).eval()
    source.generation_config = transformers.GenerationConfig(
        lang_to_id={"<|en|>": ENGLISH, "<|fr|>": FRENCH},
        task_to_id={"transcribe": TRANSCRIBE, "translate": TRANSLATE},
        no_timestamps_token_id=NO_TIMESTAMPS,
        max_initial_timestamp_index=5,
        # Those from 96 up are parts of characters.
        suppress_tokens=[0, 1, *range(96, STOP), *range(START, NO_TIMESTAMPS)],
        begin_suppress_tokens=[STOP],
        is_multilingual=True,
        max_length=24,
        **ids,
    )
    source.save_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor(feature_size=20, chunk_length=1)
    extractor.save_pretrained(folder)
    tokenizer = byte_tokenizer(folder)
    (build := tensormill.compile(folder)).save(bundle := folder / "speech.mill")
    model = tensormill.load(bundle)
    return SimpleNamespace(**locals())


def transcript(whisper, samples, task="transcribe", **options):
    is_long = len(samples) > RATE
    whole = {"truncation": False, "padding": "longest"} if is_long else {}
    features = whisper.extractor(samples, sampling_rate=RATE, return_tensors="pt", **whole)
    ids = whisper.source.generate(**features, return_timestamps=is_long, task=task, **options)[0]
    return whisper.tokenizer.decode(ids[ids < STOP])


@pytest.mark.parametrize(
    ("seconds", "options"),
    [(0.6, {}), (1, {"language": "fr", "task": "translate"}), (4.3, {}), (7, {"language": "en"})],
)
def test_speech_of_any_length_is_transcribed_as_transformers_does(whisper, seconds, options):
    samples = babble(RATE, int(seconds * RATE))
    expected = transcript(whisper, samples, **options)
    assert expected and verdicts(whisper.build) == ["passed"] * 4
    assert "".join(whisper.model.generate(audio=(samples, RATE), **options)) == expected


def test_the_command_transcribes_a_file(whisper, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", samples := babble(RATE, 9000), RATE, "FLOAT")
    done = cli("generate", whisper.bundle, "--audio", path, "--language", "fr")
    assert done.stdout == transcript(whisper, samples, language="fr") + "\n"


@pytest.mark.parametrize("count", [1, 7000, 40_123])
def test_the_spectrogram_is_that_of_transformers(count):
    samples, speech = (
        babble(RATE, count),
        Speech(sample_rate=RATE, frame_samples=400, hop_samples=160),
    )
    whole = {"truncation": False, "padding": "longest"} if count > RATE else {}
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1)
    expected = extractor(samples, sampling_rate=RATE, **whole)["input_features"][0]
    assert_close(log_mel(samples, speech, 80, 100), expected, 1e-4)


@pytest.mark.parametrize(
    ("rate", "channels", "kind", "container"),
    [
        (8000, 1, "ULAW", "WAV"),
        (11025, 1, "PCM_U8", "WAV"),
        (44100, 2, "PCM_16", "WAV"),
        (48000, 6, "PCM_24", "WAVEX"),
        (96000, 2, "DOUBLE", "RF64"),
    ],
)
def test_a_file_of_any_rate_and_encoding_gives_the_same_sound(
    rate, channels, kind, container, tmp_path
):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate) * np.hanning(rate) / 2

    samples = np.repeat(tone(rate)[:, None], channels, 1)
    soundfile.write(path := tmp_path / "sound", samples, rate, kind, format=container)
    assert np.abs(read_audio(path, RATE) - tone(RATE)).max() < 0.02


def test_what_is_no_speech_is_refused(whisper, tmp_path):
    (text := tmp_path / "text.wav").write_text("This is no sound.")
    soundfile.write(empty := tmp_path / "empty.wav", np.zeros(0), RATE)
    sound = np.zeros(100), RATE
    for options, words in (
        ({"audio": text}, "cannot be read as sound"),
        ({"audio": empty}, "has no sound"),
        ({"audio": tmp_path / "missing.wav"}, "missing.wav"),
        ({"audio": np.zeros(100)}, "a pair of its samples"),
        ({"audio": (np.zeros(100, np.int64), RATE)}, "int64"),
        ({"audio": (np.full(100, 3000.0), RATE)}, "scale them"),
        ({"audio": (np.full(100, np.nan), RATE)}, "NaN"),
        ({"audio": (np.zeros(100), 16)}, "16 samples a second"),
        ({"audio": sound, "language": "German"}, "choose from en, fr"),
        ({"audio": sound, "task": "sing"}, "choose from transcribe, translate"),
        ({"prompt": "Hello"}, "takes speech"),
    ):
        with pytest.raises(InputError, match=words):
            whisper.model.generate(**options)
