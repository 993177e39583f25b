"""This module defines what an operator's converter sees, and how it is registered."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import onnx
from onnx import AttributeProto, helper

from tensormill.ir import sizes, top
from tensormill.ir.contents import Contents, is_small
from tensormill.ir.looping import Loops
from tensormill.ir.value import Value, require
from tensormill.tensors import I64, Array, Ints
from tensormill_frontend.reading import Weights
from tensormill_frontend.refusing import known_array, unless
from tensormill_frontend.structure import text

# Takes the node and then its inputs, with None for those left out. Gives a result for each
# output, as a tuple if there are several. A list is an ONNX sequence.
Convert = TypeVar("Convert", bound=Callable[..., Any])


@dataclass(frozen=True)
class Converter:
    convert: Callable[..., Any]
    since: int
    # Others get half-precision inputs as float32, and their results count as half again.
    keeps_half_precision: bool


_CONVERTERS: dict[str, list[Converter]] = {}
_KINDS = {"tensor": "a tensor", "seq": "a sequence", "optional": "an empty optional"}


def converts(
    *ops: str, since: int = 1, keeps_half_precision: bool = False
) -> Callable[[Convert], Convert]:
    """Register a converter for the operators, from an opset until another one takes over."""

    def register(convert: Convert) -> Convert:
        for op in ops:
            _CONVERTERS.setdefault(op, []).append(Converter(convert, since, keeps_half_precision))
        return convert

    return register


def converter_for(op: str, opset: int) -> Converter | None:
    candidates = [converter for converter in _CONVERTERS.get(op, []) if converter.since <= opset]
    return max(candidates, key=lambda converter: converter.since, default=None)


@dataclass
class Node:
    proto: onnx.NodeProto
    schema: onnx.defs.OpSchema
    opset: int
    weights: Weights
    loops: Loops
    # The loop body that it is in, and the counters of the loops around it.
    region: Ints
    counters: Ints
    # Gives a number that no other node gets.
    numbers: Iterator[int]
    _read: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._attributes = {text(attribute.name): attribute for attribute in self.proto.attribute}
        schema, inputs = self.schema, self.proto.input
        require(
            schema.min_input <= len(inputs) <= schema.max_input
            and len(self.proto.output) <= schema.max_output,
            f"{len(inputs)} input(s) and {len(self.proto.output)} output(s) do not fit it",
        )
        self._formals, self._declared = schema.inputs, schema.attributes
        for name, declared in self._declared.items():
            if name in self._attributes:
                right = self._attributes[name].type == int(declared.type)  # type: ignore[call-overload]
                require(right, f"attribute {name!r} has the wrong type")
            else:
                require(not declared.required, f"attribute {name!r} is missing")

    @property
    def op(self) -> str:
        return self.proto.op_type

    @property
    def contents(self) -> Contents:
        return self.loops.contents

    def check_kinds(self, inputs: Sequence[Any]) -> None:
        """Require a tensor, a sequence or an empty optional wherever the schema does."""
        for index, (name, x) in enumerate(zip(self.proto.input, inputs)):
            formal = self._formals[min(index, len(self._formals) - 1)]
            require(name or formal.option == formal.option.Optional, f"{formal.name} is missing")
            kind = "optional" if x is None else "seq" if isinstance(x, list) else "tensor"
            starts = (f"{kind}(", f"optional({kind}(")
            fits = not name or any(type_name.startswith(starts) for type_name in formal.types)
            require(fits, f"its input {formal.name} cannot be {_KINDS[kind]}")

    def wants(self, output: int) -> bool:
        return output < len(self.proto.output) and bool(self.proto.output[output])

    def __getitem__(self, name: str) -> Any:
        return self.get(name)

    def get(self, name: str, default: Any = None) -> Any:
        """Return the attribute as given, else its default in this opset, else `default`."""
        if name not in self._declared:
            return default
        self._read.add(name)
        attribute = self._attributes.get(name, self._declared[name].default_value)
        if attribute.type == AttributeProto.UNDEFINED:
            return default
        if attribute.type == AttributeProto.TENSOR:
            return self.weights.constant(attribute.t)
        value = helper.get_attribute_value(attribute)
        if isinstance(value, list):
            return tuple(item.decode() if isinstance(item, bytes) else item for item in value)
        return value.decode() if isinstance(value, bytes) else value

    def choice(self, name: str, *choices: str) -> str:
        """Return a string attribute. It is the first choice in opsets that lack it."""
        value: str = self.get(name, choices[0])
        unless(value in choices, f"{name}={value!r}")
        return value

    def ignore(self, *names: str) -> None:
        """Accept attributes that cannot change the result."""
        self._read.update(names)

    def refuse_unread(self) -> None:
        """Refuse any attribute that the converter never read.

        A newer opset's would otherwise be ignored in silence, though it may change the meaning.
        """
        for name, attribute in self._attributes.items():
            if name in self._read or name.startswith("__"):
                continue
            default = self._declared[name].default_value if name in self._declared else None
            same = default and default.type and _same_value(default, attribute)
            unless(same, f"attribute {name!r}")

    def array(self, value: Value, role: str) -> Array:
        """Return the content of an input that must be the same in every run."""
        return known_array(self.contents, value, role)

    def folded(self, value: Value) -> Value:
        """Return a table as a constant, unless it depends on open sizes."""
        return top.Constant(self.array(value, "table")) if value.is_constant else value

    def ints(self, value: Value, role: str) -> Ints:
        """Return an input's elements as sizes, which are open where a run decides them."""
        if not value.is_constant and is_small(whole := top.cast(value, I64)):
            return tuple(self.contents.of(value if is_small(value) else whole).flat)
        return tuple(int(n) for n in self.array(value, role).flat)

    def integer(self, value: Value, role: str) -> int:
        require(sizes.same(value.size, 1), f"its {role} is not a single number")
        return self.ints(top.reshape(value, ()), role)[0]

    def setting(self, name: str, value: Value | None) -> Ints | None:
        """Return integers that older opsets take as an attribute and newer ones as an input."""
        given: Ints | None = self[name]
        return given if value is None else self.ints(value, name)


def _same_value(a: AttributeProto, b: AttributeProto) -> bool:
    return bool(helper.get_attribute_value(a) == helper.get_attribute_value(b))
