"""This module writes a program as the C data that `runtime/program.h` declares."""

from collections.abc import Iterable, Sequence

import numpy as np

from tensormill.ir.binding import output_infos
from tensormill.ir.graph import Graph
from tensormill.ir.states import following_first, states_of
from tensormill.targets.cpus import Cpu
from tensormill.tensors import TensorInfo
from tensormill_codegen.program import Entry, Function, Program
from tensormill_codegen.slots import Slots
from tensormill_codegen.targets.cpu.denormals import Flushing
from tensormill_codegen.targets.cpu.steps import Emitted, Row, Steps
from tensormill_codegen.targets.cpu.weights import WeightsFile


def _string(text: str | bytes) -> str:
    """Spell a C string with every byte escaped, so that a model's name is never read as code."""
    data = text.encode() if isinstance(text, str) else text
    return '"' + "".join(f"\\{byte:03o}" for byte in data) + '"'


def _struct(*fields: object) -> str:
    return f"{{{', '.join(map(str, fields))}}}"


def _array(kind: str, name: str, items: Iterable[object]) -> str:
    """Spell a C array. It ends in a spare item, since C has no empty arrays."""
    return f"static {kind} const {name}[] = {{\n" + "".join(f"{x},\n" for x in items) + "{0}};"


def _tensor(info: TensorInfo) -> str:
    axes = (_struct(_string(name), span.start, span.stop - 1) for name, span in info.axes)
    return _struct(
        _string(info.name),
        _string(info.dtype.name),
        len(info.shape),
        f"(const int64_t[]){_struct(*info.shape, 0)}",
        int(np.prod(info.shape, dtype=object)) * info.dtype.itemsize,
        -1 if info.bounded_axis is None else info.bounded_axis,
        f"(const tensormill_axis[]){_struct(*axes, '{0}')}",
    )


def _adapter(function: Function, emitted: Emitted) -> str:
    """Spell a C function that calls a kernel with its arguments spread out."""
    pointers = [*(f"a[{n}]" for n in range(len(function.arguments))), *emitted.more_arguments]
    return (
        f'__attribute__((visibility("hidden"))) void {function.name}'
        f"(int64_t, int32_t *{', const void *' * len(pointers)});\n"
        f"static void run_{function.name}"
        "(int64_t task, int32_t *status, char *const *a, char *scratch, const int64_t *sizes)"
        f" {{ {function.name}(task, status, {', '.join(pointers)}); }}"
    )


def _step(row: Row) -> str:
    return _struct(row.action, row.layer, int(row.flushes), *(*row.fields, 0, 0, 0)[:4], row.kernel)


def _states(graph: Graph, entry: Entry, slots: Slots) -> list[str]:
    rows, placed = [_struct(-1)] * len(graph.outputs), entry.states
    following = following_first(graph)
    for number, state in states_of(graph).items():
        pitch = slots[placed[number].pitch] if number in placed else -1
        size = graph.inputs[state.input].dtype.itemsize
        rows[number] = _struct(state.input, state.axis, size, pitch, int(number in following))
    return rows


def write_tables(
    graphs: Sequence[Graph],
    program: Program,
    steps: Steps,
    flushing: Flushing,
    cpu: Cpu,
    weights: WeightsFile,
) -> str:
    addresses, slots, tables, entries = steps.addresses, steps.slots, [], []
    steps.add_preparing(program.preparing)
    preparing_steps = len(steps.rows)
    for n, (graph, entry) in enumerate(zip(graphs, program.entries)):
        first, names = len(steps.rows), len(steps.texts)
        steps.texts += [", ".join(layer.group.layers) for layer in entry.layers]
        axes = steps.listed(slots[size] for x in graph.inputs for size in x.shape)
        states = _states(graph, entry, slots)
        steps.add_entry(graph, entry, flushing)
        tables += [
            _array("state_pair", f"states{n}", states),
            _array("tensormill_tensor", f"inputs{n}", map(_tensor, graph.input_infos)),
            _array("tensormill_tensor", f"outputs{n}", map(_tensor, output_infos(graph))),
        ]
        counts = len(graph.inputs), len(graph.outputs), len(entry.layers), int(not graph.is_fixed)
        where = names, axes, first, len(steps.rows), f"states{n}"
        entries.append(_struct(_struct(*counts), f"inputs{n}", f"outputs{n}", *where))
    formulas = (_struct(x.function.upper(), x.result, x.x, x.y) for x in steps.formulas)
    arrays = {
        "entries": ("entry", entries),
        "steps": ("step", map(_step, steps.rows)),
        "places": ("place", (_struct(*place) for place in steps.places)),
        "formulas": ("formula", formulas),
        "lists": ("int32_t", steps.lists),
        "texts": ("const char *", map(_string, steps.texts)),
        "sizes": ("int64_t", slots.constants()),
    }
    launches = program.preparing + [step for entry in program.entries for step in entry.running]
    fields = {
        **{name: name for name in arrays},
        "entry_count": len(entries),
        "preparing_steps": preparing_steps,
        "slot_count": len(slots),
        "base_count": addresses.base_count,
        "most_arguments": max((len(step.arguments) for step in launches), default=0),
        "preparing_arena_bytes": addresses.preparing_arena_bytes,
        "arena_bytes": max(addresses.arena_bytes),
        "constants_bytes": addresses.constants_bytes,
        "weights_bytes": weights.size,
        "fingerprint": _string(weights.fingerprint),
        "target": _string(cpu.name),
        "x86_level": cpu.x86_level,
        "needs_dot": int(cpu.has_dot),
        "zen": cpu.zen,
        "self_check": cpu.self_check or 0,
    }
    settings = "".join(f".{name} = {value},\n" for name, value in fields.items())
    functions = program.functions.values()
    return "\n".join(
        [
            '#include "program.h"',
            *(_adapter(function, steps.emitted[function.name]) for function in functions),
            *tables,
            *(_array(kind, name, items) for name, (kind, items) in arrays.items()),
            f"const program the_program{program.suffix} = {{\n{settings}}};\n",
        ]
    )


def write_index(programs: Sequence[Program]) -> str:
    """Return the C that lists a binary's programs."""
    names = [f"the_program{program.suffix}" for program in programs]
    return (
        f'#include "program.h"\nextern const program {", ".join(names)};\n'
        f"const program *const every_program[] = {_struct(*(f'&{x}' for x in names), 0)};\n"
    )
