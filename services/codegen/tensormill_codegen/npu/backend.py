"""This module compiles an accelerator's parts and the CPU's, and makes one bundle of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

from tensormill import targets
from tensormill.errors import UnsupportedError
from tensormill.ir.graph import Graph
from tensormill.npus import FALLBACK, ON_CPU
from tensormill.targets.cpus import HOST, host_named
from tensormill.tensors import format_shape
from tensormill.v1.bundle_pb2 import Layer, Signature, TensorSpec
from tensormill.v1.npu_pb2 import Fallback, Simulation
from tensormill.v1.stages_pb2 import CodegenOptions
from tensormill_codegen.backend import Compiled, backend_for
from tensormill_codegen.layer_names import check_patterns
from tensormill_codegen.npu import partition
from tensormill_codegen.npu.partition import Obstacle, Split
from tensormill_codegen.tuning import Tuning

_LISTED = 5
_SUMMED = ("cycles", "dram_read_bytes", "dram_written_bytes")


def compile_split(
    graphs: Sequence[Graph],
    options: CodegenOptions,
    obstacle: Obstacle,
    compile_parts: Callable[[list[Graph]], Compiled],
) -> Compiled:
    """Split the graphs, and compile both sides.

    `compile_parts` takes the accelerator's graphs as if each were a signature.
    """
    check_patterns(graphs, ON_CPU.of(options))
    splits = [partition.split(graph, obstacle, ON_CPU.of(options)) for graph in graphs]
    if not FALLBACK.of(options):
        allowed = partition.AS_ASKED, partition.CONVERTS
        _refuse(
            [
                x
                for graph_split in splits
                for x in graph_split.fallbacks
                if not x.reason.startswith(allowed)
            ]
        )
    parts = [part for graph_split in splits for part in graph_split.parts]
    built = [compile_parts([part.graph for part in parts if not part.on_cpu])]
    if on_cpu := [part.graph for part in parts if part.on_cpu]:
        host = targets.resolve(host_named(HOST.of(options)))
        built.append(backend_for(host)(on_cpu, host, options, Tuning({}))())

    entries, signatures, layers, arenas = (count(), count()), [], [], []
    for graph_split in splits:
        signature = Signature(results=graph_split.results, fallbacks=graph_split.fallbacks)
        own, arena = list[Layer](), 0
        for part in graph_split.parts:
            side, entry = built[part.on_cpu], next(entries[part.on_cpu])
            for layer in side.layers[entry]:
                layer.on_cpu = part.on_cpu
            own += side.layers[entry]
            arena = max(arena, side.arena_bytes[entry])
            signature.parts.add(
                partition=int(part.on_cpu),
                entry=entry,
                inputs=part.inputs,
                layers=len(side.layers[entry]),
                outputs=(
                    TensorSpec(dtype=x.dtype.name, shape=x.shape)
                    for x in part.graph.outputs.values()
                ),
            )
            if side.signatures:
                _add(signature.estimate, side.signatures[entry].estimate)
        signatures.append(signature)
        layers.append(own)
        arenas.append(arena)
    return replace(
        built[0],
        members={name: content for side in built for name, content in side.members.items()},
        layers=layers,
        arena_bytes=arenas,
        constants_bytes=sum(side.constants_bytes for side in built),
        listings=[
            ("partition", "txt", _listing(splits)),
            *built[0].listings,
            *((f"cpu-{name}", *rest) for side in built[1:] for name, *rest in side.listings),  # type: ignore[list-item]
        ],
        more_partitions=[side.partition for side in built[1:]],
        signatures=signatures,
        units=built[-1].units,
    )


def _add(total: Simulation, part: Simulation) -> None:
    before = [getattr(total, name) for name in _SUMMED]
    work_done = total.utilization * total.cycles + part.utilization * part.cycles
    total.MergeFrom(part)
    for name, earlier in zip(_SUMMED, before):
        setattr(total, name, earlier + getattr(part, name))
    total.utilization = work_done / max(total.cycles, 1)


def _refuse(fallbacks: Sequence[Fallback]) -> None:
    if fallbacks:
        listed = "".join(f"\n  {x.name!r} ({x.op}): {x.reason}" for x in fallbacks[:_LISTED])
        raise UnsupportedError(
            f"{len(fallbacks)} node(s) would run on the CPU{listed}",
            "allow those with --on-cpu, or leave out --no-fallback",
        )


def _listing(splits: Sequence[Split]) -> str:
    lines = []
    for number, graph_split in enumerate(splits):
        lines += [f"// signature {number}"] * (len(splits) > 1)
        for part in graph_split.parts:
            lines.append(f"{'CPU' if part.on_cpu else 'accelerator'}:")
            tensors = [("takes", x) for x in part.graph.inputs]
            for verb, x in tensors + [("gives", x) for x in part.graph.outputs.values()]:
                lines.append(f"  {verb} {x.tensor!r}, {x.dtype} {format_shape(x.shape)}")
            ops = (x for x in part.graph.values if x.operands and not x.is_constant)
            lines += [f"  runs {name!r}" for name in dict.fromkeys(x.layer for x in ops)]
        lines += [f"on the CPU: {x.name!r} ({x.op}): {x.reason}" for x in graph_split.fallbacks]
    return "\n".join(lines) + "\n"
