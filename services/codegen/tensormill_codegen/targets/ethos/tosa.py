"""This module writes integer `top` as TOSA 1.0.

A tensor of four axes has its channels last, at the edges too.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import func, tosa

from tensormill.ir import dialect, top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.runtime.ethos import stored_order
from tensormill.tensors import I8, I32, Array, DType, Ints

_BINARY = {"add": "add", "sub": "sub", "max": "maximum", "min": "minimum"}


def to_tosa(graph: Graph) -> Any:
    """Return a verified module, in the current context."""
    module = ir.Module.create()
    sides = [[_type_of(x) for x in side] for side in (graph.inputs, graph.outputs.values())]
    main = func.FuncOp("main", tuple(sides), ip=ir.InsertionPoint(module.body))
    with ir.InsertionPoint(block := main.add_entry_block()):
        writer = _Writer(dict(zip(graph.inputs, block.arguments)))
        for op in graph.values:
            readers = graph.readers[op]
            is_fused = _is_product(op) and all(isinstance(x, top.Requantize) for x in readers)
            if (
                op.operands
                and not op.is_constant
                and (op in graph.outputs.values() or not is_fused)
            ):
                product = op.operands[0]
                has_product = isinstance(op, top.Requantize) and _is_product(product)
                with ir.Location.name((product if has_product else op).layer):
                    writer.add(op)
        func.ReturnOp([writer.results[x] for x in graph.outputs.values()])
    module.operation.verify()
    return module


def _is_product(op: Value) -> bool:
    return isinstance(op, top.IntConv | top.IntMatmul)


def _stored(shape: Ints) -> Ints:
    return tuple(shape[axis] for axis in stored_order(len(shape)))


def _type(shape: Ints, dtype: DType) -> Any:
    return ir.RankedTensorType.get(list(shape), dialect.element_type(dtype))


def _type_of(x: Value) -> Any:
    return _type(_stored(x.shape), x.dtype)


def _constant(values: Any, dtype: DType) -> Any:
    return tosa.const(dialect.dense_attribute(np.atleast_1d(values).astype(dtype)))


def _shape(sizes: Ints) -> Any:
    index = ir.IndexType.get()
    values = [ir.IntegerAttr.get(index, size) for size in sizes]
    dense = ir.DenseElementsAttr.get(values, ir.RankedTensorType.get([len(sizes)], index))
    return tosa.const_shape(ir.Type.parse(f"!tosa.shape<{len(sizes)}>"), dense)


def _arrays(*integers: Sequence[int]) -> list[Any]:
    return [ir.DenseI64ArrayAttr.get(list(numbers)) for numbers in integers]


def _like(x: Any, shape: Ints) -> Any:
    return ir.RankedTensorType.get(list(shape), x.type.element_type)


def _reshaped(x: Any, shape: Ints) -> Any:
    is_so = tuple(x.type.shape) == shape
    return x if is_so else tosa.reshape(x, _shape(shape), results=[_like(x, shape)])


def _permuted(x: Any, order: Ints) -> Any:
    sizes = x.type.shape
    shape, moving = tuple(sizes[axis] for axis in order), [a for a in order if sizes[a] > 1]
    if moving == sorted(moving):
        return _reshaped(x, shape)
    return tosa.transpose(_like(x, shape), x, list(order))


def _in_source_order(x: Any) -> Any:
    return _permuted(x, top.inverse(stored_order(x.type.rank)))


def _as_stored(x: Any, shape: Ints) -> Any:
    """Rearrange a tensor from the source's order of elements to the stored one."""
    return _permuted(_reshaped(x, shape), stored_order(len(shape)))


