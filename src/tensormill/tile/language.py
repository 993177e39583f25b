"""This module defines what the body of a kernel is written with."""

import math
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any

from tensormill import tensors
from tensormill.ir import sizes, top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.value import Value
from tensormill.tensors import BOOL, I32, Ints
from tensormill.tile import indices, tracing
from tensormill.tile.printing import outline
from tensormill.tile.program import (
    CYCLIC,
    FRAGMENT,
    OUTPUT,
    SHARED,
    Banks,
    Buffer,
    Counter,
    Gemm,
    KernelError,
    Load,
    Loop,
    positions,
)
from tensormill.tile.tracing import refuse
from tensormill.tile.values import Tile, apply, as_dtype, as_shape, lift, store, written

COMBINERS = {"add": top.Add, "mul": top.Mul, "max": top.Max, "min": top.Min}
# How many partial results one thread combines.
_FAN_IN = 16


def ceil_div(a: int, b: int) -> int:
    if not (isinstance(a, Integral | sizes.Size) and isinstance(b, Integral) and b > 0):
        raise refuse(f"{a!r} cannot be cut into parts of {b!r}", "give Python integers, from 1 up")
    return tensors.ceil_div(a, b)


def scalar(value: Value) -> Tile:
    return Tile((), indices.simplified(value), tracing.snapshot())


def view_of(buffer: Buffer) -> Tile:
    tracing.current().buffers.append(buffer)
    load = Load(buffer, positions(buffer.shape))
    return Tile(buffer.shape, load, tracing.snapshot(), [True] * len(buffer.shape))


def grid(*counts: int, threads: int = 128) -> Any:
    """Return this block's number along each axis of the grid.

    With one axis, it is not in a tuple.
    """
    trace = tracing.current()
    if trace.grid is not None or len(trace.scopes) > 1:
        raise refuse("a kernel has one grid, outside any loop", "call tile.grid once")
    trace.grid, (trace.threads,) = tuple(map(Counter, as_shape(counts))), as_shape(threads)
    numbers = tuple(map(scalar, trace.grid))
    return numbers[0] if len(numbers) == 1 else numbers


def output(shape: Any, dtype: Any) -> Tile:
    """Return a result for the kernel to return. What no block writes is zero."""
    if len(tracing.current().scopes) > 1:
        raise refuse("an output is made in a loop", "make it before the loop")
    buffer = Buffer(OUTPUT, as_dtype(dtype), as_shape(shape), tracing.here())
    return view_of(buffer)


def _local(space: str, content: Any, dtype: Any, fill: Any, scope: str) -> Tile:
    if isinstance(content, Tile):
        shape, start = content.shape, content if dtype is None else content.to(dtype)
    else:
        shape, start = as_shape(content), lift(fill, as_dtype(dtype or "f32"))
    store(start, view := view_of(Buffer(space, start.dtype, shape, tracing.here(), str(scope))))
    return view


def shared(content: Any, dtype: Any = None, fill: Any = 0, scope: str = "") -> Tile:
    """Make a buffer in the block's shared memory: a copy of a tile, or a shape full of `fill`."""
    return _local(SHARED, content, dtype, fill, scope)


def fragment(content: Any, dtype: Any = None, fill: Any = 0, scope: str = "") -> Tile:
    """Make a buffer as `shared` does, but in registers if no thread needs another's part."""
    return _local(FRAGMENT, content, dtype, fill, scope)


def partition(x: Tile, axis: int, factor: int | None = None, kind: str = CYCLIC) -> None:
    """Split an axis of a buffer among so many of an FPGA's memories, or one for each position."""
    split_buffer(written(x).buffer, axis, factor, kind)


def split_buffer(buffer: Buffer, axis: int, factor: int | None, kind: str) -> None:
    rank = len(buffer.shape)
    if not isinstance(axis, Integral) or axis not in range(-rank, rank):
        raise refuse(f"the buffer has no axis {axis!r}", "give one that it has")
    (count,) = as_shape([buffer.shape[axis] if factor is None else factor])
    buffer.banks[int(axis) % rank] = Banks(str(kind), count)


def copy(source: Any, target: Tile) -> None:
    """Copy a tile, as `target[...] = source` does."""
    store(source, target)


def arange(size: int) -> Tile:
    shape = as_shape([size])
    return Tile(shape, indices.simplified(*positions(shape)), tracing.snapshot())


def gemm(left: Tile, right: Tile, accumulator: Tile) -> None:
    """Compute `accumulator += left @ right`, multiplying and summing in the accumulator's type."""
    target, shapes = written(accumulator), [lift(x).shape for x in (left, right, accumulator)]
    if {len(shape) for shape in shapes} != {2} or shapes[0] + shapes[1] != (
        *(shapes[2][0], shapes[0][1]),
        *(shapes[0][1], shapes[2][1]),
    ):
        raise refuse(f"{left!r} by {right!r} does not give {accumulator!r}", "give MxK, KxN, MxN")
    domain, depth = positions(accumulator.shape), Counter(left.shape[1])
    factors = (
        indices.substituted(x.value, dict(zip(positions(x.shape), places)))
        for x, places in ((left, (domain[0], depth)), (right, (depth, domain[1])))
    )
    tracing.current().add(Gemm(domain, target, depth, next(factors), next(factors), tracing.here()))


