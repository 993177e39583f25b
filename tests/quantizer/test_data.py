"""Data as people have it gives the same samples as clean data, or an error that names the file."""

import io
import shutil
import tarfile
import zipfile

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from tensormill import InputError, TensorInfo
from tensormill.inputs import specs
from tensormill.pipeline.plan import Plan
from tensormill.store.blobs import BlobStore
from tensormill.tensors import F32, I64, U8
from tensormill_quantizer.data.reading import read_samples

IMAGE = [TensorInfo("x", F32, (1, 3, 8, 8))]
PAIR = [TensorInfo("a/b", F32, (2, 3)), TensorInfo("n", I64, (2,))]
TOKENS = [TensorInfo(name, I64, (1, 4)) for name in ("input_ids", "attention_mask")]
RNG = np.random.default_rng(0)


@pytest.fixture
def read(tmp_path):
    def read(data, inputs=IMAGE, classes=3, **options):
        blobs, options = BlobStore(tmp_path / "blobs"), options | {"validation": data}
        specs.add_files(spec := specs.spec_of(options), options, blobs)
        read.notes = []
        given = Plan(spec, blobs.describe).data("validation")
        samples = list(read_samples(given, inputs, classes, blobs, read.notes))
        read.labels = [label for sample in samples for label in sample.classes]
        return {info.name: np.stack([s.arrays[info.name] for s in samples]) for info in inputs}

    return read


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path, "PNG")
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def picture(height=8, width=8):
    return Image.fromarray(RNG.integers(0, 256, (height, width, 3), np.uint8))


def test_every_form_of_arrays(read, tmp_path):
    x = RNG.standard_normal((5, 1, 3, 8, 8), F32)
    forms = [[{"x": each} for each in x], iter({"x": each[0]} for each in x), {"x": x}]
    for index, (save, array) in enumerate(
        [
            (np.savez, x),
            (np.savez_compressed, x[:, 0]),
            (np.savez, np.asfortranarray(x[:, 0])),
            (np.savez, x.astype(">f8")),
        ]
    ):
        save(tmp_path / f"{index}.npz", x=array)
        forms.append(tmp_path / f"{index}.npz")
    np.savez(tmp_path / "unnamed.npz", x)
    np.save(tmp_path / "one.npy", x)
    for kind in "npy", "npz":
        (tmp_path / kind).mkdir()
    for index, each in enumerate(x):
        np.save(tmp_path / "npy" / f"{index}.npy", each[0])
        np.savez(tmp_path / "npz" / f"{index}.npz", x=each)
    for form in [*forms, *(tmp_path / name for name in ("unnamed.npz", "one.npy", "npy", "npz"))]:
        np.testing.assert_array_equal(read(form)["x"], x, str(form))


def test_rows_are_joined_into_batches_and_the_filling_has_no_label(read):
    a, n = RNG.standard_normal((5, 3), F32), np.arange(5, dtype=np.int32)
    found = read({"a/b": a, "n": n, "labels": np.array([2, 1, 0, 1, 2])}, PAIR)
    assert found["n"].tolist() == [[0, 1], [2, 3], [4, 4]]
    np.testing.assert_array_equal(found["a/b"][1], a[2:4])
    assert read.labels == [2, 1, 0, 1, 2]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"a/b": np.zeros((0, 2, 3)), "n": np.zeros((0, 2))}, "no samples"),
        (
            {"a/b": np.full((2, 2, 3), [[[0]], [[np.nan]]]), "n": np.zeros((2, 2))},
            "sample 1 .* NaN",
        ),
        ({"a/b": np.full((1, 2, 3), 1e300), "n": np.zeros((1, 2))}, "infinity"),
        ({"a/b": np.zeros((2, 3, 2)), "n": np.zeros((2, 2))}, "has shape 2x3x2"),
        ({"a/b": np.zeros((3, 2, 3)), "n": np.zeros((2, 2))}, "different numbers of samples"),
        ({"a/b": np.zeros((2, 3)), "n": np.array([0.5, 1])}, "cannot hold as int64"),
        ({"a/b": np.zeros((2, 3)), "m": np.zeros(2)}, "no array 'n'"),
        ({"a/b": np.zeros((2, 3)), "n": np.array([None, 1])}, "holds object"),
        ({"a/b": np.zeros((2, 3)), "n": np.zeros(2), "labels": np.array([1, 3])}, "the class 3"),
        ({}, "no samples"),
    ],
)
def test_bad_arrays(read, tmp_path, arrays, words):
    np.savez(tmp_path / "mine.npz", **arrays)
    with pytest.raises(InputError, match=words) as raised:
        read(tmp_path / "mine.npz", PAIR)
    assert "mine.npz" in str(raised.value)


