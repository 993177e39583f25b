"""This module registers `top` with MLIR through IRDL, and maps its types and attributes."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from mlir import ir
from mlir._mlir_libs import _mlir
from mlir.dialects import irdl

from tensormill.common.files import memory_file
from tensormill.common.plugins import plugins
from tensormill.ir import top
from tensormill.ir.dtypes import BF16, DTYPES
from tensormill.ir.sizes import is_open
from tensormill.ir.value import OPS, TensorType
from tensormill.tensors import BOOL, F16, F32, F64, Array, DType

# Among the constant indices of `llvm.getelementptr`, this stands for an operand.
DYNAMIC_INDEX = -(1 << 31)
# For each kind of attribute field: the MLIR attribute's name, how to write it, how to read it.
# Whole numbers have no one name, since they are text where a size is open.
ATTRIBUTES: dict[str, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "int": ("", lambda n: integer(n), lambda a: a.value),
    "bool": ("integer", lambda flag: ir.BoolAttr.get(flag), lambda a: bool(a.value)),
    "float": ("float", lambda x: ir.FloatAttr.get_f64(x), lambda a: a.value),
    "str": ("string", lambda text: ir.StringAttr.get(text), lambda a: a.value),
    "Ints": ("", lambda ns: ir.DenseI64ArrayAttr.get(ns), tuple),
    "DType": ("type", lambda t: ir.TypeAttr.get(element_type(t)), lambda a: dtype_of(a.value)),
}


def integer(number: int, bits: int = 64) -> Any:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(bits), number)


def element_type(dtype: DType, signless: bool = False) -> Any:
    floats = {F16: ir.F16Type, BF16: ir.BF16Type, F32: ir.F32Type, F64: ir.F64Type}
    if dtype in floats:
        return floats[dtype].get()
    if dtype.kind == "u" and not signless:
        return ir.IntegerType.get_unsigned(dtype.itemsize * 8)
    return ir.IntegerType.get_signless(1 if dtype == BOOL else dtype.itemsize * 8)


def dtype_of(element: Any) -> DType:
    return _dtypes()[element]


@cache
def _dtypes() -> dict[Any, DType]:
    return {element_type(dtype): dtype for dtype in DTYPES.values()}


def tensor_type(declared: TensorType) -> Any:
    unknown = ir.ShapedType.get_dynamic_size()
    shape = [unknown if is_open(size) else size for size in declared.shape]
    return ir.RankedTensorType.get(shape, element_type(declared.dtype))


def read_tensor_type(tensor: Any) -> TensorType:
    return TensorType(dtype_of(tensor.element_type), tuple(tensor.shape))


def dense_attribute(array: Array) -> Any:
    tensor = tensor_type(TensorType(array.dtype, array.shape))
    if array.dtype == BOOL:  # MLIR packs booleans into bits
        return ir.DenseElementsAttr.get([ir.BoolAttr.get(bool(x)) for x in array.flat], tensor)
    bits = np.ascontiguousarray(array).view(f"u{array.itemsize}")
    return ir.DenseElementsAttr.get(bits, type=tensor)


def read_dense_attribute(dense: Any) -> Array:
    declared = read_tensor_type(dense.type)
    if declared.dtype == BOOL and dense.is_splat:  # its buffer would be read past its one byte
        return np.full(declared.shape, dense.get_splat_value().value)
    return np.array(dense, declared.dtype).reshape(declared.shape)


def text_of(operation: Any, **flags: bool) -> str:
    """Print a verified operation. That takes a third of the time into a file that MLIR opens."""
    with os.fdopen(memory_file("mlir"), encoding="utf-8", newline="") as file:
        operation.print(file=f"/proc/self/fd/{file.fileno()}", assume_verified=True, **flags)
        return file.read()


def _declare(
    name: str, operands: list[str], attributes: dict[str, str], is_variadic: bool = False
) -> None:
    def tensors(names: list[str], last: str = "tensor") -> tuple[Any, ...]:
        # A constraint binds to one type. So each tensor has its own, and variadic operands, which
        # would share theirs, are packed into one tuple.
        kinds = ["tensor"] * (len(names) - 1) + [last] * bool(names)
        constraints = [irdl.base(base_name=f"!builtin.{kind}") for kind in kinds]
        singles = ", ".join("single" for _ in names)
        return constraints, names, ir.Attribute.parse(f"#irdl<variadicity_array[{singles}]>")

    with ir.InsertionPoint(irdl.operation_(name).body):
        irdl.operands_(*tensors(operands, "tuple" if is_variadic else "tensor"))
        irdl.results_(*tensors(["result"]))
        kinds = [
            irdl.base(base_name=f"#builtin.{x}") if x else irdl.any() for x in attributes.values()
        ]
        irdl.attributes_(kinds, list(attributes))


@cache
def context() -> Any:
    """Return the process's one MLIR context, with `top` loaded."""
    for point in plugins("ops").values():  # those that are built on this package
        point.load()
    # The bindings look for a module named like an op's dialect, again for each op until they
    # find one.
    _mlir.globals.append_dialect_search_prefix(__package__)
    result = ir.Context()
    result.enable_multithreading(False)
    with result, ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body), ir.InsertionPoint(irdl.dialect("top").body):
            _declare("constant", [], {"value": "dense_int_or_fp_elements"})
            _declare("weight", [], {"digest": "string", "key": "string"})
            for name, op in OPS.items():
                if op not in (top.Input, top.Constant):
                    kinds = {n: ATTRIBUTES[kind][0] for n, kind in op.attribute_fields.items()}
                    _declare(name, op.operand_fields, kinds, op.is_variadic)
        irdl.load_dialects(module)
    return result
