"""This module parses an ONNX file, and moves its weights into a blob."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from tensormill.common.files import refuse_lfs_pointer
from tensormill.errors import InputError, UnsupportedError
from tensormill.inputs.external_data import all_tensors, external_info, relative_path
from tensormill.inputs.other_formats import check_format
from tensormill.ir import top
from tensormill.ir.dtypes import DTYPES
from tensormill.ir.value import InvalidOp, TensorType
from tensormill.store.arrays import Deferred, Located, locate_arrays, put_arrays
from tensormill.store.blobs import BlobStore
from tensormill.tensors import Array, DType
from tensormill.v1.stages_pb2 import Blob, SourceModel
from tensormill_frontend.formulas import nibbles
from tensormill_frontend.reader import GET_IT_AGAIN
from tensormill_frontend.supplied import add_functions

# ONNX's shape inference reads small tensors, and cannot when they are external.
_MIN_WEIGHT_ELEMENTS = 256
_DTYPES: dict[int, DType] = {
    helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in DTYPES.values()
}
_FOUR_BITS = (TensorProto.INT4, TensorProto.UINT4)
_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def dtype_of(element_type: int) -> DType:
    if element_type not in _DTYPES:
        known = element_type in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(element_type).lower() if known else element_type
        raise UnsupportedError(f"tensors of type {name} are not supported")
    return _DTYPES[element_type]


@dataclass(frozen=True)
class FourBits:
    """This stands for a weight of 4-bit integers, which only a node that dequantizes may read."""

    element_type: int
    # As int8.
    values: top.Constant


def _as_bytes(tensor: TensorProto) -> TensorProto:
    """Return a tensor of 4-bit integers as one of its bytes, and any other as it is."""
    if tensor.data_type not in _FOUR_BITS:
        return tensor
    (result := TensorProto()).CopyFrom(tensor)
    result.data_type, result.dims[:] = TensorProto.UINT8, [(math.prod(tensor.dims) + 1) // 2]
    return result


@dataclass(frozen=True)
class Weights:
    """This is the blob that holds a model's large tensors."""

    digest: str
    by_offset: dict[int, tuple[str, Located]]

    def constant(self, tensor: TensorProto) -> top.Constant:
        dtype_of(tensor.data_type)
        if info := external_info(tensor):
            key, found = self.by_offset[int(info["offset"])]
            return top.Constant(found.array, (self.digest, key))
        return top.Constant(_embedded_array(tensor))

    def initializer(self, tensor: TensorProto) -> top.Constant | FourBits:
        if tensor.data_type not in _FOUR_BITS:
            return self.constant(tensor)
        packed = self.constant(_as_bytes(tensor)).array
        values = nibbles(packed, tuple(tensor.dims), tensor.data_type == TensorProto.INT4)
        return FourBits(tensor.data_type, top.Constant(values))


def read_model(source: SourceModel, blobs: BlobStore) -> tuple[onnx.ModelProto, Weights]:
    """Read the model, with its large tensors as external data in the weights' blob."""
    model = _parse(source, blobs)
    if source.HasField("functions"):
        add_functions(model, blobs.path(source.functions.sha256).read_bytes())
    large: dict[str, TensorProto] = {}
    arrays = {}
    for tensor in all_tensors(model):
        if tensor.data_type not in (*_DTYPES, *_FOUR_BITS):
            if external_info(tensor):
                _detach(tensor)  # any reader is refused, and no path of the user's may remain
            continue
        declared = _declared_type(stored := _as_bytes(tensor))
        read = partial(_array, stored, source, blobs)
        if math.prod(declared.shape) >= _MIN_WEIGHT_ELEMENTS:
            large[key := str(len(large))] = tensor
            arrays[key] = Deferred(declared.dtype, declared.shape, read)
        elif external_info(tensor):
            content = read().tobytes()
            _detach(tensor)
            tensor.raw_data = content

    digest = put_arrays(blobs, arrays).sha256
    located = locate_arrays(blobs, digest)
    for key, tensor in large.items():
        _detach(tensor)
        tensor.data_location = TensorProto.EXTERNAL
        found = located[key]
        for name, value in (
            ("location", digest),
            ("offset", found.offset),
            ("length", found.array.nbytes),
        ):
            tensor.external_data.add(key=name, value=str(value))
    weights = Weights(digest, {found.offset: (key, found) for key, found in located.items()})
    # A message keeps the memory of its cleared fields, and a copy does not.
    return onnx.ModelProto.FromString(model.SerializeToString()), weights


def _parse(source: SourceModel, blobs: BlobStore) -> onnx.ModelProto:
    with blobs.path(source.onnx.sha256).open("rb") as file:
        check_format(file, "the model")  # an upload has had no other check
    try:
        model = onnx.ModelProto.FromString(blobs.path(source.onnx.sha256).read_bytes())
    except (DecodeError, UnicodeDecodeError):
        raise InputError(
            "the model cannot be read as ONNX, and is no StableHLO or TFLite: it is cut short,"
            " damaged, nested too deeply or in another format",
            GET_IT_AGAIN,
        ) from None
    if not model.graph.output or not model.opset_import:
        missing = "opset" if model.graph.output else "graph with outputs"
        raise InputError(
            f"the model has no {missing}: it is cut short or is not ONNX", GET_IT_AGAIN
        )
    return model


def _detach(tensor: TensorProto) -> None:
    for name in (*_DATA_FIELDS, "external_data", "data_location"):
        tensor.ClearField(name)


def _declared_type(tensor: TensorProto) -> TensorType:
    try:
        return TensorType(_DTYPES[tensor.data_type], tuple(tensor.dims))
    except InvalidOp as error:
        raise InputError(f"tensor {tensor.name!r} is damaged: {error}", GET_IT_AGAIN) from None
    except UnsupportedError as error:
        raise UnsupportedError(f"tensor {tensor.name!r}: {error}", "split the tensor") from None


def _embedded_array(tensor: TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise InputError(f"tensor {tensor.name!r} is damaged: {error}", GET_IT_AGAIN) from None


def _external_blob(location: str, source: SourceModel) -> Blob | None:
    """Find the blob of an external file.

    An uploaded file is called "w.bin" where the model may say "./w.bin".
    """
    if not isinstance(location, str):
        return None
    given = source.external_data
    return given[location] if location in given else given.get(str(relative_path(location)))


def _array(tensor: TensorProto, source: SourceModel, blobs: BlobStore) -> Array:
    info = external_info(tensor)
    if info is None:
        return _embedded_array(tensor)
    location, declared = info["location"], _declared_type(tensor)
    blob = _external_blob(location, source)
    if blob is None:
        raise InputError(
            f"tensor {tensor.name!r} is stored in {location!r}, which did not come with the model",
            "give the path of the model's file, with its external data beside it. In the"
            " dashboard, add that file too. Over REST, send it as an external_data part",
        )
    with blobs.path(blob.sha256).open("rb") as file:
        refuse_lfs_pointer(file.read(64), f"external data {location!r}")
    count = math.prod(declared.shape)
    size = count * declared.dtype.itemsize
    try:
        offset, length = int(info.get("offset", 0)), int(info.get("length", size))
    except ValueError:
        offset = length = -1
    if offset < 0 or length != size or offset + size > blob.size:
        raise InputError(
            f"external data {location!r} has {blob.size} bytes, and does not hold"
            f" the {size} bytes of tensor {tensor.name!r} where the model says",
            "copy the whole file again, from the same export as the model",
        )
    path = blobs.path(blob.sha256)
    return np.fromfile(path, declared.dtype, count, offset=offset).reshape(declared.shape)
