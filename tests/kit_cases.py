"""Records what the tests run on the lane model or on lavapipe, so that a real GPU can repeat it."""

import itertools
import re
import zipfile

import gpu as kit
import tensormill
from tensormill.runtime.model import load

# Sums go in another order there, which can round a half the other way.
TOLERANCES = {False: 2e-5, True: 4e-3}


def record(folder, test, monkeypatch):
    """Make each run of a loaded CUDA or Vulkan bundle a case of the kit in that folder."""
    numbers = itertools.count()

    def recording(path, threads=None):
        model = load(path, threads)
        if not model.target.startswith(("cuda", "vulkan")):
            return model
        with zipfile.ZipFile(path) as archive:
            has_halves = b"f16" in archive.read("stages/kernels.mlir")
        content, run = path.read_bytes(), model.run

        def recorded(inputs):
            outputs, name = run(inputs), re.sub(r"\W+", "-", f"{test}-{next(numbers)}")
            case = kit.run.case_of(inputs, outputs, TOLERANCES[has_halves])
            kit.pack(content, folder / "cases" / name, case)
            return outputs

        model.run = recorded
        return model

    monkeypatch.setattr(tensormill, "load", recording)
