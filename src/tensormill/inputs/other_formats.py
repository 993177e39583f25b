"""This module names the files that cannot be compiled, and says how to convert them."""

import os
import re
from glob import glob
from pathlib import Path
from typing import BinaryIO

from tensormill.common import limits
from tensormill.common.files import PathLike, refuse_lfs_pointer
from tensormill.errors import InputError
from tensormill.inputs.frontends import suffixes

_EXPORT = (
    "export the model with torch.onnx.export. The command and the Python client also take a"
    " .pt2 file from torch.export.save"
)
_TO_TFLITE = "open('model.tflite', 'wb').write(tf.lite.TFLiteConverter.{}.convert())"
_KERAS = "convert it in Python: " + _TO_TFLITE.format(
    "from_keras_model(keras.models.load_model(path))"
)
_TENSORFLOW = "convert its SavedModel in Python: " + _TO_TFLITE.format("from_saved_model(folder)")
_CAFFE = (
    "convert it, with its .prototxt: python -m caffe2onnx.convert --prototxt NET.prototxt"
    " --caffemodel NET.caffemodel --onnx model.onnx"
)
_PICKLE = (
    "it is never loaded here. Convert the model in Python: skl2onnx.to_onnx(model, rows[:1]) for"
    " scikit-learn, onnxmltools.convert_xgboost or convert_lightgbm, or torch.onnx.export"
)
_BOOSTER = "load it, and convert it in Python with onnxmltools.convert_{}"
# A pattern for the start of other kinds of file, what they are, and what to do instead.
_OTHER_FORMATS = [
    (rb"PK.*weights\.bin", "a bundle already", "use it with `tensormill run`"),
    (rb"PK\x03\x04.{26}(metadata|config)\.json", "a Keras model", _KERAS),
    (rb"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", _EXPORT),
    (
        rb"\x80[\x02-\x05]|c(copy_?reg|sklearn|xgboost|lightgbm|torch)[\w.]*\n",
        "a pickle, such as a scikit-learn model or a PyTorch checkpoint",
        _PICKLE,
    ),
    (rb"\x78[\x01\x5e\x9c\xda]", "a compressed file, such as joblib's pickle", _PICKLE),
    (rb"\x1f\x8b", "a gzip archive", "unpack it first"),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model", _KERAS),
    (rb"\x08\x01\x12[\x80-\xff]{1,4}[\x01-\x7f]\x0a", "a TensorFlow SavedModel", _TENSORFLOW),
    (rb"\x0a.{1,2}\x0a.*\x12(\x0bPlaceholder|\x05Const)", "a frozen TensorFlow graph", _TENSORFLOW),
    (
        rb"(\x0a[\x00-\x3f][ -~]*)?(\xa2\x06|\x12[\x80-\xff]*[\x01-\x7f][\x12-\x22])",
        "a Caffe model",
        _CAFFE,
    ),
    (rb"\s*((name|input): ?[\"']|layers? ?\{)", "a Caffe network's .prototxt", _CAFFE),
    (
        rb"GGUF",
        "a GGUF file",
        "compile its source: tensormill compile hf://OWNER/REPO --precision w4",
    ),
    (rb".{8}\{\"", "a safetensors file: weights with no graph", _EXPORT),
    (rb"\{.{0,9}learner", "a model in XGBoost's own format", _BOOSTER.format("xgboost")),
    (rb"tree\r?\nversion=", "a model in LightGBM's own format", _BOOSTER.format("lightgbm")),
    (rb"HloModule", "XLA's HLO text", "save StableHLO instead, as jax.export writes it"),
    (rb"\s*<(!DOCTYPE|!doctype|html)", "a web page", "download the raw file"),
]


def too_large(label: str) -> InputError:
    return InputError(
        f"{label} is over the 2 GiB that an ONNX file can hold",
        "save it with onnx.save(model, path, save_as_external_data=True), and give the path",
    )


def check_folder(path: PathLike) -> None:
    """Say what to do with a folder that is no Hugging Face repository."""
    if glob("saved_model.pb*", root_dir=path):  # noqa: PTH207
        raise InputError(
            f"{str(path)!r} is a TensorFlow SavedModel, which cannot be compiled", _TENSORFLOW
        )
    if not glob("*.safetensors", root_dir=path):  # noqa: PTH207
        for name in (x for end in suffixes() for x in sorted(glob(f"*{end}", root_dir=path))):  # noqa: PTH207
            raise InputError(
                f"{str(path)!r} is a folder", f"give its model's file: {Path(path, name)}"
            )


def check_format(file: BinaryIO, label: str) -> None:
    head = file.read(64)
    refuse_lfs_pointer(head, label)
    if not head:
        raise InputError(f"{label} is empty", "export or download the model again")
    for start, kind, next_step in _OTHER_FORMATS:
        if re.match(start, head, re.DOTALL):
            raise InputError(f"{label} is {kind}, which cannot be compiled", next_step)
    if file.seek(0, os.SEEK_END) > limits.MAX_ONNX_BYTES:
        raise too_large(label)
