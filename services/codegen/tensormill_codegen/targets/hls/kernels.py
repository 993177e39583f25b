"""These kernels are written for an FPGA: scalar loops, with a line buffer for a window."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensormill.ir import top
from tensormill.tensors import DType, Ints
from tensormill.tile import language, tracing
from tensormill.tile.program import SHARED, Buffer
from tensormill.tile.values import Tile, apply
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.traced.base import Arrays, Kernel
from tensormill_codegen.views import View


class Wiring(Arrays):
    def __init__(self) -> None:
        super().__init__()
        # What a read outside an input gives, if that is not zero.
        self.fills: dict[Buffer, Any] = {}
        # The buffers on the chip that hold a constant from the start.
        self.roms: dict[Buffer, View] = {}

    def local(self, name: str, dtype: DType, shape: Sequence[int], rom: View | None = None) -> Tile:
        self.names[buffer := Buffer(SHARED, dtype, tuple(shape))] = name
        self.roms |= {buffer: rom} if rom else {}
        return language.view_of(buffer)

    def padded(self, view: View, fill: Any) -> Tile:
        x = self(view)
        self.fills[next(reversed(self.bound))] = fill
        return x

    @contextmanager
    def loops(
        self, counts: Mapping[str, int], unroll: bool = False, ii: int = 0
    ) -> Iterator[list[Tile]]:
        """Open a loop nest. `ii` is for the innermost that has several iterations."""
        last = next((name for name in reversed(list(counts)) if counts[name] > 1), None)
        with ExitStack() as stack:
            counters = []
            for name, count in counts.items():
                loop = language.iterations(count, 1, unroll, ii if ii and name == last else None)
                counters.append(stack.enter_context(contextmanager(lambda x=loop: x)()))
                self.names[tracing.current().scopes[-1].counter] = name  # type: ignore[index]
            yield counters


def _named(name: str, counts: Sequence[int]) -> dict[str, int]:
    return {f"{name}{n if len(counts) > 1 else ''}": count for n, count in enumerate(counts)}


@dataclass(frozen=True)
class Map(Kernel):
    epilogue: Epilogue

    def body(self, arrays: Arrays) -> None:
        assert isinstance(arrays, Wiring)
        with arrays.loops(_named("i", self.epilogue.out.shape)) as at:
            arrays.write(self.epilogue, at)


class Knobs(NamedTuple):
    """These are a layer's settings, as `LayerSchedule` documents them."""

    outputs: int = 1
    inputs: int = 1
    block: int = 1
    ii: int = 0
    weights: str = "dram"


