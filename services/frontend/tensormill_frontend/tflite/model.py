"""This module reads a TFLite file's flatbuffer: its subgraphs, tensors and weights."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tensormill.errors import InputError, UnsupportedError
from tensormill.ir.dtypes import DTYPES
from tensormill.ir.value import TensorType, require
from tensormill.tensors import F32, I8, I64, Array, DType, Ints
from tensormill_frontend.formulas import nibbles
from tensormill_frontend.structure import text

AGAIN = "convert or download the model again"
_OPERATORS, _TYPES = (
    {number: name for name, number in vars(kind).items() if isinstance(number, int)}
    for kind in (schema.BuiltinOperator, schema.TensorType)
)


def listed(vector: Any) -> list[Any]:
    """Return a flatbuffer's vector, which is None if it is absent."""
    return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else vector


def unpack(path: Path) -> Any:
    """Return the schema's own objects, with any weights that follow the flatbuffer put into it."""
    data = path.read_bytes()
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    for buffer in listed(model.buffers):
        if buffer.offset > 1:
            buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    return model


@dataclass(frozen=True, eq=False)
class Scales:
    """A quantized tensor stands for `(levels - zero) * scale`, with one of each or a vector."""

    scale: Array
    zero: Array
    axis: int

    def __eq__(self, other: object) -> bool:
        pairs = zip(vars(self).values(), vars(other).values()) if other else ()
        return isinstance(other, Scales) and all(np.array_equal(*pair) for pair in pairs)


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    raw: Any
    data: Array | None

    @property
    def dtype(self) -> DType:
        name = _TYPES.get(self.raw.type, "unknown").lower()
        if name not in (*DTYPES, "int4"):
            raise UnsupportedError(f"tensors of type {name} are not supported")
        return DTYPES.get(name, I8)

    @property
    def shape(self) -> Ints:
        return tuple(listed(self.raw.shape))

    @cached_property
    def scales(self) -> Scales | None:
        given = self.raw.quantization
        if given and given.details is not None:
            raise UnsupportedError("weights that are quantized in blocks are not supported")
        if not given or self.dtype.kind not in "iu" or not any(listed(given.scale)):
            return None
        scale, zero = np.array(given.scale, F32), np.array(listed(given.zeroPoint) or 0, I64)
        require(np.isfinite(scale).all() and scale.min() >= 0, f"{self.name!r} has a bad scale")
        ends = np.iinfo(self.dtype)
        require(
            ends.min <= zero.min() <= zero.max() <= ends.max, f"{self.name!r} has a bad zero point"
        )
        is_by_axis = scale.size > 1 and len(self.shape) > 1
        return Scales(
            scale, np.broadcast_to(zero, scale.shape), given.quantizedDimension * is_by_axis
        )

    def array(self) -> Array:
        assert self.data is not None
        TensorType(self.dtype, self.shape)  # refuses a huge one before it is allocated
        if self.raw.type == schema.TensorType.INT4:
            return nibbles(self.data, self.shape, is_signed=True)
        values = self.data.copy().view(self.dtype)
        if self.raw.sparsity:
            return _dense(values, self.raw.sparsity, self.shape)
        return (values.view(np.uint8) > 0 if values.dtype == bool else values).reshape(self.shape)


def _dense(values: Array, sparsity: Any, shape: Ints) -> Array:
    """Fill in a tensor whose axes, some of them of blocks, are each dense or compressed."""
    parents, coordinates = np.zeros(1, I64), list[Array]()
    for level in sparsity.dimMetadata:
        if level.format == schema.DimensionType.DENSE:
            require(
                0 <= len(parents) * level.denseSize <= math.prod(shape),
                "a sparse tensor is damaged",
            )
            counts = np.full(len(parents), level.denseSize)
            own = np.tile(np.arange(level.denseSize), len(parents))
        else:
            counts = np.diff(np.array(level.arraySegments.values, I64))
            own = np.array(level.arrayIndices.values, I64)
            require(counts.sum() == len(own), "a sparse tensor is damaged")
        coordinates, parents = [*(np.repeat(x, counts) for x in coordinates), own], own
    order = listed(sparsity.traversalOrder)
    at = [coordinates[order.index(axis)] for axis in range(len(order))]
    for block, axis in enumerate(listed(sparsity.blockMap), len(shape)):
        at[axis] = at[axis] * sparsity.dimMetadata[order.index(block)].denseSize + at[block]
    dense = np.zeros(shape, values.dtype)
    dense[*at[: len(shape)]] = values
    return dense


