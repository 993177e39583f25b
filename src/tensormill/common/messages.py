"""This module converts protobuf messages to and from plain data.

It is protobuf's JSON form with snake_case keys, but 64-bit integers stay numbers, every field
without presence is written, and a `Shape` is a list, in which a range is text: `[1, "1..512"]`.
"""

import base64
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.unknown_fields import UnknownFieldSet

from tensormill.errors import InputError
from tensormill.tensors import format_ranges, parse_range
from tensormill.v1.stages_pb2 import Blob, Shape

M = TypeVar("M", bound=Message)
# For each type of field: its name in JSON Schema, and the Python types that it may arrive as.
SCALARS: dict[int, tuple[str, tuple[type, ...]]] = {
    Field.TYPE_BOOL: ("boolean", (bool,)),
    Field.TYPE_BYTES: ("string", (str,)),
    Field.TYPE_DOUBLE: ("number", (int, float)),
    Field.TYPE_ENUM: ("string", (str,)),
    Field.TYPE_INT32: ("integer", (int,)),
    Field.TYPE_INT64: ("integer", (int,)),
    Field.TYPE_STRING: ("string", (str,)),
}


def map_values(field: Field) -> Field | None:
    """Return the field that describes the values, if this one is a map."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def to_dict(message: Message) -> dict[str, Any]:
    return {
        field.name: _plain(field, getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _plain(field: Any, value: Any) -> Any:
    if isinstance(value, Shape):
        ends = zip(value.dims, value.most or value.dims)
        return [x if x == y else format_ranges([range(x, y + 1)]) for x, y in ends]
    if isinstance(value, Timestamp):
        return value.ToJsonString()
    if isinstance(value, Message):
        return to_dict(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, int) and field.enum_type:
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else str(value)
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(map_values(field), value[key]) for key in sorted(value)}
    return [_plain(field, item) for item in value]


def from_dict(kind: type[M], data: object, label: str, *, strict: bool = True) -> M:
    """Build a message from plain data, or raise `InputError` with the place of the fault.

    Unless strict, it skips the keys and the enum values that a later release has added.
    """
    message = kind()
    _fill(message, data, label, strict)
    return message


def _fill(message: Any, data: Any, place: str, strict: bool) -> None:
    if isinstance(message, Shape):
        _fill_shape(message, _typed(data, (list,), "array", place), place)
        return
    if isinstance(message, Timestamp):
        message.FromJsonString(_typed(data, (str,), "string", place))
        return
    fields = message.DESCRIPTOR.fields_by_name
    for name, value in _typed(data, (dict,), "object", place).items():
        if name not in fields and strict:
            raise InputError(f"{place} has no field {name[:80]!r}", f"use {', '.join(fields)}")
        if name in fields and value is not None:
            _set(message, fields[name], value, f"{place}.{name}", strict)


def _fill_shape(shape: Shape, axes: list[Any], place: str) -> None:
    shape.SetInParent()
    spans = [parse_range(axis) if isinstance(axis, str) else None for axis in axes]
    ends = [(x, x) if span is None else (span.start, span.stop - 1) for x, span in zip(axes, spans)]
    for field, sizes in zip(shape.DESCRIPTOR.fields, zip(*ends)):
        _set(shape, field, list(sizes), place, strict=True)
    if shape.most == shape.dims:
        shape.ClearField("most")


def _set(message: Any, field: Any, value: Any, place: str, strict: bool) -> None:
    held = getattr(message, field.name)
    try:
        if values := map_values(field):
            for key, item in _typed(value, (dict,), "object", place).items():
                key.encode()
                if values.message_type:
                    _fill(held[key], item, f"{place}[{key[:80]!r}]", strict)
                else:
                    held[key] = _scalar(values, item, f"{place}[{key[:80]!r}]")
        elif field.is_repeated:
            for index, item in enumerate(_typed(value, (list,), "array", place)):
                if field.message_type:
                    _fill(held.add(), item, f"{place}[{index}]", strict)
                else:
                    held.append(_scalar(field, item, f"{place}[{index}]"))
        elif field.message_type:
            held.SetInParent()
            _fill(held, value, place, strict)
        elif strict or not field.enum_type or str(value) in field.enum_type.values_by_name:
            setattr(message, field.name, _scalar(field, value, place))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{place} is not valid: {str(error)[:200]}", "correct it") from None


def _scalar(field: Any, value: Any, place: str) -> Any:
    name, types = SCALARS[field.type]
    if name == "integer" and type(value) is float and value.is_integer():
        return int(value)
    _typed(value, types, name, place)
    if isinstance(value, str):
        value.encode()  # JSON can spell half of a surrogate pair
    if field.enum_type and isinstance(value, str):  # protobuf in pure Python takes only the number
        known = field.enum_type.values_by_name.get(value)
        return known.number if known else value
    return base64.b64decode(value, validate=True) if field.type == Field.TYPE_BYTES else value


def _typed(value: Any, types: tuple[type, ...], name: str, place: str) -> Any:
    if type(value) not in types:
        article = "an" if name[0] in "aeiou" else "a"
        raise InputError(f"{place} is {repr(value)[:80]}", f"give {article} {name}")
    return value


def _within(message: Message) -> Iterator[Message]:
    """Yield the message, and those inside it at any depth."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is None:
            continue
        if isinstance(value, Message):
            value = [value]
        for item in value.values() if isinstance(value, Mapping) else value:
            if isinstance(item, Message):
                yield from _within(item)


def is_from_a_later_release(message: Message) -> bool:
    """Return whether a message has fields that this release lacks.

    To act on it would ignore them in silence.
    """
    return any(len(UnknownFieldSet(part)) for part in _within(message))


def blobs_in(message: Message) -> Iterator[Blob]:
    return (part for part in _within(message) if isinstance(part, Blob))


def digests_in(message: Message) -> list[str]:
    return list(dict.fromkeys(blob.sha256 for blob in blobs_in(message)))
