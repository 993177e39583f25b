import json
import platform
import random
import zipfile

import numpy as np
import pytest

import tensormill
from support import DIGITS, ROOT
from tensormill import InputError
from tensormill.targets import host

INPUTS = dict(np.load(ROOT / "examples" / "digits-input.npz"))


@pytest.fixture
def bundle(tmp_path):
    tensormill.compile(DIGITS, shapes={"image": (1, 1, 8, 8)}).save(tmp_path / "model.mill")
    return tmp_path / "model.mill"


def repack(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in sorted(members):
            archive.writestr(name, members[name])
    return path


def with_manifest(**fields):
    def change(members):
        members["manifest.json"] = json.dumps(json.loads(members["manifest.json"]) | fields)

    return change


def test_the_manifest_has_a_digest_for_each_member_and_there_are_no_timestamps(bundle):
    with zipfile.ZipFile(bundle) as archive:
        manifest = json.loads(archive.read("manifest.json"))
        assert {*manifest["members"], "manifest.json"} == set(archive.namelist())
        assert {entry.date_time for entry in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}
        assert archive.testzip() is None
    assert manifest["format_version"] == 1
    assert {"model.so", "model.h", "weights.bin", "stages/import.mlir"} <= manifest[
        "members"
    ].keys()


def test_a_repacked_bundle_with_fields_from_a_later_release_still_runs(bundle):
    expected = tensormill.load(bundle).run(INPUTS)["logits"]
    model = tensormill.load(repack(bundle, with_manifest(comment="new")))
    assert np.array_equal(model.run(INPUTS)["logits"], expected)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (with_manifest(format_version=4), "format 4.*\n  upgrade tensormill"),
        (with_manifest(format_version="1"), "no format_version"),
        (with_manifest(partitions=[]), "lists no model"),
        (with_manifest(partitions=[{"machine": platform.machine()}] * 2), "several partitions"),
        (with_manifest(signatures=7), "damaged"),
        (lambda members: members.update({"manifest.json": b"[1"}), "damaged"),
        (lambda members: members.update({"model.h": b""}), "model.h does not match its digest"),
        (lambda members: members.pop("weights.bin"), "damaged.*weights.bin"),
        (lambda members: members.update({"model.so": b"x"}), "model.so does not match its digest"),
    ],
)
def test_a_newer_or_altered_bundle_is_refused(bundle, change, words):
    with pytest.raises(InputError, match=words):
        tensormill.load(repack(bundle, change))


def test_random_damage_is_refused_or_harmless(bundle):
    data, rng, refused = bundle.read_bytes(), random.Random(0), 0
    expected = tensormill.load(bundle).run(INPUTS)["logits"]
    for _ in range(300):
        at = rng.choice(
            [rng.randrange(len(data)), rng.randrange(100), len(data) - rng.randrange(1, 700)]
        )
        bundle.write_bytes(data[:at] + rng.choice([b"", bytes([data[at] ^ 0x55]) + data[at + 1 :]]))
        try:
            assert np.array_equal(
                tensormill.load(bundle, threads=1).run(INPUTS)["logits"], expected
            )
        except InputError:
            refused += 1
    assert refused > 200


def test_a_bundle_for_another_processor_is_refused(bundle, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(host, "features", set)
        with pytest.raises(InputError, match=r"this processor lacks .*\n.*--target cpu"):
            tensormill.load(bundle)
    tensormill.compile(DIGITS, "cpu:riscv64").save(bundle)
    with pytest.raises(InputError, match="it is for riscv64"):
        tensormill.load(bundle)