@dataclass(frozen=True, eq=False)
class Operator:
    # As the schema names it, or a custom one's own name.
    kind: str
    is_custom: bool
    name: str
    # An input that is left out is None.
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    options: Any


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: Sequence[Tensor]
    operators: Sequence[Operator]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


@dataclass(frozen=True, eq=False)
class Signature:
    key: str
    subgraph: int
    # By their names in the signature, in the subgraph's order.
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Model:
    subgraphs: Sequence[Subgraph]
    signatures: Sequence[Signature]

    @classmethod
    def read(cls, path: Path) -> "Model":
        try:
            model, taken = unpack(path), set[str]()
            subgraphs = [_subgraph(model, raw, taken) for raw in model.subgraphs]
            signatures = [_signature(subgraphs, raw) for raw in listed(model.signatureDefs)]
            return cls(subgraphs, signatures or [_signature(subgraphs, schema.SignatureDefT())])
        except Exception:  # a wrong offset can end in any error
            raise InputError(
                "the model cannot be read as TFLite: it is cut short or damaged", AGAIN
            ) from None


def _subgraph(model: Any, raw: Any, taken: set[str]) -> Subgraph:
    tensors = []
    for number, tensor in enumerate(listed(raw.tensors)):
        name = text(tensor.name or b"").replace("\0", "") or f"tensor_{number}"
        while name in taken:
            name += f"_{number}"
        taken.add(name)
        data = model.buffers[tensor.buffer].data
        tensors.append(Tensor(name, tensor, data if data is not None and len(data) else None))

    def at(numbers: Any) -> list[Any]:
        require(min(listed(numbers), default=0) >= -1, "a tensor's number is negative")
        return [None if n == -1 else tensors[n] for n in listed(numbers)]

    ends = [(at(x.inputs), at(x.outputs)) for x in listed(raw.operators)]
    # The converter joins the names of the nodes that it has fused.
    shorts = [outputs[0].name.partition(";")[0] if outputs else "" for _, outputs in ends]
    repeats, operators = Counter(shorts), []
    for operator, short, (inputs, outputs) in zip(listed(raw.operators), shorts, ends):
        code = model.operatorCodes[operator.opcodeIndex]
        kind = _OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "unknown")
        is_free = short and repeats[short] == 1 and short not in taken
        name = short if is_free else next((x.name for x in outputs), kind)
        own = text(code.customCode or b"") if kind == "CUSTOM" else kind
        options = operator.builtinOptions or operator.builtinOptions2
        operators.append(Operator(own, kind == "CUSTOM", name, inputs, outputs, options))
    inputs, outputs = at(raw.inputs), at(raw.outputs)
    require(
        all([*inputs, *outputs, *(x for _, results in ends for x in results)]), "one is missing"
    )
    return Subgraph(tensors, operators, inputs, outputs)


def _signature(subgraphs: Sequence[Subgraph], raw: Any) -> Signature:
    subgraph = subgraphs[raw.subgraphIndex]

    def named(tensors: Sequence[Tensor], entries: Any) -> Iterator[tuple[str, Tensor]]:
        given = [(text(x.name), subgraph.tensors[x.tensorIndex]) for x in listed(entries)]
        for tensor in tensors:
            names = [name for name, x in given if x is tensor and name.isprintable() and name]
            yield from ((name, tensor) for name in names or [tensor.name])

    inputs, outputs = named(subgraph.inputs, raw.inputs), named(subgraph.outputs, raw.outputs)
    return Signature(text(raw.signatureKey or b""), raw.subgraphIndex, dict(inputs), dict(outputs))
