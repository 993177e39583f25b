"""These kernels add and subtract equal blocks, as Strassen's method needs around its products.

In float, the two rows of a pair are brought to one size before they are mixed, so that neither
drowns the other. `sizes` holds what each was divided by: a power of two, or NaN if the row is not
finite. Such a row counts as zeros.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensormill.tensors import F32, I32, Array
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.kernel.values import Position, Vector, combination
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel, address
from tensormill_codegen.targets.cpu.kernels.epilogues import Row
from tensormill_codegen.targets.cpu.kernels.hopcroft_kerr import mixes
from tensormill_codegen.targets.cpu.kernels.paired import sum_of_pairs
from tensormill_codegen.targets.cpu.kernels.rows import Reader, fold_row, reader
from tensormill_codegen.views import View

_EXPONENT, _SMALLEST_NORMAL = 0x7F800000, 2.0**-126


def _applied(matrices: Sequence[Array], blocks: Sequence[Vector]) -> Iterator[Vector]:
    """Yield the blocks after each matrix in turn. Each is computed when it is asked for."""
    *earlier, last = matrices
    blocks = [*_applied(earlier, blocks)] if earlier else blocks
    return (combination(zip(row, blocks)) for row in last.tolist())


def _width(code: Code, view: View) -> int:
    return code.cpu.vector_bits // 8 // view.dtype.itemsize


@dataclass(frozen=True)
class MixWeights(Kernel):
    """This kernel makes the products' right factors. Both views have blocks, lines and a length."""

    blocks: View
    planes: View
    # One factor for all of them.
    scale: View | None

    def emit(self, code: Code) -> None:
        blocks, planes, (count, lines, length) = self.blocks, self.planes, self.blocks.shape
        for line in code.shared_loop(lines, 2 * count * length):
            source, target = (address(x, line, range(1, 2)) for x in (blocks, planes))
            for column, lanes in code.chunks(length, _width(code, blocks)):
                loaded = [
                    code.memory(blocks).load(source + column + n * blocks.strides[0], lanes)
                    for n in range(count)
                ]
                if self.scale:
                    loaded = [x * code.memory(self.scale).load(self.scale.offset) for x in loaded]
                for n, mixed in enumerate(_applied(mixes(math.isqrt(count)).right, loaded)):
                    code.memory(planes).store(target + column + n * planes.strides[0], mixed)


@dataclass(frozen=True)
class MixRows(Kernel):
    """This kernel makes the products' left factors.

    `x` has the axes of the pairs, the two rows, and the depth. `planes` has the products, the
    pairs' axes, and a part of the depth. `sizes` has the pairs' axes and the two rows.
    """

    x: View
    planes: View
    sizes: View | None
    # For Winograd's inner product: `planes` without the depth, for the sums of the rows' pairs.
    sums: View | None

    def emit(self, code: Code) -> None:
        x, planes, (*pairs, _, depth) = self.x, self.planes, self.x.shape
        count, length = planes.shape[0], planes.shape[-1]
        for pair in code.shared_loop(math.prod(pairs), 2 * depth + count * length):
            first = address(x, pair, range(len(pairs)))
            rows = [reader(code, x, first + row * x.strides[-2]) for row in range(2)]
            target = address(planes, pair, range(1, planes.rank - 1))
            sizes = []
            for row, read in enumerate(rows) if self.sizes else ():
                assert self.sizes
                size = self._size(code, read)
                code.memory(self.sizes).store(address(self.sizes, 2 * pair + row), size)
                sizes.append((size > 0, size.like(1) / size.at_least(_SMALLEST_NORMAL)))
            for column, lanes in code.chunks(length, _width(code, x)):
                blocks = []
                for row, read in enumerate(rows):
                    for start in range(0, depth, length):
                        block = read(column + start, lanes)
                        if sizes:
                            counts, inverse = sizes[row]
                            block = counts.broadcast(lanes).select(block * inverse, 0)
                        blocks.append(block)
                for n, mixed in enumerate(_applied(mixes(depth // length).left, blocks)):
                    code.memory(planes).store(target + column + n * planes.strides[0], mixed)
            for plane in code.loop(count) if self.sums else ():
                assert self.sums
                total = sum_of_pairs(
                    code, reader(code, planes, target + plane * planes.strides[0]), length
                )
                code.memory(self.sums).store(
                    address(self.sums, plane * math.prod(pairs) + pair), total
                )

    def _size(self, code: Code, read: Reader) -> Vector:
        """Measure a row by its sum of magnitudes, or for pairs, by its Euclidean norm.

        The sum would leave two outliers so large that their product drowned the weights.
        """
        depth = self.x.shape[-1]
        size = total = fold_row(code, lambda *at: abs(read(*at)), depth, F32, "add")
        if self.sums:
            squares = fold_row(code, lambda *at: (x := read(*at)) * x, depth, F32, "add")
            # The bounds hold it where the squares overflow or vanish.
            size = squares.apply("math.sqrt").at_most(total).at_least(total * depth**-0.5)
        return (total < math.inf).select((size.bits_as(I32) & _EXPONENT).bits_as(F32), math.nan)


@dataclass(frozen=True)
class MixProducts(Kernel):
    """This kernel makes the result of the products.

    The views are as in `MixRows`, with the epilogue for `x`. It may have the first row alone.
    """

    planes: View
    epilogue: Epilogue
    sizes: View | None

    def emit(self, code: Code) -> None:
        planes, (*pairs, rows, columns) = self.planes, self.epilogue.out.shape
        count, length, width = planes.shape[0], planes.shape[-1], _width(code, planes)
        kept = code.scratch(planes.dtype, 2 * columns)
        for pair in code.shared_loop(math.prod(pairs), 2 * columns + count * length):
            source = address(planes, pair, range(1, planes.rank - 1))
            for column, lanes in code.chunks(length, width):
                for n, block in enumerate(self._blocks(code, source + column, lanes)):
                    kept.store(column + n * length, block)
            for row in code.loop(rows):
                target = Row.at(code, self.epilogue, pair * rows + row)
                size = self.sizes and code.memory(self.sizes).load(
                    address(self.sizes, 2 * pair + row)
                )
                # Two vectors at once hide the latency of an activation.
                for column, lanes in code.chunks(columns, 2 * width):
                    total = kept.load(row * columns + column, lanes)
                    target.write(column, lanes, total * size if size else total)

    def _blocks(self, code: Code, at: Position, lanes: int) -> Iterator[Vector]:
        """Yield the result's blocks. Each product is loaded once, and only the sums are held."""
        planes = self.planes
        first, *later = mixes(self.epilogue.out.shape[-1] // planes.shape[-1]).result
        sums: dict[int, Vector] = {}
        for n, factors in enumerate(first.T.tolist()):
            product = code.memory(planes).load(at + n * planes.strides[0], lanes)
            for index, factor in enumerate(factors):
                if factor:
                    before = [(1.0, sums[index])] if index in sums else []
                    sums[index] = combination([*before, (factor, product)])
        return _applied(later, [sums[index] for index in sorted(sums)])
