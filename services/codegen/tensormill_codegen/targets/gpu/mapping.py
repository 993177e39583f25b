"""This module maps a tile program to a block's threads and memories, if it fits.

A fragment that does not line up with the threads goes to shared memory, which is always right.
"""

import math
from collections.abc import Iterator
from functools import cache

from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.targets.gpus import Gpu
from tensormill.tensors import F64, Ints
from tensormill.tile import indices
from tensormill.tile.program import (
    FRAGMENT,
    Buffer,
    Counter,
    Gemm,
    KernelError,
    Load,
    Program,
    Store,
    counters_in,
    counts,
    leaves,
    loads_in,
    reads,
)
from tensormill_codegen.expressions import can_fail
from tensormill_codegen.initializing import initialized
from tensormill_codegen.targets.gpu import contiguity, layouts, matrix_units, shared_memory
from tensormill_codegen.targets.gpu.layouts import Layout
from tensormill_codegen.targets.gpu.matrix_units import DEPTH, MatrixUnit
from tensormill_codegen.targets.gpu.pipelining import copied, pipelined
from tensormill_codegen.targets.gpu.shared_memory import SharedLayout
from tensormill_codegen.targets.gpu.shuffles import RowReduction
from tensormill_codegen.views import View

# Of 32 bits: what a thread can address, and what a block has in all.
_THREAD_REGISTERS, _BLOCK_REGISTERS = 256, 65536
# One wgmma's sums cannot spill, and it needs so many more registers.
_BESIDE_WGMMA = 32
_LEAST_ASYNC_BYTES = 4
# How many lanes share a row that is both multiplied, without a matrix unit, and reduced.
_ACROSS_A_PRODUCT = 16
# A GPU has an instruction for these in float64. The other functions would need a library.
_DOUBLE_OPS = (
    "constant load cast bitcast select neg abs add sub mul div max min sqrt floor ceil round"
)


def lacked_double(gpu: Gpu, op: str) -> str | None:
    """Return what the GPU lacks for this elementwise op to give float64, if anything."""
    if not gpu.has_doubles:
        return "float64"
    return None if op in _DOUBLE_OPS.split() else f"{op} in float64"


