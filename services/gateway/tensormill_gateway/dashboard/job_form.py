"""This module converts between a job's spec and the fields of the form for a new job.

A field is named for its place in the spec, such as `preprocess.mean`. One that comes back as it
was shown leaves the spec alone, so a re-run keeps exactly what the form could only approximate.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from google.protobuf.descriptor import FieldDescriptor as Field
from starlette.datastructures import FormData

from tensormill.cli.options import parse_numbers, parse_shapes
from tensormill.common import limits
from tensormill.common.messages import from_dict
from tensormill.errors import InputError, printable
from tensormill.inputs import specs, target_options
from tensormill.inputs.shapes import message_of, ranges_of
from tensormill.tensors import LONGEST_AXIS, format_ranges
from tensormill.v1.jobs_pb2 import JobSpec
from tensormill.v1.stages_pb2 import DeclaredInput
from tensormill_gateway.rest.bodies import parse_json

_SHAPE = "shape:"


def _fields(spec: JobSpec) -> Iterator[tuple[str, Any, Any]]:
    """Yield each plain field's name in the form, its message and its descriptor."""
    for prefix, message in ("", spec), ("preprocess.", spec.preprocess), ("fpga.", spec.fpga):
        for field in message.DESCRIPTOR.fields:
            if not field.message_type:
                yield prefix + field.name, message, field


def _text(message: Any, field: Any) -> str:
    value, is_absent = getattr(message, field.name), field.has_presence
    is_absent = is_absent and not message.HasField(field.name)
    if field.type == Field.TYPE_BOOL:
        return "on" if value or is_absent else ""
    if field.is_repeated:
        return ("\n" if field.type == Field.TYPE_STRING else ", ").join(map(printable, value))
    return "" if is_absent or not (value or field.has_presence) else printable(value)


def _value(name: str, field: Any, text: str) -> object:
    if field.type == Field.TYPE_BOOL:
        return bool(text)
    if field.type == Field.TYPE_STRING:
        lines = [line.strip() for line in text.split("\n")]
        return [*filter(None, lines)] if field.is_repeated else text.strip()
    if not text.strip():
        return None
    if field.is_repeated:
        return parse_numbers(name, text)
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise InputError(f"{name} is {text[:80]!r}", "give a number") from None


def values_of(spec: JobSpec) -> dict[str, str]:
    values = {name: _text(message, field) for name, message, field in _fields(spec)}
    given = target_options.given_in(spec)
    for option in target_options.declared().values():
        if isinstance(option.default, bool | dict):  # a table can only be kept or dropped
            values[option.name] = "on" * bool(given.get(option, option.default))
        values.setdefault(option.name, printable(given.get(option, "")))
    return values


def _take_target_options(spec: JobSpec, form: FormData, shown: Mapping[str, str]) -> None:
    for name, option in target_options.declared().items():
        if (text := str(form.get(name, "")).strip()) == shown[name]:
            continue
        if isinstance(option.default, dict):
            table, _, key = name.rpartition(".")
            (getattr(spec, table) if table else spec).ClearField(key)
        elif not target_options.has_field(option):
            spec.target_options.pop(name, None)
            if text := str(bool(text)).lower() if isinstance(option.default, bool) else text:
                spec.target_options[name] = text


def spec_from(form: FormData, earlier: JobSpec) -> JobSpec:
    """Return the spec that a form describes. `earlier` is the spec that the form started from."""
    spec, shown = JobSpec(), values_of(earlier)
    spec.CopyFrom(earlier)
    for name, message, field in _fields(spec):
        text = re.sub("\r\n?", "\n", str(form.get(name, "")))
        if text != shown[name]:
            changed = from_dict(type(message), {field.name: _value(name, field, text)}, "the form")
            message.ClearField(field.name)
            message.MergeFrom(changed)
    if spec.model != earlier.model:
        given = {"external_data": parse_json(str(form.get("external_data") or "{}").encode(), "it")}
        spec.ClearField("external_data")
        spec.MergeFrom(from_dict(JobSpec, given, "the form"))
    for role in "model", *specs.FILES:
        if getattr(spec, role) != getattr(earlier, role):
            spec.file_names[role] = limits.fitted_name(str(form.get(f"{role}.name", "")))
    if spec.model != earlier.model:
        spec.name = spec.name or spec.file_names["model"]
    if not form.get("layer_precisions"):
        spec.ClearField("layer_precisions")
    _take_target_options(spec, form, shown)
    if (spec.model, spec.target, spec.precision) != (
        earlier.model,
        earlier.target,
        earlier.precision,
    ):
        spec.ClearField("choices")  # they are for other kernels
    if not form.get("more_shapes"):
        spec.ClearField("more_shapes")
    is_resized = spec.inputs and spec.inputs != earlier.inputs and not spec.more_shapes
    if is_resized or spec.model != earlier.model:
        spec.ClearField("shapes")  # the arrays, or the model, have their own
    if mark_of(fields := _shape_fields(form)) != form.get("shown_shapes"):
        _take_shapes(spec, fields)
    return spec


def first_shapes(inputs: Sequence[DeclaredInput], spec: JobSpec) -> dict[str, list[str]]:
    """Return the fields for each dynamic input, as the spec has them. An open axis's is empty."""
    given = {name: [*map(_axis_text, ranges_of(shape))] for name, shape in spec.shapes.items()}
    known = {axis: size for x in inputs for axis, size in zip(x.axes, given.get(x.name, ()))}

    def fields(x: DeclaredInput) -> list[str]:
        own = given.get(x.name, [])
        if not x.HasField("example"):
            return ["x".join(size or ".." for size in own)]
        if len(own) == len(x.axes):
            return own
        return [axis if axis.isdigit() else known.get(axis, "") * (axis != "?") for axis in x.axes]

    return {x.name: fields(x) for x in inputs if x.dynamic}


def _axis_text(sizes: range) -> str:
    return "" if sizes == range(LONGEST_AXIS + 1) else format_ranges([sizes])


def mark_of(fields: Mapping[str, list[str]]) -> str:
    """Return a digest of the shapes' fields, by which to tell that the form left them alone.

    Spelling out the sizes that a job had by default would lose its stages in the cache.
    """
    return hashlib.sha256(repr(sorted(fields.items())).encode()).hexdigest()


def _shape_fields(form: FormData) -> dict[str, list[str]]:
    """Return each input's fields: one for each axis, or one for all if its rank is unknown."""
    fields: dict[str, list[str]] = {}
    for key, size in form.multi_items():
        if key.startswith(_SHAPE):
            # The name is quoted, since browsers change the line ends in a field.
            fields.setdefault(unquote(key.removeprefix(_SHAPE)), []).append(str(size).strip())
    return fields


def _take_shapes(spec: JobSpec, fields: Mapping[str, list[str]]) -> None:
    for name, sizes in fields.items():
        first, *others = parse_shapes([f"{name}={'x'.join(x or '..' for x in sizes)}"])[name]
        if others:
            raise InputError("a shape has a comma", "write x between its sizes")
        spec.shapes[name].CopyFrom(message_of(first))


def key_of(form: FormData, spec: JobSpec) -> str:
    """Return a form's idempotency key.

    Sending one form twice makes one job, unless something in it was changed between.
    """
    asked = spec.SerializeToString(deterministic=True)
    return hashlib.sha256(str(form.get("key", "")).encode() + asked).hexdigest()
