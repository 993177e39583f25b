"""This module reads and writes the targets' own options in a `JobSpec`.

One is in the spec's field of its name if there is one, and else in `target_options`, as text.
"""

import math
from collections.abc import Mapping
from functools import cache
from numbers import Integral, Real
from typing import Any

from tensormill import targets
from tensormill.common.messages import to_dict
from tensormill.errors import InputError
from tensormill.targets.options import Option
from tensormill.v1.jobs_pb2 import JobSpec

_KINDS = {
    bool: (bool, "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
}


@cache
def declared() -> dict[str, Option[Any]]:
    return {option.name: option for target in targets.all_targets() for option in target.options}


def has_field(option: Option[Any]) -> bool:
    return option.name.partition(".")[0] in JobSpec.DESCRIPTOR.fields_by_name


def without_fields() -> dict[str, Option[Any]]:
    return {name: option for name, option in declared().items() if not has_field(option)}


def as_text(option: Option[Any], value: object) -> str:
    kind, words = _KINDS[type(option.default)]
    if not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
        raise InputError(f"{option.name} is {value!r:.80}", f"give {words}")
    return str(value).lower() if kind is bool else str(value)


def _from_text(option: Option[Any], text: str) -> Any:
    kind = type(option.default)
    try:
        value = {"true": True, "false": False}[text] if kind is bool else kind(text)
        if kind is not float or math.isfinite(value):
            return value
    except (KeyError, ValueError):
        pass
    raise InputError(f"{option.name} is {text[:80]!r}", f"give {_KINDS[kind][1]}")


def _set_fields(message: Any, prefix: str = "") -> dict[str, Any]:
    plain, found = to_dict(message), {}
    for field, value in message.ListFields():
        found[prefix + field.name] = plain[field.name]
        if not prefix and field.message_type and not field.is_repeated:
            found |= _set_fields(value, f"{field.name}.")
    return found


def given_in(spec: JobSpec) -> Mapping[Option[Any], Any]:
    """Return the options that the spec sets, with their values, which are checked."""
    found = {declared()[name]: x for name, x in _set_fields(spec).items() if name in declared()}
    for name, text in sorted(spec.target_options.items()):
        if not (option := without_fields().get(name)):
            raise InputError(
                f"no target here has the option {name[:80]!r}",
                "install the package of the target that has it, or leave it out",
            )
        found[option] = _from_text(option, text)
    for option, value in found.items():
        option.check(value)
    return found