class Mapping:
    """This says where each element of a program lies: in whose registers, or at what address."""

    def __init__(self, program: Program, gpu: Gpu, bound: dict[Buffer, View]) -> None:
        self.gpu, self.bound, self.thread = gpu, bound, Counter(program.threads)
        self.address, self.inside = cache(self._address), cache(self._inside)
        self.width, self.layout = cache(self._width), cache(self._layout)
        self.program = pipelined(initialized(program), self._async_width)
        self._statements = list(leaves(self.program.body))
        for statement in self._statements:
            for x in post_order([statement.target, *statement.operands]):
                if x.dtype == F64 and (lacked := lacked_double(gpu, x.op)):
                    raise KernelError(
                        f"{statement.where}: {gpu.name} has no {lacked}", "use float32"
                    )
        self._gemms = [x for x in self._statements if isinstance(x, Gemm)]
        # By their number of rows, the shape of the tiles that are reduced by shuffles.
        self._reduced = {
            x.domain[0].count: counts(x.domain)
            for x in self._statements
            if isinstance(x, RowReduction)
        }
        # The fragments in registers, with the shape that is spread over the threads. Any axes
        # before that are each thread's own.
        self.private = dict(self._in_registers())
        others = dict.fromkeys(x for x in self.program.locals if x not in self.private)
        self.shared = shared_memory.lay_out(self.program, others, gpu)
        self._check_registers()

    def _address(self, load: Load) -> Value:
        """Return the offset of an element that is not in registers, within its buffer."""
        if not load.buffer.is_global:
            return self.shared[load.buffer].address(load.indices)
        view = self.bound[load.buffer]
        return indices.dot(load.indices, view.strides, view.offset)

    def _inside(self, load: Load) -> Value:
        return indices.is_inside(load) if load.buffer.is_global else indices.all_of([])

    def _width(self, load: Load, counter: Counter) -> int:
        """Return how many neighbours along the counter one instruction can load or store."""
        if self.gpu.api == "vulkan" or load.buffer in self.private:
            return 1
        return contiguity.widest(
            self.address(load), self.inside(load), counter, load.dtype.itemsize
        )

    def _async_width(self, copy: Store) -> int:
        if self.gpu.api != "cuda" or not copy.domain or not (found := copied(copy.value)):
            return 0
        (source, condition), size = found, copy.value.dtype.itemsize
        width = contiguity.widest(self.address(source), condition, copy.domain[-1], size)
        is_safe = not any(map(can_fail, post_order([copy.value])))
        return width if is_safe and width * size >= _LEAST_ASYNC_BYTES else 0

    def run_length(self, stores: list[Store], threads: int) -> int:
        """Return the longest run that their accesses can use, with work for so many threads."""
        accesses = [
            (x, store.domain[-1]) for store in stores for x in (store.target, *reads(store))
        ]
        deciding = [pair for pair in accesses if pair[0].buffer.is_global] or accesses
        run = max((self.width(*pair) for pair in deciding), default=1)
        while run > 1 and math.prod(counts(stores[0].domain)) < run * threads:
            run //= 2
        return run

    def has_registers(self, store: Store) -> bool:
        return any(x.buffer in self.private for x in (store.target, *reads(store)))

    def is_column(self, shape: Ints) -> bool:
        """Tell whether the shape is that of a reduction by shuffles."""
        return len(shape) == 2 and shape[1] == 1 and shape[0] in self._reduced

    def _layout(self, shape: Ints) -> Layout:
        """Return the layout of the fragments of that shape, so that they all line up."""
        if self.is_column(shape):
            return self.layout(self._reduced[shape[0]]).column()
        has_whole_rows = len(shape) == 2 and shape[0] in self._reduced
        gemms = [x for x in self._gemms if counts(x.domain) == shape]
        if any(map(self.is_on_unit, gemms)):
            unit = self._unit(gemms, has_whole_rows)
            return layouts.for_unit(shape, self.thread, unit, has_whole_rows)
        threads = self.thread.count
        if gemms and has_whole_rows:
            spread = threads // _ACROSS_A_PRODUCT, _ACROSS_A_PRODUCT
            return layouts.interleaved(shape, self.thread, spread)
        if gemms:
            return layouts.for_products(shape, self.thread)
        stores = [
            x
            for x in self._statements
            if isinstance(x, Store)
            and shape
            and counts(x.domain) == shape
            and self.has_registers(x)
        ]
        run = self.run_length(stores, threads)
        if not has_whole_rows:
            return layouts.row_major(shape or (1,), self.thread, run)
        across = threads // shape[0]
        run = math.gcd(run, shape[1] // across)
        return layouts.interleaved(shape, self.thread, (shape[0], across), run)

    def is_on_unit(self, gemm: Gemm) -> bool:
        return matrix_units.unit_for(self.gpu, gemm.left.dtype) is not None

    def swizzled(self, gemm: Gemm, side: int) -> tuple[Load, SharedLayout, bool] | None:
        """If a factor is a whole swizzled matrix, return it, and whether its rows are the depth."""
        factor, axes = (gemm.left, gemm.right)[side], (gemm.domain[side], gemm.depth)
        if not isinstance(factor, Load) or factor.buffer not in self.shared:
            return None
        if not (layout := self.shared[factor.buffer]).panel:
            return None
        *outer, row, column = factor.indices
        is_whole = {row, column} == set(axes) and all(x.count % DEPTH == 0 for x in axes)
        if factor.dtype.itemsize == 1:  # no instruction turns a matrix of bytes
            is_whole &= column is gemm.depth and column.count % (2 * DEPTH) == 0
        is_one_matrix = counters_in(*outer).isdisjoint(axes)
        return (factor, layout, row is gemm.depth) if is_whole and is_one_matrix else None

    def _unit(self, gemms: list[Gemm], has_whole_rows: bool) -> MatrixUnit:
        """Choose wgmma if it can do all of these products, and else the unit of one warp."""
        (rows, columns), threads = counts(gemms[0].domain), self.thread.count
        groups = threads // matrix_units.WARPGROUP_LANES
        down = math.gcd(groups, rows // matrix_units.WARPGROUP_ROWS) or 1
        width, rest = divmod(columns, groups // down or 1)

        def fits(gemm: Gemm) -> bool:
            right = self.swizzled(gemm, 1)
            is_held = isinstance(gemm.left, Load) and gemm.left.buffer in self.private
            return (
                right is not None
                and gemm.left.dtype in HALF_TYPES
                and width % (right[1].panel if right[2] else DEPTH) == 0
                and (is_held or self.swizzled(gemm, 0) is not None)
                and gemm.target.buffer in self.private
            )

        is_possible = (
            self.gpu.has_warpgroups
            and groups > 0
            and rows % matrix_units.WARPGROUP_ROWS == rest == 0
            and width <= matrix_units.WARPGROUP_COLUMNS
            and width // 2 + _BESIDE_WGMMA <= _BLOCK_REGISTERS // threads
            and (down == groups or not has_whole_rows)
        )
        if is_possible and all(map(fits, gemms)):
            return matrix_units.wgmma(width)
        units = (matrix_units.unit_for(self.gpu, gemm.left.dtype) for gemm in gemms)
        return next(filter(None, units))

    def slots(self, buffer: Buffer) -> int:
        shape = self.private[buffer]
        return buffer.size // math.prod(shape) * len(self.layout(shape).offsets)

    def _check_registers(self) -> None:
        most, total = min(_THREAD_REGISTERS, _BLOCK_REGISTERS // self.thread.count), 0
        for buffer in self.private:
            size = (
                buffer.dtype.itemsize / 4
                if buffer.dtype in HALF_TYPES
                else max(buffer.dtype.itemsize // 4, 1)
            )
            if (total := total + math.ceil(self.slots(buffer) * size)) > most:
                raise KernelError(
                    f"{buffer.where}: with this buffer a thread needs {total} registers, and"
                    f" {self.gpu.name} has {most} for each of {self.thread.count} threads",
                    "use smaller tiles, or more threads",
                )

    def _in_registers(self) -> Iterator[tuple[Buffer, Ints]]:
        """Yield the fragments that can stay in registers.

        Each use of an element must be by the thread that holds it.
        """
        shapes: dict[Buffer, set[Ints | None]] = {}
        for statement in self._statements:
            for load in dict.fromkeys([statement.target, *reads(statement)]):
                shapes.setdefault(load.buffer, set()).add(self._spread_shape(statement, load))
        for buffer, (shape, *others) in shapes.items():
            if buffer.space == FRAGMENT and shape is not None and not others:
                yield buffer, shape

    def _spread_shape(self, statement: Store | Gemm, load: Load) -> Ints | None:
        """Return the shape over which the statement's threads would hold what they access."""
        domain = statement.domain
        if isinstance(statement, Gemm) and load is not statement.target:
            # On NVIDIA's units, one product's total lies as the next one's left factor does.
            domain = domain[0], statement.depth
            is_chained = domain[0].count in self._reduced and any(
                counts(x.domain) == counts(domain) for x in self._gemms
            )
            is_mma = self.gpu.matrix_unit == "mma" and statement.left.dtype in HALF_TYPES
            if not (is_chained and is_mma and load not in loads_in(statement.right)):
                return None
        elif self.is_column(load.buffer.shape) and len(domain) == 2:
            is_own = domain[0].count == load.buffer.shape[0]
            return (
                load.buffer.shape
                if is_own and indices.is_position(load.indices[0], domain[0])
                else None
            )
        own = max(len(load.indices) - len(domain), 0)
        lines_up = (
            indices.are_positions(load.indices[own:], domain)
            and load.buffer.shape[own:] == counts(domain)
            and counters_in(*load.indices[:own]).isdisjoint(domain)
        )
        return counts(domain) if lines_up else None
