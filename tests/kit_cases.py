"""Records what the tests run on the lane model or on lavapipe, so that a real GPU can repeat it."""

import itertools
import re
import zipfile

import gpu as kit
import tensormill
from tensormill.runtime.model import load

# By the narrowest float in the graph. Sums go in another order there, which can round one the
# other way.
TOLERANCES = {b"xbf16>": 3e-2, b"xf16>": 4e-3, b"": 2e-5}


def record(folder, test, monkeypatch):
    """Make each run of a loaded CUDA or Vulkan bundle a case of the kit in that folder."""
    numbers = itertools.count()

    def recording(path, threads=None):
        model = load(path, threads)
        if not model.target.startswith(("cuda", "vulkan")):
            return model
        if any(x.dtype.name == "bfloat16" for x in (*model.inputs, *model.outputs)):
            return model  # NumPy alone has no such type
        with zipfile.ZipFile(path) as archive:
            graphs = (x for x in archive.namelist() if re.match("stages/(?!kernels|assem)", x))
            text = b"".join(map(archive.read, graphs))
        tolerance = next(x for dtype, x in TOLERANCES.items() if dtype in text)
        content, run = path.read_bytes(), model.run

        def recorded(inputs):
            outputs, name = run(inputs), re.sub(r"\W+", "-", f"{test}-{next(numbers)}")
            case = kit.run.case_of(inputs, outputs, tolerance)
            kit.pack(content, folder / "cases" / name, case)
            return outputs

        model.run = recorded
        return model

    monkeypatch.setattr(tensormill, "load", recording)
