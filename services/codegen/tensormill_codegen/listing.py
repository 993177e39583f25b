"""Describes a program for the bundle: its layers, and its schedule as text."""

from collections.abc import Sequence

from tensormill.ir import work
from tensormill.tensors import format_shape
from tensormill.v1 import bundle_pb2
from tensormill_codegen.program import Layer, Program, Step


def layers(program: Program) -> list[list[bundle_pb2.Layer]]:
    return [[*map(_describe, entry.layers)] for entry in program.entries]


def _describe(layer: Layer) -> bundle_pb2.Layer:
    source, view = layer.ops[-1].source, layer.result
    result = bundle_pb2.StridedTensor(dtype=view.dtype.name, shape=view.shape, strides=view.strides)
    return bundle_pb2.Layer(
        name=layer.ops[-1].layer,
        op=layer.main.source.op if layer.main.source else "",
        kernel=layer.method,
        fused=[op.op for op in layer.ops],
        precision=work.precision(layer.main),
        main=layer.main.layer,
        tunable=layer.key,
        result=result if source and source.exact else None,
    )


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