class _Writer:
    def __init__(self, results: dict[Value, Any]) -> None:
        self.results = results

    def add(self, op: Value) -> None:
        self.results[op] = self._result(op)

    def _read(self, x: Value, rank: int | None = None) -> Any:
        if not x.is_constant:
            return self.results[x]
        array = constant_array(top.with_rank(x, rank or x.rank))
        return _constant(array.transpose(stored_order(array.ndim)), x.dtype)

    def _result(self, op: Value) -> Any:
        match op:
            case top.IntConv() | top.IntMatmul():
                return self._restored(op, self._product(op, np.zeros((), I32)))
            case top.Requantize(x) if isinstance(x, top.IntConv | top.IntMatmul) and (
                x.rank != 4 or isinstance(x, top.IntConv)
            ):
                sums = self._product(x, constant_array(op.bias).ravel())
                return self._restored(x, _rescaled(op, sums, 0))
            case top.Requantize():
                return self._requantized(op)
            case top.Pool():
                x, pads = self._fitted(op)
                return tosa.max_pool2d(_type_of(op), x, *_arrays(op.window, op.strides, pads))
            case top.Reduce():
                x = self._read(op.x)
                for axis in map(stored_order(op.rank).index, op.axes):
                    x = tosa.reduce_sum(x, axis)
                return x
            case top.Cast():
                return tosa.cast(_type_of(op), self._read(op.x))
            case top.Reshape():
                return _as_stored(_in_source_order(self._read(op.x)), op.shape)
            case top.Transpose():
                stored = stored_order(op.rank)
                return _permuted(self._read(op.x), tuple(stored.index(op.perm[n]) for n in stored))
            case top.Concat():
                return tosa.concat(
                    list(map(self._read, op.operands)), stored_order(op.rank).index(op.axis)
                )
        operands = [self._read(x, op.rank) for x in op.operands]
        return getattr(tosa, _BINARY[op.op])(_type_of(op), *operands)

    def _requantized(self, op: top.Requantize) -> Any:
        if _is_product(op.x) and op.x not in self.results:
            self.add(op.x)
        x, bias = self._read(op.x), constant_array(op.bias)
        if op.x.dtype == I8 and bias.size == 1 and -128 <= -int(bias.item()) <= 127:
            return _rescaled(op, x, -int(bias.item()))
        if bias.any():
            wide = _type(_stored(op.shape), I32)
            x = tosa.add(
                wide, tosa.cast(wide, x) if op.x.dtype == I8 else x, self._read(op.bias, op.rank)
            )
        return _rescaled(op, x, 0)

    def _product(self, op: top.IntConv | top.IntMatmul, bias: Array) -> Any:
        """Emit a product. A matrix product becomes a convolution of one column of pixels."""
        weights, i32 = constant_array(op.weight), ir.TypeAttr.get(dialect.element_type(I32))
        if isinstance(op, top.IntMatmul):
            (depth, outputs), rows = weights.shape, math.prod(op.shape[:-1])
            x = _reshaped(_in_source_order(self._read(op.x)), (1, rows, 1, depth))
            operands = _parameters(weights.T[:, None, None], np.broadcast_to(bias, outputs), 0)
            result = _type((1, rows, 1, outputs), I32)
            return tosa.conv2d(result, x, *operands, *_arrays([0] * 4, [1, 1], [1, 1]), i32)
        # TOSA takes the zero point off each input first.
        bias = bias + op.zero * weights.sum((1, 2, 3), I32)
        (x, pads), is_depthwise = self._fitted(op), op.groups > 1
        weights = weights.transpose((2, 3, 0, 1) if is_depthwise else (0, 2, 3, 1))
        operands = _parameters(weights, bias, op.zero)
        convolve = tosa.depthwise_conv2d if is_depthwise else tosa.conv2d
        return convolve(_type_of(op), x, *operands, *_arrays(pads, op.strides, op.dilations), i32)

    def _restored(self, op: Value, result: Any) -> Any:
        return _as_stored(result, op.shape) if isinstance(op, top.IntMatmul) else result

    def _fitted(self, op: top.WindowOp) -> tuple[Any, list[int]]:
        """Return the input and its padding. In TOSA, they must end with the last window."""
        x, pads, sizes = self._read(op.x), [], []
        for count, size, span, stride, before in zip(
            op.shape[2:], op.x.shape[2:], op.spans, op.strides, op.before
        ):
            end = (count - 1) * stride + span - before
            pads += [before, max(end - size, 0)]
            sizes.append(min(end, size))
        shape = (op.x.shape[0], *sizes, op.x.shape[1])
        if shape != _stored(op.x.shape):
            x = tosa.slice(_like(x, shape), x, _shape((0,) * 4), _shape(shape))
        return x, pads


def _parameters(weights: Array, bias: Array, zero: int) -> list[Any]:
    return [_constant(weights, I8), _constant(bias, I32), _constant(zero, I8), _constant(0, I8)]


def _rescaled(op: top.Requantize, x: Any, zero: int) -> Any:
    multiplier, shift = np.broadcast_arrays(*(constant_array(x).ravel() for x in op.operands[2:]))
    rounding = "DOUBLE" if op.rounds_twice else "SINGLE"
    result = tosa.rescale(
        _type(x.type.shape, op.to),
        x,
        _constant(multiplier, I32),
        _constant(shift, I8),
        _constant(zero, I8 if x.type.element_type.width == 8 else I32),
        _constant(op.zero, op.to),
        scale32=True,
        rounding_mode=ir.Attribute.parse(f"#tosa.rounding_mode<{rounding}_ROUND>"),
        per_channel=multiplier.size > 1,
        input_unsigned=False,
        output_unsigned=False,
    )
    if (op.low, op.high) == (np.iinfo(op.to).min, np.iinfo(op.to).max):
        return result
    ends = (ir.IntegerAttr.get(result.type.element_type, end) for end in (op.low, op.high))
    return tosa.clamp(result.type, result, *ends)
