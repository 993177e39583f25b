"""This module reads kernels from MLIR text that nobody need trust.

Only the ops named here get through.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate
from operator import index
from typing import Any, TypeVar

import numpy as np
from mlir import ir

from tensormill.errors import printable
from tensormill.ir import top
from tensormill.ir.value import OPS, TensorType, Value, require
from tensormill.tensors import is_float
from tensormill.tile import checking
from tensormill.tile.printing import FORMAT_VERSION, TYPES
from tensormill.tile.program import (
    FRAGMENT,
    INPUT,
    OUTPUT,
    SHARED,
    Banks,
    Buffer,
    Counter,
    Gemm,
    KernelError,
    Load,
    Loop,
    Program,
    Statement,
    Store,
)

T = TypeVar("T")
_MAP = {
    name: op
    for name, op in OPS.items()
    if issubclass(op, top.Elementwise)
    and set(op.attribute_fields) <= {"to"}
    and not issubclass(op, top.Guard)
}
# MLIR's parser would overflow its stack.
_MAX_DEPTH = 100
_AGAIN = "write it again with tile.save"


@lru_cache(64)
def parse(text: str) -> tuple[tuple[str, Program], ...]:
    """Return each kernel, checked, after the operator that it stands in for."""
    brackets = re.findall(r"[][(){}<>]", re.sub(r'"(?:[^"\\\n]|\\.)*"|->|//.*', "", text))
    if max(accumulate(1 if x in "[({<" else -1 for x in brackets), default=0) > _MAX_DEPTH:
        raise KernelError("the kernels cannot be read: they are nested too deeply", _AGAIN)
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        try:
            module = ir.Module.parse(text)
            found = tuple(_Reader().kernel(op.operation) for op in module.body.operations)
        except (
            ir.MLIRError,
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            OverflowError,
        ) as error:
            cause = printable(" ".join(str(error).split())[:300])
            raise KernelError(f"the kernels cannot be read: {cause}", _AGAIN) from None
    for _, program in found:
        checking.check(program)
    return found


def _where(op: Any) -> str:
    return printable(op.location.name_str[:200]) if op.location.is_a_name() else "the kernel"


def _setting(op: Any, name: str, kind: type[T]) -> T:
    value = op.attributes[name].value
    require(type(value) is kind, f"{op.name} has no valid {name}")
    return value  # type: ignore[no-any-return]


def _inside(op: Any) -> list[Any]:
    (region,) = op.regions
    return [child.operation for block in region.blocks for child in block.operations]


class _Reader:
    def __init__(self) -> None:
        self._known: dict[Any, Value | Buffer] = {}
        self._grid: tuple[Counter, ...] = ()
        self._threads = 0

    def kernel(self, op: Any) -> tuple[str, Program]:
        require(op.name == "tile.kernel", f"{op.name} is not a kernel")
        if (version := _setting(op, "version", int)) > FORMAT_VERSION:
            raise KernelError(f"the kernels have format {version}", "upgrade tensormill")
        body = self._body(op, 0)
        buffers = [x for x in self._known.values() if isinstance(x, Buffer)]
        settings = {str(name.value): str(text.value) for name, text in op.attributes["settings"]}
        tuned = tuple(name.value for name in op.attributes["tuned"])
        require(settings.keys() >= set(tuned), "an unknown setting is tuned")
        return _setting(op, "op", str), Program(
            printable(_setting(op, "name", str)[:200]),
            tuple(x for x in buffers if x.space == INPUT),
            tuple(x for x in buffers if x.space == OUTPUT),
            self._grid,
            self._threads,
            body,
            settings,
            tuned,
            _where(op),
        )

    def _get(self, operands: Iterable[Any], kind: type[T]) -> tuple[T, ...]:
        found = tuple(self._known[operand] for operand in operands)
        require(all(isinstance(x, kind) for x in found), f"an operand is not a {kind.__name__}")
        return found  # type: ignore[return-value]

    def _element(self, operands: list[Any]) -> Load:
        return Load(self._get(operands[:1], Buffer)[0], self._get(operands[1:], Value))

    def _body(self, holder: Any, depth: int) -> tuple[Statement, ...]:
        require(depth <= checking.MAX_NESTING, "the loops are nested too deeply")
        body: list[Statement] = []
        for op in _inside(holder):
            if op.name == "tile.grid":
                self._grid, self._threads = (
                    self._get(op.operands, Counter),
                    _setting(op, "threads", int),
                )
            elif op.name == "tile.loop":
                (counter,) = self._get(op.operands, Counter)
                settings = _setting(op, "stages", int), _setting(op, "unrolled", bool)
                ii = _setting(op, "ii", int) if "ii" in op.attributes else 0
                body.append(Loop(counter, self._body(op, depth + 1), *settings, _where(op), ii))
            elif op.name == "tile.each":
                body.append(self._each(op))
            else:
                self._define(op)
        return tuple(body)

    def _each(self, op: Any) -> Store | Gemm:
        domain, (*values, last) = self._get(op.operands, Counter), _inside(op)
        for operand in values:
            self._define(operand)
        operands = list(last.operands)
        if last.name == "tile.store":
            (value,) = self._get(operands[-1:], Value)
            return Store(domain, self._element(operands[:-1]), value, _where(op))
        require(last.name == "tile.gemm", f"{last.name} cannot end a tile.each")
        target = Load(self._get(operands[:1], Buffer)[0], domain)
        (depth,), (left, right) = self._get(operands[1:2], Counter), self._get(operands[2:], Value)
        return Gemm(domain, target, depth, left, right, _where(op))

    def _define(self, op: Any) -> None:
        dialect, _, name = op.name.partition(".")
        known = INPUT, OUTPUT, SHARED, FRAGMENT, "counter", "number", "load", *_MAP
        require(dialect == "tile" and name in known and not op.regions, f"{op.name} is not allowed")
        declared = op.result.type
        if name in (INPUT, OUTPUT, SHARED, FRAGMENT):
            kind = TensorType(TYPES[str(declared.element_type)], tuple(declared.shape))
            buffer = self._known[op.result] = Buffer(name, kind.dtype, kind.shape, _where(op))
            buffer.scope = _setting(op, "scope", str) if "scope" in op.attributes else ""
            has_banks = "banks" in op.attributes
            for axis, how, factor in op.attributes["banks"] if has_banks else ():
                buffer.banks[index(axis.value)] = Banks(str(how.value), index(factor.value))
            return
        dtype = TYPES[str(declared)]
        value: Value
        if name == "counter":
            value = Counter(_setting(op, "count", int))
        elif name == "number":
            text = _setting(op, "value", str)
            value = top.Constant(np.array(float(text) if is_float(dtype) else int(text), dtype))
        elif name == "load":
            value = self._element(list(op.operands))
        else:
            value = _MAP[name](
                *self._get(op.operands, Value), *[dtype] * len(_MAP[name].attribute_fields)
            )
        require(value.dtype == dtype, f"{op.name} gives {value.dtype}, not {dtype}")
        self._known[op.result] = value
