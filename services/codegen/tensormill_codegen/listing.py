"""This module describes a program for the bundle: its layers, and its schedule as text."""

import re
from collections.abc import Sequence

from tensormill.ir import work
from tensormill.ir.fusion import Group
from tensormill.ir.sizes import typical
from tensormill.tensors import format_shape
from tensormill.v1 import bundle_pb2
from tensormill_codegen.program import Layer, Program, Step

# The start of a function in MLIR or PTX, or else in assembly.
_FUNCTION = re.compile(r"^(?: *(?:\w+\.func @|\.visible \.entry )(\w+)|(\w+):)", re.MULTILINE)


def layers(program: Program) -> list[list[bundle_pb2.Layer]]:
    return [[*map(_with_result, entry.layers)] for entry in program.entries]


def describe(group: Group, kernel: str, precision: str = "") -> bundle_pb2.Layer:
    main = group.main
    return bundle_pb2.Layer(
        name=group.result.tensor,
        op=main.source.op if main.source else "",
        kernel=kernel,
        fused=[op.op for op in group.ops],
        precision=precision or work.precision(main),
        main=main.layer,
        others=group.layers[1:],
        macs=sum(map(work.macs, group.ops)),
    )


def _with_result(layer: Layer) -> bundle_pb2.Layer:
    described, view = describe(layer.group, layer.method), layer.result
    described.tunable = layer.key
    if (source := layer.ops[-1].source) and source.exact and layer.method != "loop":
        described.result.CopyFrom(
            bundle_pb2.StridedTensor(
                dtype=view.dtype.name,
                shape=map(typical, view.shape),
                strides=map(typical, view.strides),
            )
        )
    return described


def heading(group: Group) -> str:
    """Return a group's layers and ops, as a schedule shows them."""
    return f"{', '.join(map(repr, group.layers))} = {', '.join(op.op for op in group.ops)}"


def schedule(program: Program) -> str:
    def names(steps: Sequence[Step]) -> str:
        return ", ".join(step.function.name for step in steps) or "nothing"

    lines = [f"at load: {names(program.preparing)}"]
    for number, entry in enumerate(program.entries):
        lines += [f"// signature {number}"] * (len(program.entries) > 1)
        for layer, steps in entry.calls():
            view = layer.result
            lines += [
                f"{heading(layer.group)} by {layer.method}",
                f"  gives {layer.ops[-1].tensor!r}, {view.dtype} {format_shape(view.shape)},"
                f" strides {list(view.strides)}",
                f"  calls {names(steps)}",
            ]
    return "\n".join(lines) + "\n"


def with_callers(code: str, program: Program, comment: str) -> str:
    """Return the code, with a comment above each function for each layer that calls it.

    Layers of one shape share a function, so its own name cannot tell.
    """
    callers: dict[str, dict[str, None]] = {}
    for layer, steps in (call for entry in program.entries for call in entry.calls()):
        for step in steps:
            callers.setdefault(step.function.name, {}).update(dict.fromkeys(layer.group.layers))

    def annotate(line: re.Match[str]) -> str:
        names = callers.pop(line[1] or line[2], ())
        return "".join(f"{comment} layer {name!r}\n" for name in names) + line[0]

    return _FUNCTION.sub(annotate, code)
