"""Measure a language model in w4 and w8, race it against llama.cpp, and print a Markdown table."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import tensormill
from compile_cost import compile_once
from figures import row

ROUNDS, GENERATED = 3, 64


def our_speeds(model: tensormill.Model, length: int) -> tuple[float, float]:
    """Return the tokens a second in reading a prompt, and in generating after it."""
    session, tokens = (
        model.session(),
        np.random.default_rng(0).integers(0, 1000, length + GENERATED),
    )
    start = time.perf_counter()
    session.feed(tokens[:length])
    read = time.perf_counter()
    for token in tokens[length:, None]:
        session.feed(token)
    return length / (read - start), GENERATED / (time.perf_counter() - read)


def peer_speeds(program: Path, file: str, threads: int, length: int) -> tuple[float, float]:
    """Return llama.cpp's, with the better of its two kinds of attention."""

    def best(*sizes: object) -> float:
        flags = ["-m", file, "-t", threads, "-fa", "0,1", "-r", 1, "-o", "json", *sizes]
        printed = subprocess.run(
            [program, *map(str, flags)], capture_output=True, check=True
        ).stdout
        return float(max(test["avg_ts"] for test in json.loads(printed)))

    return best("-p", length, "-n", 0), best("-p", 0, "-n", GENERATED, "-d", length)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="hf://HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", action="append", choices=["w4", "w8"])
    parser.add_argument("--llama-bench", type=Path, help="llama.cpp's program of that name")
    parser.add_argument("--gguf", action="append", default=[], metavar="PRECISION=FILE")
    args = parser.parse_args()
    files = dict(given.split("=", 1) for given in args.gguf)

    for precision in args.precision or ["w4", "w8"]:
        with tempfile.TemporaryDirectory() as folder:
            cost = compile_once(args.model, Path(folder), "--precision", precision)
            start, bundle = time.perf_counter(), Path(folder, "out.mill")
            models = {1: tensormill.load(bundle, threads=1)}
            loading, size = time.perf_counter() - start, bundle.stat().st_size
            models[2] = tensormill.load(bundle, threads=2)
        print(
            f"\n{precision}: {size / 1e6:.1f} MB, compiled in {cost.seconds:.0f} s and"
            f" {cost.peak_bytes / 1e9:.1f} GB, and loaded in {loading:.2f} s\n"
        )
        row("Threads", "Prompt", "Reading, tokens/s", "Generating, tokens/s")
        row(*["---"] * 4)
        for threads, length in (1, 256), (2, 256), (1, 2000), (2, 2000):
            ours, theirs = [], []
            for _ in range(ROUNDS if length < 1000 else 1):
                ours.append(our_speeds(models[threads], length))
                if args.llama_bench and precision in files:
                    theirs.append(peer_speeds(args.llama_bench, files[precision], threads, length))
            cells = (
                f"{median(x[n] for x in ours):.0f}"
                + (f" ({median(x[n] / y[n] for x, y in zip(ours, theirs)):.2f}x)" if theirs else "")
                for n in range(2)
            )
            row(str(threads), str(length), *cells)


if __name__ == "__main__":
    main()
