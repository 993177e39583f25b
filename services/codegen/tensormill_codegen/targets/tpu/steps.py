"""This module defines instructions whose memory has no addresses yet.

They are Python tuples, since the search lowers many candidates and an MLIR op is slow to build.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tensormill.runtime.tpu import isa
from tensormill.runtime.tpu.isa import Instruction, Operand
from tensormill.tensors import Array, DType, Ints
from tensormill_codegen.views import Buffer, View


@dataclass(eq=False)
class Block(Buffer):
    """This is a block of a chip's memory.

    As a rule, each element is written by one engine, before anything reads that element.
    """

    memory: int
    name: str
    # A tile is one core's, for a part of one group of layers.
    is_tile: bool = False
    # Of a constant. It is only made if the final program uses it.
    content: Callable[[], Array] | None = None
    address: int = 0
    # Whether it is written at any time, by any engine.
    is_rewritten: bool = False


def block_of(view: View) -> Block:
    assert isinstance(view.buffer, Block)
    return view.buffer


def new_view(memory: int, dtype: DType, shape: Ints, name: str, is_tile: bool = False) -> View:
    size = View.dense(dtype, shape).size * dtype.itemsize
    return View.dense(dtype, shape, buffer=Block(size, memory, name, is_tile))


def immediate(number: Array) -> View:
    bits = int.from_bytes(number.tobytes(), "little")
    return View(Block(0, isa.IMMEDIATE, "", address=bits), number.dtype, (), ())


class Step(NamedTuple):
    """A step writes its first view, and reads the others."""

    engine: int
    opcode: str
    views: tuple[View, ...]
    settings: Ints
    layer: int

    def placed(self, core: int = 0) -> Instruction:
        operands = tuple(map(placed, self.views))
        return Instruction(core, self.engine, self.opcode, operands, self.settings, self.layer)


def placed(view: View) -> Operand:
    block = block_of(view)
    address = block.address + view.offset * view.dtype.itemsize
    return Operand(block.memory, address, view.dtype, view.shape, view.strides)
