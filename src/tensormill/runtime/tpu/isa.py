"""This module defines the instructions. docs/tpu-binary.md gives their meaning."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tensormill.errors import Error
from tensormill.targets.chips import ELEMENTWISE_OPS
from tensormill.tensors import DType, Ints, dtype_named
from tensormill.v1.npu_pb2 import Chip

# Every vector unit that computes in float32 has these.
GUARDS = ("require_number", "require_finite", "require_half")
# The binary holds positions in these three, so they may only grow at the end.
ENGINES = ("fetch", "load", "store", "matrix", "vector")
OPCODES = (
    *("sync", "dma", "matrix", "lookup", "move", "depthwise", "pool_add", "pool_max"),
    *("reduce_add", "reduce_max", "reduce_min", *ELEMENTWISE_OPS, *GUARDS),
)
DTYPES = tuple(
    map(dtype_named, ("bool", "int8", "uint8", "int16", "int32", "float16", "bfloat16", "float32"))
)
FETCH, LOAD, STORE, MATRIX, VECTOR = range(len(ENGINES))
# The chip's own memories follow the first two. An immediate's address is its bits.
CONSTANTS, DRAM, IMMEDIATE = 0, 1, 255
# By an operand's type: its key in `Chip.matrix.cycles`.
MATRIX_TYPES = {
    "int8": "int8",
    "uint8": "int8",
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
}


class Fault(Error):
    """The binary does something that the chip forbids."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"the simulator stopped: {cause}",
            "if tensormill made this binary, please report it with the model and the chip",
        )


class Operand(NamedTuple):
    """An operand's address counts bytes, and its strides count elements."""

    memory: int
    address: int
    dtype: DType
    shape: Ints
    strides: Ints

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> tuple[int, int]:
        """Return its lowest byte, and one past its highest."""
        low = high = 0
        for size, stride in zip(self.shape, self.strides):
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        item = self.dtype.itemsize
        return self.address + low * item, self.address + (high + 1) * item


class Instruction(NamedTuple):
    """An instruction writes its first operand, and reads the others."""

    core: int
    engine: int
    opcode: str
    operands: tuple[Operand, ...]
    settings: Ints
    layer: int

    @property
    def queue(self) -> int:
        return queue_of(self.core, self.engine)


class Window(NamedTuple):
    """A window holds the first settings of an instruction that slides a window over two axes."""

    height: int = 1
    width: int = 1
    stride_y: int = 1
    stride_x: int = 1
    dilation_y: int = 1
    dilation_x: int = 1
    top: int = 0
    left: int = 0
    fill: int = 0


def queue_of(core: int, engine: int) -> int:
    """Return a number for each engine of each core."""
    return core * len(ENGINES) + engine


@dataclass(frozen=True)
class Memory:
    name: str
    size: int
    alignment: int
    is_shared: bool
    # Zero means no limit.
    bytes_per_cycle: int


def memories_of(chip: Chip, constants_bytes: int, dram_bytes: int) -> list[Memory]:
    """Return a chip's memories in the order of their numbers."""
    burst, rate = 1 << max(chip.dram.burst - 1, 3).bit_length(), chip.dram.bytes_per_cycle
    return [
        Memory("constants", constants_bytes, burst, True, rate),
        Memory("dram", dram_bytes, burst, True, rate),
        *(
            Memory(x.name, x.kib << 10, x.alignment, x.shared, x.bytes_per_cycle)
            for x in chip.memories
        ),
    ]


def number_of(chip: Chip, memory: str) -> int:
    return [known.name for known in memories_of(chip, 0, 0)].index(memory)
