"""Compile a published Piper voice, and speak a sentence into a WAV file.

One bundle takes any text, and the model decides how long the sound is.
"""

import argparse
import json
import subprocess
import tempfile
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import tensormill

REPO, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "This voice was compiled once, and it can say anything."
SENTENCE = "ðˈɪs vˈɔɪs wʌz kəmpˈaɪld wˈʌns, ænd ɪt kæn sˈeɪ ˈɛnɪθˌɪŋ."  # noqa: RUF001


def phonemes(text: str) -> str:
    command = ["espeak-ng", "-q", "--ipa", "-v", "en-us", "--stdin"]
    done = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True)
    return ", ".join(done.stdout.strip().splitlines()) + "."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the WAV file to write")
    parser.add_argument("--text", help="what to say instead, which needs the program espeak-ng")
    args = parser.parse_args()

    config = json.loads(Path(hf_hub_download(REPO, f"{VOICE}.json")).read_bytes())
    numbers, settings = config["phoneme_id_map"], config["inference"]
    spoken = phonemes(args.text) if args.text else SENTENCE
    ids = [numbers[x][0] for x in "_".join(f"^{spoken}$") if x in numbers]
    scales = [settings[name] for name in ("noise_scale", "length_scale", "noise_w")]
    inputs = {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array(scales, np.float32),
    }

    with tempfile.TemporaryDirectory() as folder:
        tensormill.compile(f"hf://{REPO}/{VOICE}").save(Path(folder, "voice.mill"))
        model = tensormill.load(Path(folder, "voice.mill"), seed=1)
    sound = model.run(inputs)["output"].ravel()

    with wave.open(args.output, "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(rate := config["audio"]["sample_rate"])
        file.writeframes((sound / np.abs(sound).max() * 32767).astype("<i2").tobytes())
    print(f"Wrote {len(sound) / rate:.1f} s of speech to {args.output}")


if __name__ == "__main__":
    main()
