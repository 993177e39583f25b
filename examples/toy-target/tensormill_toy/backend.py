"""Says which ops the chip runs, and writes a binary for each part of a model that it gets."""

import io
import json
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.targets import Target
from tensormill.tensors import F32
from tensormill.v1.stages_pb2 import CodegenOptions
from tensormill_codegen.backend import Compiled
from tensormill_codegen.npu.backend import compile_split
from tensormill_codegen.npu.vendors import gathered
from tensormill_codegen.tuning import Tuning
from tensormill_toy import WIDEST
from tensormill_toy.engine import FORMAT_VERSION

_OPCODES = {top.Matmul: "MUL", top.Add: "ADD", top.Max: "MAX"}


def lower_graphs(
    graphs: Sequence[Graph], target: Target, options: CodegenOptions, tuning: Tuning
) -> Callable[[], Compiled]:
    obstacle = partial(_obstacle, WIDEST.of(options))
    return partial(compile_split, graphs, options, obstacle, partial(_compile, target))


def _obstacle(widest: int, op: Value) -> str | None:
    """The report gives this as the reason why the op runs on the CPU."""
    if type(op) not in _OPCODES:
        return f"the toy has no {op.op}"
    if max(op.shape[-1:], default=1) > widest:
        return f"its rows are longer than {widest}"
    return None if op.dtype == F32 else "the toy has only float32"


def _compile(target: Target, parts: list[Graph]) -> Compiled:
    members, programs = {}, []
    for entry, graph in enumerate(parts):
        ops = [x for x in graph.values if x.operands and not x.is_constant]
        constants = list(dict.fromkeys(x for op in ops for x in op.operands if x.is_constant))
        registers = {x: n for n, x in enumerate([*graph.inputs, *constants, *ops])}
        program = {
            "version": FORMAT_VERSION,
            "steps": [[_OPCODES[type(op)], *(registers[x] for x in op.operands)] for op in ops],
            "results": [registers[x] for x in graph.outputs.values()],
        }
        programs.append(json.dumps(program))
        np.savez(data := io.BytesIO(), *map(constant_array, constants))
        members |= {f"{entry}.json": programs[-1].encode(), f"{entry}.npz": data.getvalue()}
    return gathered(target, parts, members, listings=[("toy", "txt", "\n".join(programs))])
