"""This module makes each body's OpenAPI schema from its message and the comments in `proto/`.

Those files are the one schema, since a second set of models would drift.
"""

import json
from collections.abc import Mapping
from http import HTTPStatus
from importlib.resources import files
from typing import Any

from fastapi import Response
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

from tensormill.common.messages import SCALARS, map_values
from tensormill.v1.jobs_pb2 import Problem

Schema = dict[str, Any]
BINARY: Schema = {"type": "string", "format": "binary"}
RAW = {"application/octet-stream": {"schema": BINARY}}
_COMMENTS: dict[str, str] = json.loads(files(__package__).joinpath("comments.json").read_text())
_SIZE: Schema = {"type": "integer", "format": "int64", "minimum": 0}
_RANGE: Schema = {"type": "string", "pattern": r"^[0-9]*\.\.[0-9]*$", "examples": ["1..512"]}
_WELL_KNOWN: dict[str, Schema] = {
    "Timestamp": {"type": "string", "format": "date-time"},
    "Shape": {"type": "array", "items": {"oneOf": [_SIZE, _RANGE]}},
}
# What any route that needs a token can answer.
_COMMON_REFUSALS = (400, 401, 403, 503)
# Filled as the routes are declared.
components: dict[str, Schema] = {}


def of(kind: type[Message]) -> Schema:
    return _message(kind.DESCRIPTOR)


def _message(descriptor: Any) -> Schema:
    name = descriptor.name
    if name in _WELL_KNOWN:
        return _WELL_KNOWN[name]
    if name not in components:
        components[name] = _described(name, {"type": "object", "additionalProperties": False})
        components[name]["properties"] = {
            field.name: _described(f"{name}.{field.name}", _field(field))
            for field in descriptor.fields
        }
    return {"$ref": f"#/components/schemas/{name}"}


def _field(field: Any) -> Schema:
    if values := map_values(field):
        return {"type": "object", "additionalProperties": _field(values)}
    if field.message_type:
        one = _message(field.message_type)
    elif field.enum_type:
        one = {"type": "string", "enum": [value.name for value in field.enum_type.values]}
    else:
        one = {"type": SCALARS[field.type][0]}
        one |= {"contentEncoding": "base64"} if field.type == Field.TYPE_BYTES else {}
    return {"type": "array", "items": one} if field.is_repeated else one


def _described(name: str, schema: Schema) -> Schema:
    return schema | ({"description": _COMMENTS[name]} if name in _COMMENTS else {})


def json_of(kind: type[Message]) -> dict[str, Schema]:
    return {"application/json": {"schema": of(kind)}}


def form_of(kind: type[Message], parts: Mapping[str, Schema]) -> dict[str, Schema]:
    """Return the schema of a form with files, and with the message as JSON in its part `spec`."""
    properties = {**parts, "spec": of(kind)}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    encoding = {"spec": {"contentType": "application/json"}}
    return {"multipart/form-data": {"schema": schema, "encoding": encoding}}


def route(
    reply: type[Message] | Mapping[str, Schema] | None,
    *refusals: int,
    status: int = 200,
    body: Mapping[str, Schema] | None = None,
    public: bool = False,
) -> dict[str, Any]:
    """Return the arguments that make FastAPI document a route. A mapping is by media type."""
    codes = {*refusals, *(() if public else _COMMON_REFUSALS), *((408, 413) if body else ())}
    responses = {
        str(code): {"description": HTTPStatus(code).phrase, "content": json_of(Problem)}
        for code in sorted(codes)
    }
    success: Schema = {"description": HTTPStatus(status).phrase}
    if reply is not None:
        success["content"] = reply if isinstance(reply, Mapping) else json_of(reply)
    extra: Schema = {"responses": {str(status): success} | responses}
    if body:
        extra["requestBody"] = {"required": True, "content": body}
    if public:
        extra["security"] = []
    return {"status_code": status, "openapi_extra": extra, "response_class": Response}