@dataclass(frozen=True)
class Product(Kernel):
    """This kernel is a convolution, a pool, or with a window of one cell, a matrix product.

    All views start with the batch's axes. `x` and the epilogue then have positions and channels.
    The weights have output channels, the window's cells and input channels. In a depthwise one,
    each channel has only its own as input. A pool has no weights.
    """

    x: View
    weights: View | None
    epilogue: Epilogue
    batch_rank: int
    total: DType
    window: Ints = (1,)
    strides: Ints = (1,)
    dilations: Ints = (1,)
    before: Ints = (0,)
    fill: Any = 0
    combine: str = "add"
    is_depthwise: bool = False
    knobs: Knobs = Knobs()  # noqa: RUF009

    @property
    def depth(self) -> int:
        return 1 if self.is_depthwise else self.x.shape[-1]

    @property
    def lines(self) -> Ints:
        """Return the rows that the window sees at once, and their padded size on other axes."""
        spans = [(n - 1) * step + 1 for n, step in zip(self.window, self.dilations)]
        columns = zip(
            self.epilogue.out.shape[self.batch_rank + 1 : -1], self.strides[1:], spans[1:]
        )
        return max(spans[0], self.strides[0]), *((n - 1) * s + span for n, s, span in columns)

    def body(self, arrays: Arrays) -> None:
        assert isinstance(arrays, Wiring)
        shape, knobs, stride = self.epilogue.out.shape, self.knobs, self.strides[0]
        (rows, *columns), (height, *widths) = shape[self.batch_rank : -1], self.lines
        x, held = arrays.padded(self.x, self.fill), knobs.block if self.is_depthwise else self.depth
        lines = arrays.local("lines", x.dtype, (height, *widths, held))
        sums = arrays.local("sums", self.total, (*columns, knobs.block))
        results = _named("column", columns) | {"channel": knobs.block}
        passes = _named("batch", shape[: self.batch_rank]) | {"block": shape[-1] // knobs.block}
        with arrays.loops(passes) as (*batch, block):
            first = block * knobs.block
            weights = self._weights(arrays, batch, first)

            def load(row: Tile) -> None:
                with arrays.loops(_named("column", widths) | {"channel": held}) as (*at, channel):
                    place = (n - pad for n, pad in zip([row, *at], self.before))
                    source = first + channel if self.is_depthwise else channel
                    lines[row % height, *at, channel] = x[*batch, *place, source]

            if height > stride:
                with arrays.loops({"line": height - stride}) as (line,):
                    load(line)
            with arrays.loops({"row": rows}) as (row,):
                with arrays.loops({"line": stride}) as (line,):
                    load(row * stride + line + (height - stride))
                with arrays.loops(results) as at:
                    sums[*at] = top.identity(self.combine, self.total)
                self._accumulate(arrays, lines, weights, sums, row)
                with arrays.loops(results) as (*at, channel):
                    arrays.write(
                        self.epilogue, [*batch, row, *at, first + channel], sums[*at, channel]
                    )

    def _weights(self, arrays: Wiring, batch: list[Tile], first: Tile) -> Tile | None:
        """Return this block's weights, on the chip."""
        if not (view := self.weights):
            return None
        if self.knobs.weights == "rom":
            rom = arrays.local("weights", view.dtype, view.shape, view)
            return rom[*batch, first + language.arange(self.knobs.block)]
        tile = arrays.local("tile", view.dtype, (self.knobs.block, *self.window, self.depth))
        counts = {"channel": self.knobs.block, **_named("cell", self.window), "depth": self.depth}
        with arrays.loops(counts) as (channel, *at):
            tile[channel, *at] = arrays(view, name="weights")[*batch, first + channel, *at]
        return tile

    def _accumulate(
        self, arrays: Wiring, lines: Tile, weights: Tile | None, sums: Tile, row: Tile
    ) -> None:
        """Add up the products.

        The summed loops are outermost, so that a sum is ready before it is needed again.
        """
        knobs, combine, rank = self.knobs, language.COMBINERS[self.combine], len(self.window)
        counts = _named("cell", self.window) | {"depth": self.depth // knobs.inputs}
        counts |= _named("column", sums.shape[:-1]) | {"group": knobs.block // knobs.outputs}
        with (
            arrays.loops(counts, ii=knobs.ii) as at,
            arrays.loops({"lane": knobs.outputs}, unroll=True) as (lane,),
        ):
            cells, depth, columns = at[:rank], at[rank], at[rank + 1 : -1]
            channel = at[-1] * knobs.outputs + lane
            steps = zip([row, *columns], self.strides, cells, self.dilations)
            line, *place = (n * stride + cell * step for n, stride, cell, step in steps)

            def term(k: Tile) -> Tile:
                x = lines[line % lines.shape[0], *place, channel if self.is_depthwise else k]
                x = x.to(self.total)
                return x if weights is None else x * weights[channel, *cells, k].to(self.total)

            if knobs.inputs == 1:
                part = term(depth)
            else:
                part = arrays.local("part", self.total, ())
                part[...] = 0
                with arrays.loops({"k": knobs.inputs}, unroll=True) as (offset,):
                    part += term(depth * knobs.inputs + offset)
            sums[*columns, channel] = apply(combine, sums[*columns, channel], part)