def test_the_other_arrays_of_an_npz_are_not_taken_for_samples(read):
    with pytest.raises(InputError, match="has no array 'x', only 'clean', 'noisy'"):
        read(dict.fromkeys(["noisy", "clean"], np.zeros((4, 3, 8, 8))))


def test_a_folder_of_images_and_its_archives(read, tmp_path):
    folder, images = tmp_path / "set", [picture() for _ in range(3)]
    for name, image in zip(["ant/é.PNG", "bee/b.Jpeg", "cat/c.png"], images):
        write(folder / name, image)
    for stray in ".DS_Store", "ant/._é.PNG", "__MACOSX/bee/b.png", "cat/Thumbs.db", "README.txt":
        write(folder / stray, b"\0junk")
    archives = [
        shutil.make_archive(tmp_path / "a", kind, tmp_path, "set")
        for kind in ("zip", "tar", "gztar")
    ]
    how = {"mean": (0.5, 0.4, 0.3), "std": 0.25, "channel_order": "BGR"}
    expected = (np.stack(images)[..., ::-1] / 255 - how["mean"]) / 0.25
    for form in folder, *archives:
        found = read(form, preprocess=how)["x"][:, 0]
        np.testing.assert_allclose(found.transpose(0, 2, 3, 1), expected, atol=1e-5)
        assert read.labels == [0, 1, 2]
        assert [note.partition(": ")[2] for note in read.notes] == [
            "its folders are the classes in sorted order, so 'ant' is 0"
        ]
    read(folder, classes=1000)
    assert read.labels == [-1] * 3 and "not the model's classes" in read.notes[0]


def test_every_kind_of_image_comes_out_upright_and_rgb(read, tmp_path):
    upright = picture(12, 8)
    grey, exif = upright.convert("L"), Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "odd").mkdir()
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "odd/0.png", exif=exif)
    upright.convert("RGBA").save(tmp_path / "odd/1.png")
    upright.convert("CMYK").save(tmp_path / "odd/2.tif")
    grey.save(tmp_path / "odd/3.bmp")
    grey.save(tmp_path / "odd/4.pgm")
    found = read(tmp_path / "odd", preprocess={"scale": 1})["x"][:, 0].transpose(0, 2, 3, 1)
    expected = [upright] * 3 + [grey.convert("RGB")] * 2
    np.testing.assert_array_equal(found, np.stack(expected)[:, 2:10])


def netpbm(path, x, peak, is_plain=False):
    body = " ".join(map(str, x.flat)).encode() if is_plain else x.astype(">u2").tobytes()
    path.write_bytes(f"P{3 if is_plain else 6} 8 8 {peak}\n".encode() + body)


def turned_tiff(path, x):
    tifffile.imwrite(path, np.rot90(x), photometric="rgb", extratags=[(274, "H", 1, 6, True)])


def planar_tiff(path, x):
    planes = x.transpose(2, 0, 1)
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate", compression="lzw")


def with_pillow(path, x):
    Image.fromarray(x).save(path)


