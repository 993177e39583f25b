"""This module converts the operators that make a tensor from attributes and shapes."""

import math

import numpy as np
import onnx

from tensormill.ir import top
from tensormill.ir.value import TensorType, Value, require
from tensormill.tensors import F32, I64
from tensormill_frontend.node import Node, axis_of, converts, unless
from tensormill_frontend.reading import Weights, dtype_of


def densify(sparse: onnx.SparseTensorProto, weights: Weights) -> Value:
    values, indices = (weights.constant(part).array for part in (sparse.values, sparse.indices))
    declared = TensorType(values.dtype, tuple(sparse.dims))
    dense = np.zeros(declared.shape, declared.dtype)
    if indices.ndim == 2:
        dense[tuple(indices.T)] = values
    else:
        dense.flat[indices] = values
    return top.Constant(dense)


@converts("Constant")
def constant(node: Node) -> Value:
    require(len(node.proto.attribute) == 1, "it must have one value")
    name = node.proto.attribute[0].name
    unless("string" not in name, "a string tensor")
    value = node[name]
    require(value is not None, f"attribute {name!r} is unknown")
    if name == "sparse_value":
        return densify(value, node.weights)
    return value if isinstance(value, Value) else top.constant(value, I64 if "int" in name else F32)


@converts("ConstantOfShape")
def constant_of_shape(node: Node, shape: Value) -> Value:
    value = node.get("value", top.constant(0, F32))
    return top.broadcast(top.reshape(value, ()), node.ints(shape, "shape"))


@converts("Shape")
def shape_of(node: Node, x: Value) -> Value:
    return top.constant(x.shape[node["start"] : node["end"]], I64)


@converts("Size")
def size_of(node: Node, x: Value) -> Value:
    return top.constant(x.size, I64)


@converts("Range")
def arange(node: Node, start: Value, limit: Value, delta: Value) -> Value:
    node.ignore("stash_type")  # half precision is computed in float32, which is its default
    first, end, step = (node.array(x, "length").reshape(()) for x in (start, limit, delta))
    require(step != 0, "its step is zero")
    if start.dtype.kind == "f":
        count = math.ceil(float(end - first) / float(step))
    else:
        count = -((int(first) - int(end)) // int(step))
    steps = top.cast(top.iota(max(count, 0)), start.dtype)
    return steps * top.Constant(step) + top.Constant(first)


@converts("EyeLike", keeps_half_precision=True)
def eye_like(node: Node, x: Value) -> Value:
    rows, columns = x.shape
    dtype = x.dtype if node["dtype"] is None else dtype_of(node["dtype"])
    diagonal = top.Equal(top.iota(rows, 0, 2) + node["k"], top.iota(columns, 1, 2))
    return top.where(diagonal, top.constant(1, dtype), 0)


@converts("OneHot")
def one_hot(node: Node, indices: Value, depth: Value, values: Value) -> Value:
    count, axis = node.integer(depth, "depth"), axis_of(node["axis"], indices.rank + 1)
    shape = (*indices.shape[:axis], 1, *indices.shape[axis:])
    hot = top.reshape(top.cast(indices, I64), shape)
    if node.opset >= 11:
        hot = top.where(hot < 0, hot + count, hot)
    off, on = (top.pick(values, 0, position) for position in range(2))
    return top.where(top.Equal(hot, top.iota(count, axis, hot.rank)), on, off)
