"""This module lets each converter declare its schema, since ONNX has none for these operators."""

import inspect
from collections.abc import Callable
from typing import Any

from onnx import helper
from onnx.defs import OpSchema

from tensormill_frontend.node import Convert, converts

DOMAIN = "com.microsoft"
# By domain and name.
SCHEMAS: dict[tuple[str, str], OpSchema] = {}
_KINDS: dict[type, Any] = {
    int: OpSchema.AttrType.INT,
    float: OpSchema.AttrType.FLOAT,
    str: OpSchema.AttrType.STRING,
    list: OpSchema.AttrType.INTS,
    tuple: OpSchema.AttrType.FLOATS,
}


def declares(*ops: str, **attributes: Any) -> Callable[[Convert], Convert]:
    """Declare an operator's schema and register its converter.

    The inputs are the converter's parameters. An attribute is given by its default, or by its type
    if it has none: `list` for integers, and `tuple` for floats. An `int` with no default is
    required. The keys `outputs` and `domain` are no attributes: they give how many outputs there
    can be, and another domain.
    """
    outputs, domain = attributes.pop("outputs", 1), attributes.pop("domain", DOMAIN)
    option = OpSchema.FormalParameterOption

    def formal(name: str, is_needed: bool) -> Any:
        how = option.Single if is_needed else option.Optional
        return OpSchema.FormalParameter(name, "T", param_option=how)

    def attribute(name: str, given: Any) -> Any:
        if isinstance(given, type):
            return OpSchema.Attribute(name, _KINDS[given], required=given is int)
        return OpSchema.Attribute(name, helper.make_attribute(name, given))

    def register(convert: Convert) -> Convert:
        _, *parameters = inspect.signature(convert).parameters.values()
        for op in ops:
            SCHEMAS[domain, op] = OpSchema(
                op,
                domain,
                1,
                inputs=[formal(p.name, p.default is p.empty) for p in parameters],
                outputs=[formal(f"output{index}", not index) for index in range(outputs)],
                type_constraints=[("T", ["tensor(float)"], "")],
                attributes=[attribute(*item) for item in attributes.items()],
            )
        return converts(*(f"{domain}.{op}" if domain else op for op in ops))(convert)

    return register
