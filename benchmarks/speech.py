"""Race Whisper against ONNX Runtime with a cache, on one recording of up to 30 seconds.

The peer's folder is from `optimum-cli export onnx --model openai/whisper-tiny --no-post-process
--task automatic-speech-recognition-with-past FOLDER`. Both sides share the code for the sound and
for the tokens.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import tensormill
from figures import row
from tensormill.checks import peer
from tensormill.common import timing
from tensormill.tensors import Array, Tensors

FILES = "encoder_model", "decoder_model", "decoder_with_past_model"


class PeerSession:
    """This does in ONNX Runtime what a `Session` does."""

    def __init__(self, runs: list[Any], context: int, spectrogram: Array) -> None:
        encode, self._first, self._later = runs
        self._encoded = encode({"input_features": spectrogram[None]})["last_hidden_state"]
        self._cache: Tensors = {}
        self.context, self._skipped = context, 0

    def rewind(self, count: int) -> None:
        """Keep the tokens, since the same ones come again."""
        self._skipped = count

    def feed(self, tokens: list[int]) -> Array:
        for token in tokens[self._skipped :]:
            given = {"input_ids": np.array([[token]])}
            if self._cache:
                outputs = self._later(given | self._cache)
            else:
                outputs = self._first(given | {"encoder_hidden_states": self._encoded})
            logits = outputs.pop("logits")
            self._cache |= {n.replace("present", "past_key_values"): x for n, x in outputs.items()}
        self._skipped = 0
        return np.asarray(logits[0, -1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", type=Path)
    parser.add_argument("peer", type=Path)
    parser.add_argument("--model", default="hf://openai/whisper-tiny")
    parser.add_argument("--precision", action="append", choices=["f32", "w4", "w8"])
    args = parser.parse_args()
    row("Precision", "Threads", "Seconds", "Against ONNX Runtime in f32", "Same text")
    row(*["---"] * 5)
    for precision in args.precision or ["f32"]:
        with tempfile.TemporaryDirectory() as folder:
            tensormill.compile(args.model, precision=precision).save(
                bundle := Path(folder, "a.mill")
            )
            pairs = [[tensormill.load(bundle, threads=n) for _ in range(2)] for n in (1, 2)]
        for ours, theirs in pairs:
            runs = [peer.start(args.peer / f"{name}.onnx", ours.threads) for name in FILES]
            vars(theirs)["session"] = partial(PeerSession, runs, ours._language.context)
            engines = {
                name: partial(lambda x: "".join(x.generate(audio=args.audio)), model)
                for name, model in (("ours", ours), ("theirs", theirs))
            }
            is_same, seconds = engines["ours"]() == engines["theirs"](), timing.race(engines, 3)
            ratio = timing.speedup(seconds["ours"], seconds["theirs"])
            cells = f"{median(seconds['ours']):.2f}", f"{ratio:.2f}x", "yes" if is_same else "no"
            row(precision, str(ours.threads), *cells)


if __name__ == "__main__":
    main()
