"""Damaged bundles, tables and archives are read as they were meant, or refused as bad input."""

import io
import json
import tarfile
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import tensormill
from support import RELEASED
from tensormill.common.files import read_npz
from tensormill.inputs.precision_table import read_table, table_of
from tensormill.runtime.bundle import Bundle
from tensormill.store.blobs import BlobStore
from tensormill.tensors import F32, TensorInfo
from tensormill.v1.stages_pb2 import Data
from tensormill_quantizer.data.reading import read_samples

BUNDLE = (RELEASED / "bundle-1.mill").read_bytes()
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
    ),
    max_leaves=4,
)


@pytest.fixture
def fuzz(request):
    """Runs a test on ten examples for each of `--graphs`."""
    many = settings(max_examples=10 * request.config.getoption("--graphs"))
    return lambda *strategies: lambda test: many(given(*strategies)(test))()


@st.composite
def damaged(draw, data):
    """Headers lie near the two ends, so most of the damage goes there."""
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(-400, 400) | st.integers(0, len(data))) % (len(data) or 1)
        new = draw(st.binary(max_size=4) | st.sampled_from([b"\xff" * 4, b"\0" * 4, b'"', b"\n"]))
        data[at : at + draw(st.sampled_from([len(new)] * 6 + [0, 9, len(data)]))] = new
    return bytes(data)


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return packed.getvalue()


def run(path):
    model = tensormill.load(path, threads=1)
    outputs = model.run({x.name: np.ones(x.shape, x.dtype) for x in model.inputs})
    return {name: x.tolist() for name, x in outputs.items()}


def test_a_damaged_bundle_gives_the_right_result_or_is_refused(fuzz, tmp_path):
    (path := tmp_path / "m.mill").write_bytes(BUNDLE)
    right = run(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    @st.composite
    def with_another_manifest(draw):
        holder = manifest = json.loads(members["manifest.json"])
        while True:
            key = draw(
                st.sampled_from([*(holder if isinstance(holder, dict) else range(len(holder)))])
            )
            if not (
                isinstance(holder[key], dict | list) and holder[key] and draw(st.integers(0, 3))
            ):
                break
            holder = holder[key]
        holder[key] = draw(JSON | st.sampled_from(sorted(members)))
        return zipped(members | {"manifest.json": json.dumps(manifest)})

    @fuzz(damaged(BUNDLE) | with_another_manifest())
    def _(content):
        path.write_bytes(content)
        with suppress(tensormill.InputError), Bundle(path) as bundle:
            for listing in bundle.manifest.listings:
                bundle.read(listing.member)
        with suppress(tensormill.InputError):
            assert run(path) == right


def test_a_table_keeps_any_name_and_a_damaged_one_is_read_or_refused(fuzz, tmp_path):
    path = tmp_path / "table.csv"
    awkward = st.text("a1 \t\n,;'\"=#-é\\", min_size=1, max_size=6)

    @fuzz(st.sets(awkward, min_size=1, max_size=4), st.data())
    def _(names, data):
        path.write_bytes(table := table_of({"name": name, "precision": "f32"} for name in names))
        assert read_table(path) == dict.fromkeys(names, "f32")
        path.write_bytes(data.draw(damaged(table)))
        with suppress(tensormill.InputError):
            assert all(isinstance(name, str) for name in read_table(path))


def archives():
    pixels = np.random.default_rng(0).integers(0, 255, (4, 4, 3), np.uint8)
    np.save(array := io.BytesIO(), np.ones((2, 3, 4, 4), F32))
    images = {"labels.csv": b"file,label\na.png,1\nb.jpeg,0\n"}
    for name in "a.png", "b.jpeg":
        Image.fromarray(pixels).save(image := io.BytesIO(), name[2:])
        images[name] = image.getvalue()
    for files in images, {"x.npy": array.getvalue()}:
        yield from files.values()
        for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA:
            yield zipped(files, method)
        for kind in "", "xz", "bz2":
            with tarfile.open(fileobj=(packed := io.BytesIO()), mode=f"w:{kind}") as archive:
                for name, content in files.items():
                    (entry := tarfile.TarInfo(name)).size = len(content)
                    archive.addfile(entry, io.BytesIO(content))
            yield packed.getvalue()


def test_damaged_data_gives_samples_that_fit_or_is_refused(fuzz, tmp_path):
    blobs, wanted = BlobStore(tmp_path), TensorInfo("x", F32, (1, 3, 4, 4))
    sources = st.sampled_from(list(archives())).flatmap(damaged)
    inner = st.tuples(st.sampled_from(["x.npy", "a.png", "x.npz"]), sources)

    @fuzz(sources | inner.map(lambda item: zipped(dict([item]))))
    def _(content):
        data = Data(role="calibration", content=blobs.receive([content]))
        with suppress(tensormill.InputError):
            for sample in read_samples(data, [wanted], 2, blobs, []):
                assert sample.arrays["x"].shape == wanted.shape
                assert np.isfinite(sample.arrays["x"]).all()
        with suppress(tensormill.InputError):
            read_npz(blobs.path(data.content.sha256))
