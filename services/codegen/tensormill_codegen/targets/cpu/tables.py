"""This module writes a program as the C data that `runtime/program.h` declares."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tensormill.ir import top
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.targets.cpus import Cpu
from tensormill_codegen.program import Function, Program
from tensormill_codegen.targets.cpu.addresses import Addresses
from tensormill_codegen.targets.cpu.denormals import Flushing
from tensormill_codegen.views import Buffer


@dataclass(frozen=True)
class Emitted:
    """This holds what is known of a function once its code exists."""

    tasks: int
    # As `Code.scratch_offsets`.
    scratch_offsets: list[int]


def _string(text: str | bytes) -> str:
    """Spell a C string with every byte escaped, so that a model's name is never read as code."""
    data = text.encode() if isinstance(text, str) else text
    return '"' + "".join(f"\\{byte:03o}" for byte in data) + '"'


def _array(kind: str, name: str, items: Iterable[str]) -> str:
    """Spell a C array. It ends in a spare item, since C has no empty arrays."""
    return f"static const {kind} {name}[] = {{\n" + "".join(f"{x},\n" for x in items) + "{0}};"


def _tensors(name: str, tensors: Iterable[tuple[str, Value]]) -> str:
    def item(label: str, x: Value) -> str:
        shape = f"(const int64_t[]){{{', '.join(map(str, (*x.shape, 0)))}}}"
        sizes = f"{x.rank}, {shape}, {x.nbytes}, {x.axis if isinstance(x, top.Trim) else -1}"
        return f"{{{_string(label)}, {_string(x.dtype.name)}, {sizes}}}"

    return _array("tensormill_tensor", name, (item(*tensor) for tensor in tensors))


def _adapter(function: Function, emitted: Emitted) -> str:
    """Spell a C function that calls a kernel with its arguments spread out."""
    pointers = [f"a[{index}]" for index in range(len(function.arguments))]
    pointers += [f"scratch + {offset}" for offset in emitted.scratch_offsets[:-1]]
    return (
        f'__attribute__((visibility("hidden"))) void {function.name}'
        f"(int64_t, int32_t *{', char *' * len(pointers)});\n"
        f"static void run_{function.name}"
        "(int64_t task, int32_t *status, char *const *a, char *scratch)"
        f" {{ {function.name}(task, status, {', '.join(pointers)}); }}"
    )


def write_tables(
    graphs: Sequence[Graph],
    program: Program,
    addresses: Addresses,
    emitted: Mapping[str, Emitted],
    flushing: Flushing,
    cpu: Cpu,
    fingerprint: bytes,
) -> str:
    steps = program.preparing + [step for entry in program.entries for step in entry.running]

    def place(buffer: Buffer | int, offset: int) -> str:
        assert isinstance(buffer, Buffer)
        base, start = addresses.places[buffer]
        return f"{{{base}, {start + offset}}}"

    def step_items() -> Iterator[str]:
        first = 0
        for step in steps:
            name, count = step.function.name, len(step.arguments)
            yield f"{{run_{name}, {emitted[name].tasks}, {first}, {count}}}"
            first += count

    tables, entries, first = [], [], len(program.preparing)
    for n, (graph, entry) in enumerate(zip(graphs, program.entries)):
        layers = (
            f"{{{_string(layer.ops[-1].layer)}, {first + layer.end},"
            f" {int(flushing.applies_to(layer.ops))},"
            f" {place(layer.result.buffer, layer.result.offset * layer.result.dtype.itemsize)}}}"
            for layer in entry.layers
        )
        tables += [
            _tensors(f"inputs{n}", ((x.name, x) for x in graph.inputs)),
            _tensors(f"outputs{n}", graph.outputs.items()),
            _array("layer", f"layers{n}", layers),
        ]
        counts = f"{len(graph.inputs)}, {len(graph.outputs)}, {len(entry.layers)}"
        entries.append(f"{{{{{counts}}}, inputs{n}, outputs{n}, layers{n}, {first}}}")
        first += len(entry.running)
    fields = {
        "entries": "entries",
        "entry_count": len(entries),
        "steps": "steps",
        "preparing_steps": len(program.preparing),
        "arguments": "arguments",
        "most_arguments": max((len(step.arguments) for step in steps), default=0),
        "preparing_arena_bytes": addresses.preparing_arena_bytes,
        "arena_bytes": max(addresses.arena_bytes),
        "constants_bytes": addresses.constants_bytes,
        "scratch_bytes": max((e.scratch_offsets[-1] for e in emitted.values()), default=0),
        "weights_bytes": addresses.weights_bytes,
        "fingerprint": _string(fingerprint),
        "x86_level": cpu.x86_level,
        "needs_dot": int(cpu.has_dot),
    }
    settings = "".join(f".{name} = {value},\n" for name, value in fields.items())
    return "\n".join(
        [
            '#include "program.h"',
            *(
                _adapter(function, emitted[function.name])
                for function in program.functions.values()
            ),
            *tables,
            _array("step", "steps", step_items()),
            _array("place", "arguments", (place(*a) for step in steps for a in step.arguments)),
            _array("entry", "entries", entries),
            f"const program the_program = {{\n{settings}}};\n",
        ]
    )
