"""This module spends the budgets on keeping tensors on the chip, and on multipliers.

It takes the multipliers that save most.

Each candidate is traced and analysed, so the estimates are of the loops that are printed.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tensormill.errors import InputError
from tensormill.tile.program import Gemm, KernelError, leaves
from tensormill.v1.fpga_pb2 import FpgaOptions, LayerSchedule
from tensormill_codegen.layer_names import names_of, no_such_layer, selector
from tensormill_codegen.targets.hls import memories
from tensormill_codegen.targets.hls.design import BRAM, SCRATCH, Design, Process
from tensormill_codegen.targets.hls.function import Function
from tensormill_codegen.targets.hls.kernels import Knobs, Product
from tensormill_codegen.targets.hls.nests import divisors
from tensormill_codegen.traced.base import Kernel, Traced

# Of the block RAMs, for each of: tensors, whole weights, and the first tiles.
_SHARE = 0.2
_LARGEST_ROM, _MOST_MULTIPLIERS = 1 << 16, 256
# A change must save this share of all cycles.
_LEAST_GAIN = 0.001


class _Choice(NamedTuple):
    kernel: Kernel
    lanes: int
    function: Function


def fit(design: Design, options: FpgaOptions) -> None:
    _assign(design, options.schedules)
    _keep_tensors(design, int(options.brams * _SHARE))
    _start(design, int(options.brams * _SHARE))
    moves = {process: list(_moves(design, process)) for process in design.processes}
    while True:
        dsps, brams = options.dsps - design.dsps, options.brams - design.brams
        least, best = _LEAST_GAIN * design.cycles, (0.0, None, None)
        for process, move in ((process, move) for process, own in moves.items() for move in own):
            old, new = process.function, move.function
            more, gain = (new.dsps - old.dsps, new.brams - old.brams), old.cycles - new.cycles
            if gain > least and more[0] <= max(dsps, 0) and more[1] <= max(brams, 0):
                price = max(more[0] / options.dsps + more[1] / options.brams, 1e-6)
                best = max(best, (gain / price, process, move), key=lambda x: x[0])  # type: ignore[assignment]
        if not ((chosen := best[1]) and best[2]):
            return
        chosen.kernel, chosen.lanes, chosen.function = best[2]
        moves[chosen] = list(_moves(design, chosen))


def _assign(design: Design, schedules: Mapping[str, LayerSchedule]) -> None:
    """Give the processes the user's schedules.

    A layer's own name goes before a pattern, and a longer pattern before a shorter one.
    """
    ops = [op for process in design.processes for op in process.layer.ops]
    known = {name for op in ops for name in names_of(op)}
    for pattern in sorted(schedules, key=lambda x: (x in known, len(x), x)):
        selects = selector(pattern, ops)
        named = [x for x in design.processes if any(map(selects, x.layer.ops))]
        if not named:
            raise no_such_layer("--schedule", pattern, known)
        given = {field.name for field, _ in schedules[pattern].ListFields()}
        if unused := given.difference(*map(_settings, named)):
            raise InputError(
                f"--schedule gives {min(unused)} to {pattern[:200]!r}, which has no such setting",
                "only a product, a convolution or a pool has it",
            )
        for process in named:
            process.schedule.MergeFrom(schedules[pattern])


def _settings(process: Process) -> set[str]:
    if isinstance(process.kernel, Product):
        return {"result", *Knobs._fields} - (set() if process.kernel.weights else {"weights"})
    return {"result", "outputs"} if _columns(process.kernel) else {"result"}


def _columns(kernel: Kernel) -> int:
    """Return the columns of the widest product in a user's kernel."""
    body = leaves(kernel.program.body) if isinstance(kernel, Traced) else ()
    return max((x.domain[1].count for x in body if isinstance(x, Gemm)), default=0)


def _keep_tensors(design: Design, capacity: int) -> None:
    asked = {
        design.of(x.layer.result): x.schedule.result for x in design.processes if x.schedule.result
    }
    tensors = (x for x in design.storages.values() if x.kind == SCRATCH)
    for x in sorted(tensors, key=lambda x: (x not in asked, x.size * x.dtype.itemsize)):
        brams = memories.brams(x.size * x.dtype.itemsize)
        if asked.get(x) == BRAM or (x not in asked and brams <= capacity):
            x.kind, capacity = BRAM, capacity - brams


