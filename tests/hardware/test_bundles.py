"""Runs the bundles from `benchmarks/gpu.py build` on this machine's GPU.

GPU_BUNDLES names their folder, which is build/gpu by default.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensormill

pytestmark = pytest.mark.gpu
FOLDER = Path(os.environ.get("GPU_BUNDLES", "build/gpu"))
# Relative to the root mean square of what is expected.
TOLERANCES = {"f32": 2e-4, "f16": 2e-2}


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.mill")) or [FOLDER / "none.mill"], ids=lambda x: x.stem
)
def test_a_bundle_gives_what_is_expected_from_every_thread(path):
    model, inputs = tensormill.load(path), dict(np.load(path.with_suffix(".npz")))
    expected, tolerance = inputs.pop("expected").astype(float), TOLERANCES[path.stem[-3:]]
    with ThreadPoolExecutor(2) as threads:
        runs = [*threads.map(model.run, [inputs] * 3), model._profile(inputs)[0]]
    first, *others = (next(iter(outputs.values())) for outputs in runs)
    np.testing.assert_allclose(
        first, expected, tolerance, tolerance * np.sqrt((expected**2).mean())
    )
    assert all(np.array_equal(first, other) for other in others)