@pytest.mark.parametrize(
    ("name", "dtype", "channels", "peak", "save"),
    [
        ("grey.png", "u2", 1, 65535, with_pillow),
        ("grey.pgm", "u2", 1, 65535, with_pillow),
        ("rgb.png", "u2", 3, 65535, lambda path, x: path.write_bytes(imagecodecs.png_encode(x))),
        ("float.tif", "f4", 1, 1, with_pillow),
        ("int.tif", "i4", 1, 2**31 - 1, with_pillow),
        ("signed.tif", "i2", 1, 32767, tifffile.imwrite),
        ("turned.tif", "f8", 3, 1, turned_tiff),
        ("planar.tif", "u2", 3, 65535, planar_tiff),
        ("raw.ppm", "u2", 3, 1023, lambda path, x: netpbm(path, x, 1023)),
        ("plain.ppm", "u2", 3, 4095, lambda path, x: netpbm(path, x, 4095, True)),
    ],
)
def test_deep_images_keep_their_values(read, tmp_path, name, dtype, channels, peak, save):
    values = (RNG.random((8, 8, channels)) * 900 - 400 * (dtype[0] != "u")).astype(dtype)
    save(path := tmp_path / name, values.squeeze())
    expected = np.broadcast_to(values.transpose(2, 0, 1), (1, 1, 3, 8, 8))
    np.testing.assert_allclose(read(path, preprocess={"scale": 0.5})["x"], expected / 2, 1e-6)
    np.testing.assert_allclose(read(path)["x"], expected / peak, 1e-6)
    with pytest.raises(InputError, match=f"{name}.* is not an 8-bit image"):
        read(path, [TensorInfo("x", U8, (1, 8, 8, 3))])


def test_resizing_and_cropping(read, tmp_path):
    image, smooth = picture(20, 40), Image.Resampling.BILINEAR
    path, last = write(tmp_path / "a.png", image), [TensorInfo("x", F32, (8, 8, 3))]
    for how, expected in (
        ({"resize": 10}, image.resize((20, 10), smooth).crop((6, 1, 14, 9))),
        ({"crop": "none"}, image.resize((8, 8), smooth)),
    ):
        found = read(path, last, preprocess=how | {"scale": 1})["x"][0]
        np.testing.assert_allclose(found, np.asarray(expected), atol=1)
    with pytest.raises(InputError, match="smaller than the model's 8x8"):
        read(path, last, preprocess={"resize": 7})


@pytest.mark.parametrize("kept", [0, 60])
def test_a_broken_image_is_named(read, tmp_path, kept):
    write(tmp_path / "set/bad.png", write(tmp_path / "set/good.png", picture()).read_bytes()[:kept])
    with pytest.raises(InputError, match=r"'bad\.png' in the validation data 'set' cannot be read"):
        read(tmp_path / "set")


def test_an_archive_cannot_reach_outside_itself(read, tmp_path):
    picture().save(data := io.BytesIO(), "PNG")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("link.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(write(tmp_path / "outside.png", picture()))
        archive.addfile(link)
    with pytest.raises(InputError, match="no samples"):
        read(tmp_path / "a.tar")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../escaped.png", data.getvalue())
    assert len(read(tmp_path / "a.zip")["x"]) == 1
    assert not list(tmp_path.parent.rglob("escaped.png"))


@pytest.mark.parametrize(
    "table",
    [
        "file,label\nsub/a.png,2\né b.png,0\n",
        ";My labels, May\n\n;file;;label\n;sub/a.png;;2E+00\n;é b.png;;0\n",
        '\ufeffLabel;File\r\n2.0;SUB\\A.PNG\r\n\r\n0;"é b.png"\r\n;\r\n',
        "file;label;weight (kg, net)\nsub/a.png;2;1,5\né b.png;0;2\n",
        "a\t2\ne\u0301 b\t0".encode("utf-16"),
        "sep=,\n/home/me/sub/a.png, 2\nset/é b.png, 0\nother.png,1\n",
    ],
)
def test_labels_from_a_table(read, tmp_path, table):
    for name in "sub/a.png", "é b.png":
        write(tmp_path / "set" / name, picture())
    read(tmp_path / "set", labels=write(tmp_path / "mine.csv", table))
    assert read.labels == [2, 0]
    write(tmp_path / "set/labels.csv", table)
    read(tmp_path / "set")
    assert read.labels == [2, 0]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("file,label\nb.png,1\n", "names none of the files"),
        ("file,label\na.png,3\n", "from 0 to 2"),
        ("file,label\na.png,cat\n", "line 2 .* class 'cat'"),
        ("file,label\na.png\n", "line 2 .* lacks"),
        ("a.png,1\na.png,2\n", "line 2 .* second class"),
        ("file,label\né.png,1\n".encode("cp1252"), "(?s)line 2 .* UTF-8.*save it"),
        ('file,label\n"a.png,1\nb.png,2\n', "line 2 .* quotation mark"),
        (b"PK\x03\x04\0\0\0a spreadsheet", "is not text"),
    ],
)
def test_bad_labels(read, tmp_path, table, words):
    with pytest.raises(InputError, match=words):
        read(write(tmp_path / "a.png", picture()), labels=write(tmp_path / "mine.csv", table))


