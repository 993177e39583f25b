"""This module names the ONNX operators that kernels stand in for, and saves kernels by them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from tensormill.common.files import PathLike, output_file
from tensormill.errors import InputError
from tensormill.tile.kernels import Traceable, Traced, setting_text
from tensormill.tile.printing import to_text

_FORM = 'write {"domain::Name": kernel}'


def operator(node: onnx.NodeProto) -> str:
    return (
        f"{node.domain}::{node.op_type}"
        if node.domain not in ("", "ai.onnx")
        else str(node.op_type)
    )


def settings_of(node: onnx.NodeProto) -> dict[str, Any]:
    found = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    return {name: x.decode() if isinstance(x, bytes) else x for name, x in sorted(found.items())}


def exact_operator(node: onnx.NodeProto) -> str:
    """Return the key for a kernel that was traced with just this node's attributes."""
    settings = (f"{name}={setting_text(x)}" for name, x in settings_of(node).items())
    return f"{operator(node)}({', '.join(settings)})"


def entries(kernels: Any) -> Iterator[tuple[str, Traceable | Traced]]:
    if not isinstance(kernels, Mapping):
        raise InputError("kernels must map operators to kernels", _FORM)
    for op, given in kernels.items():
        for kernel in given if isinstance(given, list | tuple) else [given]:
            if not (isinstance(op, str) and isinstance(kernel, Traceable | Traced)):
                raise InputError(f"{op!r} is not given a @tile.kernel", _FORM)
            yield op, kernel


def save(path: PathLike, kernels: Mapping[str, Traced | Sequence[Traced]]) -> None:
    """Write traced kernels by their operators' names, for `--kernels`."""
    texts = []
    for op, kernel in entries(kernels):
        if not isinstance(kernel, Traced):
            raise InputError(f"the kernel for {op!r} is not traced", "give kernel.trace(...)")
        texts.append(to_text(kernel.candidates, op))
    with output_file(path) as file:
        file.write("".join(texts).encode())
