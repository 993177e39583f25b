"""Measure what quantizing ResNet-18 costs, through the command line with its default checks.

It exits with 1 if a figure is over its budget. The images are made up, which changes no cost.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from compile_cost import compile_once

FLAGS = ["--precision=int8", "--resize=256", "--mean=0.485,0.456,0.406", "--std=0.229,0.224,0.225"]
# Two runs with the same memory still differ by this much, with when the peak is sampled.
MEMORY_NOISE = 1.05


def make_images(folder: Path, count: int) -> Path:
    folder.mkdir()
    for index in range(count):
        coarse = np.random.default_rng(index).integers(0, 256, (24, 32, 3), np.uint8)
        Image.fromarray(coarse).resize((500, 375)).save(folder / f"{index}.jpg", quality=90)
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with resnet18.onnx")
    model = parser.parse_args().models / "resnet18.onnx"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few, many = (make_images(folder / str(count), count) for count in (100, 1000))
        first = compile_once(model, folder, *FLAGS, "--calibration", few)
        again = compile_once(model, folder, *FLAGS, "--calibration", few, "--method=percentile")
        (folder / "fresh").mkdir()
        large = compile_once(model, folder / "fresh", *FLAGS, "--calibration", many)
    figures = [
        ("100 images, s", first.seconds, 45),
        ("Its peak memory, GB", first.peak_bytes / 1e9, 1.5),
        (
            "Peak memory with 1,000 images, against that",
            large.peak_bytes / first.peak_bytes,
            MEMORY_NOISE,
        ),
        ("Time for another method, against the first", again.seconds / first.seconds, 0.5),
    ]
    print("| Figure | Measured | Budget |\n| --- | --- | --- |")
    for label, value, budget in figures:
        print(f"| {label} | {value:.3g} | {budget} |")
    return int(any(value >= budget for _, value, budget in figures))


if __name__ == "__main__":
    sys.exit(main())
