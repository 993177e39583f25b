"""This module lays out shared memory, so that a warp's accesses lie in different banks."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.targets.gpus import Gpu
from tensormill.tensors import DType
from tensormill.tile import indices
from tensormill.tile.program import Buffer, Gemm, KernelError, Program, leaves, loads_in, reads
from tensormill_codegen import views
from tensormill_codegen.memory import plan_arena
from tensormill_codegen.targets.gpu.contiguity import WIDEST_BYTES
from tensormill_codegen.targets.gpu.matrix_units import unit_for

_BANK_BYTES, _ALL_BANKS_BYTES = 4, 128
# NVIDIA's swizzles permute chunks of 16 bytes, and repeat after 8 rows of at most 128 bytes.
SWIZZLE_ROWS = 8
SWIZZLE_ALIGNMENT = 1024


def stored_bytes(gpu: Gpu, dtype: DType) -> int:
    """Return an element's size in shared memory. Vulkan has nothing narrower than a word."""
    return max(dtype.itemsize, _BANK_BYTES if gpu.api == "vulkan" else 1)


@dataclass(frozen=True)
class SharedLayout:
    """This is where a buffer's elements lie, from `start` bytes into the block's memory.

    A swizzled matrix is cut into panels of so many columns, one after another, and the chunks of
    each row of a panel are permuted by the row's number.
    """

    view: views.View
    length: int
    nbytes: int
    panel: int = 0
    start: int = 0

    def address(self, at: Sequence[Value]) -> Value:
        if not self.panel:
            return indices.dot(at, self.view.strides)
        *outer, row, column = at
        panel, place = indices.unravel(column, (0, self.panel))
        chunk, widest = (n // self.view.dtype.itemsize for n in (WIDEST_BYTES, _ALL_BANKS_BYTES))
        _, turn, _ = indices.unravel(row, (0, self.panel // chunk, widest // self.panel))
        return indices.dot(
            [*outer, panel, row, indices.simplified(top.Xor(place, turn * chunk))],
            [*self.view.strides[:-2], self.view.shape[-2] * self.panel, self.panel, 1],
        )

    @property
    def end(self) -> int:
        return self.start + self.nbytes


def _layout(buffer: Buffer, gpu: Gpu, is_factor: bool, is_padded: bool) -> SharedLayout:
    size, (*rows, length) = stored_bytes(gpu, buffer.dtype), buffer.shape or (1,)
    is_whole = (
        bool(rows) and rows[-1] % SWIZZLE_ROWS == 0 and length * size % (2 * WIDEST_BYTES) == 0
    )
    panel = 0
    if gpu.api == "cuda" and unit_for(gpu, buffer.dtype) and is_factor and is_whole:
        panel = math.gcd(length, _ALL_BANKS_BYTES // size)
    elif is_padded and math.prod(rows) > 1 and length * size % (_ALL_BANKS_BYTES // 4) == 0:
        length += max((_BANK_BYTES if gpu.api == "vulkan" else WIDEST_BYTES) // size, 1)
    padded = views.View.dense(buffer.dtype, (*rows, length))
    view = padded.restrided(buffer.shape, padded.strides[: len(buffer.shape)])
    return SharedLayout(view, padded.size, padded.size * size, panel)


def _lifetimes(program: Program, gpu: Gpu) -> list[list[Buffer]]:
    """Return the buffers of each outermost statement. On Vulkan no two can share memory."""
    if gpu.api == "vulkan":
        return [program.locals]
    return [
        [x.buffer for leaf in leaves([statement]) for x in (*reads(leaf), leaf.target)]
        for statement in program.body
    ]


def lay_out(program: Program, buffers: Collection[Buffer], gpu: Gpu) -> dict[Buffer, SharedLayout]:
    """Place the buffers, with padded rows if those fit. Raise `KernelError` if nothing does."""
    gemms = (statement for statement in leaves(program.body) if isinstance(statement, Gemm))
    factors = {x.buffer for gemm in gemms for x in loads_in(gemm.left, gemm.right)}
    steps = [[x for x in step if x in buffers] for step in _lifetimes(program, gpu)]
    for is_padded in True, False:
        found = {x: _layout(x, gpu, x in factors, is_padded) for x in buffers}
        blocks = {x: views.Buffer(layout.nbytes) for x, layout in found.items()}
        alignment = SWIZZLE_ALIGNMENT if any(x.panel for x in found.values()) else WIDEST_BYTES
        starts, total = plan_arena([[blocks[x] for x in step] for step in steps], alignment)
        placed = {x: replace(layout, start=starts[blocks[x]]) for x, layout in found.items()}
        if total <= gpu.shared_bytes:
            return placed
    beyond = min(
        (x for x in placed if placed[x].end > gpu.shared_bytes), key=lambda x: placed[x].end
    )
    raise KernelError(
        f"{beyond.where}: with this buffer a block needs {placed[beyond].end} bytes of shared"
        f" memory, and {gpu.name} has {gpu.shared_bytes}",
        "use smaller tiles or fewer stages. A fragment counts if threads read each other's parts",
    )
