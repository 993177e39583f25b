"""This module converts the operators that prepare features: scalers, imputers and encoders."""

import math

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import Value, require
from tensormill.tensors import F32, I32, I64, is_float
from tensormill_frontend import formulas
from tensormill_frontend.classical.scores import converts, rows_of
from tensormill_frontend.node import Node
from tensormill_frontend.refusing import unless


@converts("Scaler")
def scaler(node: Node, x: Value) -> Value:
    x = x if is_float(x.dtype) else top.cast(x, F32)
    offset, scale = (
        top.constant(node[name] or (k,), x.dtype) for k, name in enumerate(("offset", "scale"))
    )
    return top.cast((x - offset) * scale, F32)


@converts("Normalizer")
def normalizer(node: Node, x: Value) -> Value:
    norm, rows = node.choice("norm", "MAX", "L1", "L2"), rows_of(x)
    if norm == "MAX":
        size = top.reduce(rows, [1], "max")
    else:
        size = (
            top.reduce(top.Abs(rows), [1])
            if norm == "L1"
            else top.Sqrt(top.reduce(rows * rows, [1]))
        )
    return top.reshape(rows / top.where(top.equal(size, 0), size.lift(1), size), x.shape)


def _matches(x: Value, keys: Value) -> Value:
    """Compare with the keys, of which NaN matches NaN."""
    equal = top.Equal(x, keys)
    return equal | (~top.Equal(x, x) & ~top.Equal(keys, keys)) if is_float(x.dtype) else equal


@converts("Imputer")
def imputer(node: Node, x: Value) -> Value:
    kind = "float" if is_float(x.dtype) else "int64"
    node.ignore("replaced_value_float", "replaced_value_int64")
    require(values := node[f"imputed_value_{kind}s"], f"it has no values of {kind}")
    return top.where(
        _matches(x, x.lift(node[f"replaced_value_{kind}"])), top.constant(values, x.dtype), x
    )


@converts("Binarizer")
def binarizer(node: Node, x: Value) -> Value:
    wide = x if is_float(x.dtype) else top.cast(x, np.dtype(float))
    return top.cast(wide > node["threshold"], x.dtype)


@converts("OneHotEncoder")
def one_hot_encoder(node: Node, x: Value) -> Value:
    unless(categories := node["cats_int64s"], "encoding strings")
    is_hot = top.Equal(top.reshape(top.cast(x, I64), (*x.shape, 1)), top.constant(categories, I64))
    result = top.cast(is_hot, F32)
    if node["zeros"]:
        return result
    is_known = formulas.reduce_any_type(is_hot, [x.rank], "max")
    return top.checked(result, formulas.reduce_any_type(is_known, range(x.rank), "min"))


@converts("LabelEncoder")
def label_encoder(node: Node, x: Value) -> Value:
    def listed(side: str) -> Value:
        unless(not node[f"{side}_strings"], "encoding strings")
        floats, integers, tensor = (node[f"{side}_{x}"] for x in ("floats", "int64s", "tensor"))
        return tensor or top.constant(floats or integers, F32 if floats else I64)

    node.ignore("default_float", "default_int64", "default_string")
    keys, values = top.cast(listed("keys"), x.dtype), listed("values")
    require(keys.shape == values.shape, "its keys and values differ in number")
    usual = node["default_float" if is_float(values.dtype) else "default_int64"]
    default = top.reshape(node["default_tensor"] or values.lift(usual), (1,))
    # One column more always matches, and stands for the default.
    found = top.cast(_matches(top.reshape(x, (*x.shape, 1)), keys), I32)
    first = top.reshape(top.TopK(top.pad_axis(found, -1, 0, 1, 1), 1, True), x.shape)
    return top.Gather(top.concat([values, default], 0), first, 0)


@converts("ArrayFeatureExtractor")
def feature_extractor(node: Node, x: Value, indices: Value) -> Value:
    chosen = formulas.positions(top.reshape(indices, (indices.size,)))
    return top.with_rank(top.Gather(x, chosen, x.rank - 1), 2)


@converts("FeatureVectorizer")
def feature_vectorizer(node: Node, *parts: Value) -> Value:
    def fitted(x: Value, width: int) -> Value:
        rows = rows_of(top.reshape(x, (x.shape[0], math.prod(x.shape[1:]))) if x.rank > 1 else x)
        return top.pad_axis(rows, 1, 0, width - rows.shape[1])

    return top.concat(
        [fitted(*pair) for pair in zip(parts, node["inputdimensions"], strict=True)], 1
    )
