"""This module converts the operators that make a tensor from attributes and shapes."""

import numpy as np
import onnx

from tensormill.ir import sizes, top
from tensormill.ir.value import TensorType, Value, require
from tensormill.tensors import F32, F64, I64, LONGEST_AXIS
from tensormill_frontend.node import Node, converts
from tensormill_frontend.reading import Weights, dtype_of
from tensormill_frontend.refusing import axis_of, unless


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
    chosen = x.shape[node["start"] : node["end"]]
    return top.of_sizes(chosen, (len(chosen),))


@converts("Size")
def size_of(node: Node, x: Value) -> Value:
    return top.of_sizes([x.size], ())


@converts("Range")
def arange(node: Node, start: Value, limit: Value, delta: Value) -> Value:
    node.ignore("stash_type")  # half precision is computed in float32, which is its default
    first, end, step = (node.folded(top.reshape(x, ())) for x in (start, limit, delta))
    known = node.contents.constant(step)
    require(known is None or known != 0, "its step is zero")
    if start.dtype.kind == "f":
        length = top.cast(top.Ceil(top.cast(end - first, F64) / top.cast(step, F64)), I64)
        content = node.contents.constant(end - first)
        require(content is None or np.isfinite(content), "its ends are not finite")
    else:
        span, stride = top.cast(end, I64) - top.cast(first, I64), top.cast(step, I64)
        if known != 1:
            span, stride = top.where(stride > 0, span, -span), top.Abs(stride)
        if known is not None and abs(int(known)) <= LONGEST_AXIS:
            length = span if known == 1 else (span + stride - 1) / stride
        else:  # that sum might overflow
            length = span / stride + top.cast(top.Rem(span, stride) > 0, I64)
    count = sizes.larger(node.integer(length, "length"), 0)
    return top.cast(top.iota(count), start.dtype) * step + first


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
