"""Race an ONNX decoder's sessions against ONNX Runtime with a cache, and print a Markdown table."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import tensormill
from figures import row
from language import GENERATED, ROUNDS, our_speeds
from tensormill.checks import peer


def peer_speeds(model: tensormill.Model, file: Path, length: int) -> tuple[float, float]:
    decoder, run = model._decoder, peer.start(file, model.threads)
    tokens = np.random.default_rng(0).integers(0, 1000, length + GENERATED)
    start = time.perf_counter()
    outputs = run(decoder.step(tokens[:length], 0) | decoder.empty_cache())
    read = time.perf_counter()
    for at in range(length, len(tokens)):
        outputs = run(decoder.step(tokens[at : at + 1], at) | decoder.cache_in(outputs))
    return length / (read - start), GENERATED / (time.perf_counter() - read)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--precision", action="append", choices=["f32", "w4", "w8"])
    parser.add_argument("--prompt", type=int, default=256)
    args = parser.parse_args()
    row("Precision", "Reading, tokens/s", "Generating, tokens/s")
    row(*["---"] * 3)
    for precision in args.precision or ["f32"]:
        with tempfile.TemporaryDirectory() as folder:
            tensormill.compile(args.model, precision=precision).save(
                bundle := Path(folder, "a.mill")
            )
            model = tensormill.load(bundle, threads=1)
        rounds = [
            (our_speeds(model, args.prompt), peer_speeds(model, args.model, args.prompt))
            for _ in range(ROUNDS)
        ]
        cells = (
            f"{median(x[n] for x, _ in rounds):.0f} ({median(x[n] / y[n] for x, y in rounds):.2f}x)"
            for n in range(2)
        )
        row(precision, *cells)


if __name__ == "__main__":
    main()