def loop(
    count: int, stages: int = 1, unroll: bool = False, ii: int | None = None
) -> Iterator[Tile]:
    """Loop, as in `for k in tile.loop(n)`.

    The body is the same in every iteration, so only buffers carry state.

    With `stages` above 1, later iterations' copies from inputs to shared buffers start early.
    With `ii`, an FPGA starts an iteration every so many cycles, and unrolls all that is inside.
    """
    trace, frame, where = tracing.current(), tracing.user_frame(), tracing.here()
    before, start, outside = dict(frame.f_locals), len(trace.scopes[-1].body), [*trace.buffers]

    def refusal(what: str) -> KernelError:
        advice = "keep it in a fragment, and write with [...] = or +=. Or loop with range"
        return KernelError(f"{where}: the loop changes {what} from round to round", advice)

    yield from iterations(count, stages, unroll, ii)
    for name, new in dict(frame.f_locals).items():
        if isinstance(old := before.get(name), Real) and (not isinstance(new, Real) or new != old):
            raise refusal(f"the Python variable {name!r}")
    if trace.is_checked and count > 1:
        # A second tracing shows any other state that Python keeps.
        body, end = trace.scopes[-1].body, len(trace.scopes[-1].body)
        yield from iterations(count, stages, unroll, ii)
        loops = (scope.counter for scope in trace.scopes if scope.counter)
        known: list[Buffer | Counter] = [*outside, *(trace.grid or ()), *loops]
        if outline(body[start:end], known) != outline(body[end:], known):
            raise refusal("a Python value")
        del body[end:]


def iterations(
    count: int, stages: int = 1, unroll: bool = False, ii: int | None = None
) -> Iterator[Tile]:
    """Loop as `loop` does, with no checks."""
    trace, (count, stages) = tracing.current(), as_shape([count, stages])
    (interval,) = (0,) if ii is None else as_shape([ii])
    trace.scopes.append(scope := tracing.Scope(counter := Counter(count), tracing.here()))
    yield scalar(counter)
    trace.leave(scope)
    if scope.body:
        trace.scopes[-1].body.append(
            Loop(counter, (*scope.body,), stages, bool(unroll), scope.where, interval)
        )


def identity(combine: str, x: Tile) -> Tile:
    if x.dtype == BOOL or x.dtype in HALF_TYPES:
        raise refuse(f"{x.dtype} cannot be reduced", 'convert it with .to("f32")')
    return lift(top.identity(combine, x.dtype), x.dtype)


def reduce(x: Tile, combine: str, axis: Any = -1, keepdims: bool = False) -> Tile:
    """Reduce over an axis, several, or with None, all. Narrow integers are summed as int32."""
    rank = len((x := lift(x)).shape)
    axes = range(rank) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    if not all(isinstance(dim, Integral) and dim in range(-rank, rank) for dim in axes):
        raise refuse(f"{x!r} has no axis {axis!r}", "give one that it has")
    if combine == "add" and x.dtype.kind in "biu" and x.dtype.itemsize < I32.itemsize:
        x = x.to(I32)
    for dim in sorted({dim % rank for dim in axes}, reverse=True):
        x = _reduce_one(x, combine, dim, keepdims)
    return x


def _reduce_one(x: Tile, combine: str, axis: int, keepdims: bool) -> Tile:
    rank = len(x.shape)
    x = x.transpose(*(other for other in range(rank) if other != axis), axis)
    rows, length = x.shape[:-1], x.shape[-1]
    # As many partial results as there are threads, and then fewer and fewer.
    width = max(tracing.current().threads // math.prod(rows), 1)
    width = 1 << (min(width, max(sizes.typical(length) // 2, 1)).bit_length() - 1)
    while (x := _fold(x, combine, rows, width)).shape[-1] > 1:
        width = ceil_div(width, _FAN_IN)
    return x[..., 0][(slice(None),) * axis + (None,) * keepdims]


def _fold(x: Tile, combine: str, rows: Ints, width: int) -> Tile:
    length, start = x.shape[-1], identity(combine, x)
    store(start, total := view_of(Buffer(FRAGMENT, x.dtype, (*rows, width), tracing.here())))
    for step in iterations(ceil_div(length, width)):
        column = step * width + arange(width)
        part = where(column < length, x[..., minimum(column, length - 1)], start)
        total[...] = apply(COMBINERS[combine], total, part)
    return shared(total)


def where(condition: Any, x: Any, y: Any) -> Tile:
    dtype = next((operand.dtype for operand in (x, y) if isinstance(operand, Tile)), None)
    dtype = dtype or lift(x + y).dtype
    return apply(top.Select, lift(condition), lift(x, dtype), lift(y, dtype))


def function(op: Callable[..., Value]) -> Callable[..., Tile]:
    return lambda *operands: apply(op, *operands)


maximum, minimum = function(top.Max), function(top.Min)