def test_text(read, tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "[PAD]": 1, "good": 2, "bad": 3}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    lines = write(tmp_path / "lines.txt", "good\r\n\r\nbad bad good x y\r\n".encode("utf-16"))
    with pytest.raises(InputError, match="--tokenizer"):
        read(lines, TOKENS)
    found = read(
        lines, TOKENS, tokenizer=write(tmp_path / "set/tokenizer.json", tokenizer.to_str())
    )
    assert found["input_ids"][:, 0].tolist() == [[2, 1, 1, 1], [3, 3, 2, 0]]
    assert found["attention_mask"][:, 0].tolist() == [[1, 0, 0, 0], [1] * 4]
    write(tmp_path / "set/dev.tsv", 'sentence\tlabel\n" good, bad\t1\nbad\t0\n')
    assert read(tmp_path / "set", TOKENS)["input_ids"][:, 0].tolist() == [
        [0, 0, 3, 1],
        [3, 1, 1, 1],
    ]
    assert read.labels == [1, 0]
    write(tmp_path / "set/dev.tsv", 'sentence\tlabel\n"good\nbad"\t1\n\t0\n')
    assert read(tmp_path / "set", TOKENS)["input_ids"].tolist() == [[[2, 3, 1, 1]]]
    write(tmp_path / "set/dev.tsv", "sentence1\tsentence2\tlabel\ngood\tbad\t-1\n")
    assert read(tmp_path / "set", TOKENS)["input_ids"].tolist() == [[[2, 3, 1, 1]]]


@pytest.mark.parametrize(("text", "encoding"), [("день", "cp1251"), ("你好", "gbk")])
def test_text_in_a_code_page_is_refused(read, tmp_path, text, encoding):
    tokenizer = write(tmp_path / "t.json", Tokenizer(models.WordLevel({"?": 0}, "?")).to_str())
    lines = write(tmp_path / "a.txt", f"good\n{text}\n".encode(encoding))
    with pytest.raises(InputError, match=r"(?s)line 2 .*a\.txt.*save it again as UTF-8"):
        read(lines, TOKENS, tokenizer=tokenizer)


def test_too_many_samples_are_refused_before_any_is_read(read):
    with pytest.raises(InputError, match="over 100000"):
        read({"x": np.full((100_001, 2), np.nan, F32)}, [TensorInfo("x", F32, (1, 2))])


def test_an_array_that_is_named_for_the_input_hides_no_other_samples(read, tmp_path):
    (folder := tmp_path / "set").mkdir()
    for name in "x", "x_1":
        np.save(folder / name, np.ones((1, 3, 8, 8), F32))
    with pytest.raises(InputError, match=r"an array for each input, and also 'x_1\.npy'"):
        read(folder)


def test_samples_may_have_any_name(read, tmp_path):
    with tarfile.open(archive := tmp_path / "set.tar", "w") as file:
        for name in "PK1.png", "license.png":
            file.add(write(tmp_path / name, picture()), name)
    assert len(read(archive)["x"]) == 2


def test_tables_of_text_by_other_names_in_class_folders_and_with_no_classes(read, tmp_path):
    tokenizer = write(tmp_path / "t.json", Tokenizer(models.WordLevel({"?": 0}, "?")).to_str())
    table = write(tmp_path / "saved.txt", "Text\tLabel\ngood\tyes\nbad\tno\n".encode("utf-16"))
    for classes, labels in (2, [1, 0]), (None, [-1, -1]):
        read(table, TOKENS, classes, tokenizer=tokenizer)
        assert read.labels == labels
    for name in "no", "yes":
        write(tmp_path / "set" / name / "a.csv", "text\ngood\n")
    read(tmp_path / "set", TOKENS, 2, tokenizer=tokenizer)
    assert read.labels == [0, 1]
