"""This module generates the loop nest of an instruction for the matrix or the vector unit."""

from collections.abc import Sequence

from amaranth import Cat, Const, Elaboratable, Module, Mux, Signal, Value, signed

from tensormill.hardware.signals import Command, all_of, held, register
from tensormill.runtime.tpu import isa
from tensormill.targets.chips import logic
from tensormill.tensors import ceil_div
from tensormill.v1.npu_pb2 import Chip


class Plan:
    """A plan holds what follows from a command. It is right `CYCLES` after the command is."""

    CYCLES = 5

    def __init__(self, m: Module, chip: Chip, command: Command) -> None:
        def flag(name: str, *opcodes: str) -> Signal:
            return held(m, command.is_one_of(*opcodes), name)

        (out, x, weights, *_), bits = command.operands, logic.size_bits(chip)
        self.is_matrix = flag("is_matrix", "matrix")
        self.uses_array = flag("uses_array", "matrix", "depthwise")
        self.has_window = flag("has_window", "matrix", "depthwise", "pool_add", "pool_max")
        reduces = flag("reduces", "reduce_add", "reduce_max", "reduce_min")
        self.folds = held(m, reduces | command.is_one_of("pool_add", "pool_max"), "folds")
        self.accumulates = held(m, self.is_matrix & command.settings[-1][0], "accumulates")

        def setting(name: str) -> Signal:
            given = command.settings[isa.Window._fields.index(name)]
            is_pad = name in ("top", "left")
            value = Mux(self.has_window, given, getattr(isa.Window(), name))
            value = value[: bits + 2].as_signed() if is_pad else value[: logic.WINDOW_BITS]
            return held(m, value, name)

        self.strides = [setting("stride_y"), setting("stride_x")]
        self.dilations = [setting("dilation_y"), setting("dilation_x")]
        self.pads = [setting("top"), setting("left")]
        lowest = Mux(x.is_word, -(1 << 31), Mux(x.is_signed, -128, 0))
        of_pool = Mux(command.is_one_of("pool_max"), lowest, 0)
        self.fill = held(m, Mux(self.uses_array, command.settings[8], of_pool), "fill")

        # By operand: the bytes between neighbouring lanes, and whether one read has them all.
        self.skips_one = held(m, self.strides[1] == 2, "skips_one")
        self.pitches = [y.strides[-1][: bits + 1] for y in command.operands]
        self.pitches[1] = (x.strides[-1] << self.skips_one)[: bits + 2]
        from_x = range(1, len(command.operands))
        is_read = [(n < command.count) & (~self.uses_array | (n == 1)) for n in from_x]
        is_near = (
            (pitch == 0) | (pitch == y.item) | ((pitch == 2) & ~y.is_word)
            for pitch, y in zip(self.pitches[1:], command.operands[1:])
        )
        reachable = all_of(~read | near for read, near in zip(is_read, is_near))
        is_wide = reachable & (self.pitches[0] == out.item) & (self.strides[1] <= 2)
        self.is_wide = held(m, is_wide, "is_wide")
        self.width = Mux(self.is_wide, Mux(self.uses_array, chip.matrix.rows, chip.vector.lanes), 1)
        # The operands after x: all of them, and those that change along a row.
        self.others = held(m, Cat(is_read[1:]), "others")
        self.changing = held(m, self.others & Cat(p != 0 for p in self.pitches[2:]), "changing")

        def last(size: Value, step: Value | int = 1) -> Signal:
            return held(m, (size - step)[: bits + 1].as_signed(), "last")

        channels = Mux(self.is_matrix, weights.sizes[1], out.sizes[1])
        sizes = out.sizes[0], channels, out.sizes[2]
        self.last_places = [*map(last, sizes), last(out.sizes[3], self.width)]
        window = 1, Mux(self.is_matrix, x.sizes[1], 1), setting("height"), setting("width")
        self.last_taps = [
            last(Mux(reduces & (kept == 1), whole, size))
            for kept, whole, size in zip(out.sizes, x.sizes, window)
        ]


class Loops(Elaboratable):
    """After `start`, the loops give a step in each cycle, and each step reads one operand.

    They go through the result's places, a vector at a time, and for each through its taps: the
    cells of a window, or the axes to reduce. Before x comes each other operand that has changed.
    After the array's taps come the steps that drain its sums, a vector of one column at a time.
    """

    def __init__(self, chip: Chip, plan: Plan) -> None:
        self._chip, self._plan, bits = chip, plan, logic.size_bits(chip)
        self.start, self.is_running, self.drains = Signal(), Signal(), Signal()
        self.places = [register(bits, f"place{n}") for n in range(logic.RANK)]
        self.taps = [register(bits, f"tap{n}") for n in range(logic.RANK)]
        # How many taps came before for this place, which is a product's row of weights.
        self.depth = register(bits, "depth")
        self._parts = ceil_div(chip.matrix.rows, chip.vector.lanes)
        self.column = register(range(chip.matrix.columns + 1), "column")
        self.part = register(range(self._parts + 1), "part")
        # The number of the operand to read.
        self.operand = Signal(3)
        self.ends_taps, self.ends_place = Signal(), Signal()

    def elaborate(self, platform: object) -> Module:
        m, plan = Module(), self._plan
        pending = register(len(plan.others), "pending")
        one = Const(1, signed(2))
        last_drains = [
            Mux(plan.is_matrix, self._chip.matrix.columns - 1, 0),
            Mux(plan.is_wide, self._parts - 1, 0),
        ]
        drain = [self.column, self.part]
        m.d.comb += self.ends_taps.eq(all_of(_at_ends(self.taps, plan.last_taps)) & (pending == 0))
        is_drained = self.drains & all_of(_at_ends(drain, last_drains))
        m.d.comb += self.ends_place.eq(Mux(plan.uses_array, is_drained, self.ends_taps))

        with m.If(~self.is_running):
            m.d.sync += [x.eq(0) for x in (*self.places, *self.taps, *drain, self.depth)]
            m.d.sync += [pending.eq(plan.others), self.is_running.eq(self.start)]
        with m.Elif(self.drains):
            _count(m, drain, last_drains, one)
            m.d.sync += self.drains.eq(~is_drained)
        for number, is_pending in enumerate(pending, 2):
            with m.Elif(is_pending):
                m.d.comb += self.operand.eq(number)
                m.d.sync += is_pending.eq(0)
        with m.Else():
            m.d.comb += self.operand.eq(1)
            _count(m, self.taps, plan.last_taps, one)
            m.d.sync += self.depth.eq(Mux(self.ends_taps, 0, self.depth + 1))
            m.d.sync += self.drains.eq(plan.uses_array & self.ends_taps)
        with m.If(self.is_running & self.ends_place):
            ends = _at_ends(self.places, plan.last_places)
            _count(m, self.places, plan.last_places, plan.width)
            m.d.sync += pending.eq(Mux(ends[-1], plan.others, plan.changing))
            m.d.sync += self.is_running.eq(~all_of(ends))
        return m


def _at_ends(indices: Sequence[Signal], lasts: Sequence[Value]) -> list[Value]:
    return [index >= last for index, last in zip(indices, lasts)]


def _count(m: Module, indices: Sequence[Signal], lasts: Sequence[Value], step: Value) -> None:
    """Advance nested indices. The innermost goes by `step`, and the others by 1."""
    ends = _at_ends(indices, lasts)
    for n, index in enumerate(indices):
        with m.If(all_of(ends[n + 1 :])):
            m.d.sync += index.eq(Mux(ends[n], 0, index + (1 if ends[n + 1 :] else step)))
