"""This module finds compiled kernels again by their content, so new weights need no new code.

A unit's code also depends on the slots that the units before it have numbered. So each unit's key
covers the key before it, and a unit that is found replays its own slots.
"""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from functools import partial

import numpy as np

from tensormill.ir.size_parser import parse_size
from tensormill.ir.sizes import Atom, Call, Size, Symbol
from tensormill.pipeline.fingerprints import stage_version
from tensormill.targets.cpus import Cpu
from tensormill.v1.stages_pb2 import KernelUnit
from tensormill_codegen.formula import Expression
from tensormill_codegen.program import Function
from tensormill_codegen.slots import Slots
from tensormill_codegen.targets.cpu.steps import Emitted


class _NoContent(Exception):
    """A part of a kernel is known only by its identity, as a user's tile program is."""


def first_key(cpu: Cpu) -> str:
    return repr([stage_version("codegen"), cpu.name, cpu.winograd])


def next_key(before: str, functions: Sequence[Function]) -> str:
    """Return a unit's key, or no text if it or a unit before it cannot have one."""
    try:
        return before and hashlib.sha256(repr([before, _spelled(functions)]).encode()).hexdigest()
    except _NoContent:
        return ""


def _spelled(x: object) -> object:
    """Return plain data whose `repr` has all of a value."""
    if x is None or type(x) in (bool, int, float, str, bytes):
        return x
    match x:
        case tuple() | list():
            return [*map(_spelled, x)]
        case Size():
            return "size", x.key, _spelled(x.symbols)
        case Expression():
            return "expression", _spelled(x.key)
        case np.dtype():
            return "dtype", x.name
        case np.generic():
            return x.dtype.name, x.tobytes()
    if not dataclasses.is_dataclass(x) or type(x).__eq__ is object.__eq__:
        raise _NoContent
    fields = (getattr(x, field.name) for field in dataclasses.fields(x))
    return type(x).__module__, type(x).__qualname__, *map(_spelled, fields)


def record(unit: KernelUnit, emitted: dict[str, Emitted], slots: Sequence[int]) -> None:
    """Keep in a unit what emitting it has found out, and the sizes that it has given slots.

    Each atom of those is written once, since nested ones would repeat without bound.
    """
    names: dict[Atom, str] = {}

    def text(x: int) -> str:
        return x.text(name) if isinstance(x, Size) else str(x)

    def name(atom: Atom) -> str:
        if atom not in names:
            if isinstance(atom, Call):
                unit.atoms.append(json.dumps([atom.function, text(atom.x), text(atom.y)]))
            else:
                unit.atoms.append(json.dumps(dataclasses.astuple(atom)))
            names[atom] = f"a{len(names)}"
        return names[atom]

    unit.slots.extend([*map(text, slots)])
    for function, x in emitted.items():
        texts = {"tasks": text(x.tasks), "scratch_bytes": text(x.scratch_bytes)}
        unit.functions.add(name=function, more_arguments=x.more_arguments, **texts)


def replay(unit: KernelUnit, slots: Slots) -> dict[str, Emitted]:
    atoms: dict[str, Atom] = {}
    size_of = partial(parse_size, symbols=atoms)
    for number, fields in enumerate(map(json.loads, unit.atoms)):
        match fields:
            case [function, x, y]:
                atoms[f"a{number}"] = Call(function, size_of(x), size_of(y))
            case [name, low, high, typical, region]:
                atoms[f"a{number}"] = Symbol(name, low, high, typical, tuple(region))
    for expected, text in enumerate(unit.slots, len(slots)):
        slot = slots[size_of(text)]
        assert slot == expected, "a size reads back as another, so the code would misread its table"
    return {
        x.name: Emitted(size_of(x.tasks), size_of(x.scratch_bytes), [*x.more_arguments])
        for x in unit.functions
    }
