"""This module finds the tensors that a user wants in a memory of their choice."""

from collections.abc import Mapping, Sequence

from tensormill.errors import InputError
from tensormill.ir.value import Value
from tensormill.runtime.tpu import isa
from tensormill_codegen.layer_names import names_of, no_such_layer
from tensormill_codegen.memory import aligned
from tensormill_codegen.targets.tpu.allocation import cannot_hold
from tensormill_codegen.targets.tpu.layers import Layers
from tensormill_codegen.targets.tpu.resources import Resources


def find_pins(
    parts: Sequence[Layers], pins: Mapping[str, str], resources: Resources
) -> list[dict[Value, int]]:
    """Return each part's pinned memories by tensor.

    A float's name also stands for its quantized form.
    """
    reached = [x.name for x in resources.memories[isa.DRAM :] if resources.all_reach(x)]
    results = list(map(_by_name, parts))
    found: list[dict[Value, int]] = [{} for _ in parts]
    for name, memory in sorted(pins.items()):
        if memory not in reached:
            raise InputError(
                f"the chip has no memory {memory[:80]!r} that all of its cores reach",
                f"pin {name[:200]!r} to {' or '.join(reached)}",
            )
        tensors = [own.get(name) or own.get(f"{name}.int8") for own in results]
        if not any(tensors):
            raise no_such_layer("--pin", name, {name for own in results for name in own})
        for own, tensor in zip(found, tensors):
            own |= {tensor: isa.number_of(resources.chip, memory)} if tensor else {}
    return found


def _by_name(part: Layers) -> dict[str, Value]:
    """Return the layers' results by name.

    A layer's own name stands for its last result, and any op's for that of its group.
    """
    by_op = {x: layer.result for layer in part.all for op in layer.ops for x in names_of(op)}
    by_layer = {layer.main.layer: layer.result for layer in part.all}
    by_tensor = {op.tensor: layer.result for layer in part.all for op in layer.ops}
    return by_op | by_layer | by_tensor | {layer.result.tensor: layer.result for layer in part.all}


def reserved_for(pins: Mapping[Value, int], resources: Resources) -> dict[int, int]:
    """Return the bytes that pinned tensors take, for the whole run, in memories that hold tiles."""
    reserved: dict[int, int] = {}
    for x, number in pins.items():
        if number in resources.for_tiles:
            memory, taken = resources.memories[number], reserved.get(number, 0)
            reserved[number] = taken + aligned(x.nbytes, memory.alignment)
            if reserved[number] > memory.size:
                raise cannot_hold(x, memory, taken)
    return reserved
