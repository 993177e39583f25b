"""This module describes a program for the bundle: its layers, and its schedule as text."""

from collections.abc import Sequence

from tensormill.ir import work
from tensormill.ir.sizes import typical
from tensormill.tensors import format_shape
from tensormill.v1 import bundle_pb2
from tensormill_codegen.fusion import Group
from tensormill_codegen.program import Layer, Program, Step


def layers(program: Program) -> list[list[bundle_pb2.Layer]]:
    return [[*map(_with_result, entry.layers)] for entry in program.entries]


def describe(group: Group, kernel: str, precision: str = "") -> bundle_pb2.Layer:
    main = group.anchor or group.result
    return bundle_pb2.Layer(
        name=group.result.layer,
        op=main.source.op if main.source else "",
        kernel=kernel,
        fused=[op.op for op in group.ops],
        precision=precision or work.precision(main),
        main=main.layer,
        macs=work.macs(main),
    )


def _with_result(layer: Layer) -> bundle_pb2.Layer:
    described, view = describe(Group(layer.ops, layer.main), layer.method), layer.result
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


def schedule(program: Program) -> str:
    def names(steps: Sequence[Step]) -> str:
        return ", ".join(step.function.name for step in steps) or "nothing"

    lines = [f"at load: {names(program.preparing)}"]
    for number, entry in enumerate(program.entries):
        lines += [f"// signature {number}"] * (len(program.entries) > 1)
        start = 0
        for layer in entry.layers:
            view, ops = layer.result, ", ".join(op.op for op in layer.ops)
            lines += [
                f"{layer.ops[-1].layer!r} = {ops} by {layer.method}",
                f"  {view.dtype} {format_shape(view.shape)}, strides {list(view.strides)}",
                f"  calls {names(entry.running[start : layer.end])}",
            ]
            start = layer.end
    return "\n".join(lines) + "\n"