def _start(design: Design, capacity: int) -> None:
    """Give each product one multiplier, unless the user has asked for more."""
    products = {x: x.kernel for x in design.processes if isinstance(x.kernel, Product)}
    tile_bytes = memories.BRAM_BYTES * capacity // max(len(products), 1)
    for process, kernel in sorted(products.items(), key=lambda x: _weight_bytes(x[1])):
        asked, size = process.schedule, _weight_bytes(kernel)
        is_constant = bool(kernel.weights and design.of(kernel.weights).content is not None)
        is_small = size <= _LARGEST_ROM and memories.brams(size) <= capacity
        is_rom = is_constant and (asked.weights == "rom" or (is_small and not asked.weights))
        capacity -= memories.brams(size) * is_rom
        total = kernel.epilogue.out.shape[-1]
        block = _divisor(process, "block", asked.block or total, total)
        outputs = _divisor(process, "outputs", asked.outputs or 1, block)
        inputs = _divisor(process, "inputs", asked.inputs or 1, kernel.depth)
        if not asked.block:
            most = max(tile_bytes // _channel_bytes(kernel, is_rom), outputs)
            block = max(n for n in divisors(total) if n % outputs == 0 and n <= most)
        knobs = Knobs(outputs, inputs, block, asked.ii, "rom" if is_rom else "dram")
        process.kernel = replace(kernel, knobs=knobs)
    for process in design.processes:
        if process.schedule.outputs and (columns := _columns(process.kernel)):
            process.lanes = _divisor(process, "outputs", process.schedule.outputs, columns)
        try:
            process.function = design.function(process.kernel, process.lanes)
        except KernelError as error:
            if isinstance(process.kernel, Traced):
                raise
            cause = str(error).partition(": ")[2]
            raise InputError(f"the schedule of {process.layer.main.layer!r}: {cause}") from None


def _divisor(process: Process, setting: str, number: int, total: int) -> int:
    if total % number:
        raise InputError(
            f"the schedule of {process.layer.main.layer!r} has {setting}={number},"
            f" which does not divide {total}",
            f"choose from {', '.join(map(str, divisors(total)[:30]))}",
        )
    return number


def _weight_bytes(kernel: Product) -> int:
    return kernel.weights.size * kernel.weights.dtype.itemsize if kernel.weights else 0


def _channel_bytes(kernel: Product, is_rom: bool) -> int:
    """Return the bytes that each channel of a block needs on the chip."""
    item = kernel.x.dtype.itemsize
    sums = math.prod(kernel.epilogue.out.shape[kernel.batch_rank + 1 : -1]) * kernel.total.itemsize
    weights = math.prod(kernel.window) * kernel.depth * item * (not is_rom)
    return sums + weights + math.prod(kernel.lines) * item * kernel.is_depthwise


def _doubled(number: int, total: int, unit: int = 1) -> int:
    return next((n for n in divisors(total) if n >= 2 * number and n % unit == 0), total)


def _moves(design: Design, process: Process) -> Iterator[_Choice]:
    kernel, asked = process.kernel, process.schedule
    options: list[tuple[Kernel, int]] = []
    if isinstance(kernel, Product):
        old, total = kernel.knobs, kernel.epilogue.out.shape[-1]
        outputs = _doubled(old.outputs, asked.block or total)
        changed = {
            "outputs": old._replace(outputs=outputs, block=math.lcm(outputs, old.block)),
            "inputs": old._replace(inputs=_doubled(old.inputs, kernel.depth)),
            "block": old._replace(block=_doubled(old.block, total, old.outputs)),
        }
        options = [
            (replace(kernel, knobs=new), 1)
            for name, new in changed.items()
            if new != old and not getattr(asked, name)
            if name == "block" or new.outputs * new.inputs <= _MOST_MULTIPLIERS
        ]
    elif not asked.outputs and process.lanes < (columns := _columns(kernel)):
        lanes = _doubled(process.lanes, columns)
        options = [(kernel, lanes)] * (lanes <= _MOST_MULTIPLIERS)
    for option in options:
        try:
            yield _Choice(*option, design.function(*option))
        except KernelError:  # it cannot have the interval that the user has asked for
            continue


def describe(process: Process) -> str:
    """Describe a process's schedule in the words of `LayerSchedule`."""
    kernel, slowest = (
        process.kernel,
        max(process.function.pipelines.values(), key=lambda x: x.cycles, default=None),
    )
    settings: dict[str, object] = {"outputs": process.lanes} if _columns(kernel) else {}
    if isinstance(kernel, Product):
        settings = {
            name: x
            for name, x in kernel.knobs._asdict().items()
            if name != "weights" or kernel.weights
        }
        slowest = next((x for x in process.function.pipelines.values() if x.distances), None)
    settings["ii"] = slowest.ii if slowest else 1
    return ",".join(f"{name}={x}" for name, x in settings.items())
