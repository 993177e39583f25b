"""This module defines `Tile`: an array of a static shape, as one expression of its positions."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.dtypes import DTYPES, HALF_TYPES
from tensormill.ir.value import InvalidOp, Value, broadcast_shapes
from tensormill.tensors import BOOL, F32, I32, DType, Ints, format_shape, is_float
from tensormill.tile import indices, tracing
from tensormill.tile.program import Load, Store, loads_in, positions
from tensormill.tile.tracing import refuse

_SHORT_NAMES = {re.sub("loat|nt", "", name): name for name in DTYPES}


def as_dtype(given: Any) -> DType:
    name = getattr(given, "__name__", str(given)).removeprefix("torch.")
    if (dtype := DTYPES.get(_SHORT_NAMES.get(name, name))) is None:
        raise refuse(f"there is no type {name!r}", f"choose from {', '.join(_SHORT_NAMES)}")
    return dtype


def as_shape(given: Any) -> Ints:
    try:
        listed = given if isinstance(given, Sequence) else [given]
        shape = tuple(size if sizes.is_open(size) else operator.index(size) for size in listed)
        if all(sizes.is_open(size) or 0 < size < 2**31 for size in shape):
            return shape
    except TypeError:
        pass
    raise refuse(f"{given!r} is not a shape", "give Python integers, from 1 up")


def _arithmetic(op: Callable[..., Value], flipped: bool = False) -> Callable[[Tile, Any], Tile]:
    return lambda x, y: apply(op, y, x) if flipped else apply(op, x, y)


def _in_place(op: Callable[[Tile, Any], Tile]) -> Callable[[Tile, Any], Tile]:
    def update(x: Tile, y: Any) -> Tile:
        if not x.is_view:
            return op(x, y)
        store(op(x, y), x)
        return x

    return update


def _floor_remainder(x: Value, y: Value) -> Value:
    rest = top.Rem(x, y)
    if not is_float(x.dtype):
        # The clipping changes nothing, and shows the bounds.
        return (
            rest
            if indices.bounds(x)[0] >= 0
            else top.clip(top.where(rest < 0, rest + y, rest), 0, y - 1)
        )
    return top.where(top.Xor(rest < 0, y < 0) & ~top.equal(rest, 0), rest + y, rest)


def _floor_quotient(x: Value, y: Value) -> Value:
    if is_float(x.dtype):
        return top.Round((x - _floor_remainder(x, y)) / y)
    return x / y if indices.bounds(x)[0] >= 0 else x / y - top.cast(top.Rem(x, y) < 0, x.dtype)


def _quotient(x: Value, y: Value) -> Value:
    if x.dtype.kind in "iu":
        raise refuse("/ does not take integers", 'use //, or convert them with .to("f32")')
    return x / y


class Tile:
    """A tile is an array with NumPy's operators and indexing.

    A view of a buffer can be written too.
    """

    __array_ufunc__ = None  # so that NumPy's numbers leave their operators to ours

    def __init__(
        self, shape: Ints, value: Value, snapshot: tracing.Snapshot, whole: Sequence[bool] = ()
    ) -> None:
        self.shape, self.dtype, self._value, self._snapshot = shape, value.dtype, value, snapshot
        # For a view, the axes that are whole axes of the buffer, so that its bounds are theirs.
        self._whole = tuple(whole) or (False,) * len(shape)
        # Where indexing has copied it from, which is what a write to it reaches.
        self._origin = self

    def __repr__(self) -> str:
        return f"<tile of {self.dtype} {format_shape(self.shape)}>"

    @property
    def value(self) -> Value:
        tracing.current().use(self._snapshot)
        return self._broadcastable

    @cached_property
    def _broadcastable(self) -> Value:
        """Return the value with index 0 on each axis of size 1.

        A view keeps a counter for such an axis, since an index can still pass its end.
        """
        units = {x: indices.index(0) for x in positions(self.shape) if x.count == 1}
        return indices.substituted(self._value, units) if units else self._value

    @property
    def is_view(self) -> bool:
        return isinstance(self._value, Load) and self._value.buffer not in self._snapshot.buffers

    def to(self, dtype: Any) -> Tile:
        return apply(lambda x: top.cast(x, as_dtype(dtype)), self)

    def _moved(self, shape: Ints, places: Sequence[Value], whole: Sequence[bool] = ()) -> Tile:
        tracing.current().use(self._snapshot)
        value = indices.substituted(self._value, dict(zip(positions(self.shape), places)))
        return Tile(shape, value, self._snapshot, whole)

    def transpose(self, *order: int) -> Tile:
        order = order or tuple(reversed(range(len(self.shape))))
        if sorted(order) != list(range(len(self.shape))):
            raise refuse(f"{order} is not an order of {len(self.shape)} axes", "name each once")
        new = positions(shape := tuple(self.shape[axis] for axis in order))
        places = [new[axis] for axis in top.inverse(order)]
        return self._moved(shape, places, [self._whole[axis] for axis in order])

    T = property(transpose)

    def tile(self, at: Any, shape: Any) -> Tile:
        """Return one of the tiles of that shape that cover the array, counted along each axis."""
        at, shape = at if isinstance(at, Sequence) else (at,), as_shape(shape)
        if not len(at) == len(shape) == len(self.shape):
            raise refuse(
                f"{self!r} has {len(self.shape)} axes", "give a number and a size for each"
            )
        return self._indexed(
            tuple(
                number * size + Tile(shape, indices.simplified(position), tracing.snapshot())
                for number, size, position in zip(at, shape, positions(shape))
            )
        )

    def reshape(self, *shape: Any) -> Tile:
        """Return a copy in another shape. One size may be -1."""
        shape = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
        size, known = math.prod(self.shape), math.prod(as_shape([n for n in shape if n != -1]))
        if (
            math.prod(shape := as_shape([max(size // known, 1) if n == -1 else n for n in shape]))
            != size
        ):
            raise refuse(f"{self!r} cannot be {format_shape(shape)}", "keep the number of elements")
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        places = indices.unravel(indices.dot(positions(shape), strides), self.shape)
        return apply(lambda x: x, self._moved(shape, places))

    def __getitem__(self, key: Any) -> Tile:
        """Index as NumPy does: one element is a copy, and so is what a tile of indices picks."""
        picked = [x for x in self._spelled_out(key) if isinstance(x, Tile)]
        view = self._indexed(key)
        if not picked or (view.shape and not any(x.shape for x in picked)):
            return view
        copy = Tile(view.shape, view._value, view._read(), view._whole)
        copy._origin = view
        return copy

    def _indexed(self, key: Any) -> Tile:
        items = self._spelled_out(key)
        picked = [x for x in items if isinstance(x, Tile)]
        common = _broadcast(picked)
        where = [n for n, x in enumerate(items) if isinstance(x, Tile)]
        if common and where != list(range(where[0], where[-1] + 1)):
            raise refuse("a slice stands between two indices", "index it in two steps")
        axes = iter(zip(self.shape, self._whole))
        lengths: list[int] = []
        whole: list[bool] = []
        # For each old axis: the new axes that it follows, and how.
        sources: list[tuple[int, Tile | range]] = []
        for n, item in enumerate(items):
            extent, is_whole = (1, False) if item is None else next(axes)
            if isinstance(item, Tile):
                if n == where[0]:
                    lengths, whole = [*lengths, *common], whole + [False] * len(common)
                sources.append((len(lengths), _as_index(item, extent, is_whole)))
                continue
            if sizes.is_open(extent):  # which is only ever taken whole
                lengths, whole = [*lengths, extent], [*whole, is_whole]
                sources.append((len(lengths), range(1)))
                continue
            span = _span(item or slice(None), extent)
            lengths, whole = [*lengths, len(span)], [*whole, is_whole and span == range(extent)]
            sources += [(len(lengths), span)] * (item is not None)
        new, places = positions(shape := tuple(lengths)), list[Value]()
        for end, source in sources:
            if isinstance(source, range) and (source.start, source.step) == (0, 1):
                places.append(new[end - 1])
            elif isinstance(source, range):
                places.append(indices.dot([new[end - 1]], [source.step], source.start))
            else:
                places.append(source._moved(shape, new[end - len(source.shape) : end]).value)
        result = self._moved(shape, places, whole)
        result._snapshot = tracing.snapshot(*(x._read() for x in picked), self._snapshot)
        return result

    def _spelled_out(self, key: Any) -> list[Tile | slice | None]:
        """Return an item for each axis, old or new."""
        items = list(key) if isinstance(key, tuple) else [key]
        gaps = [n for n, x in enumerate(items) if x is ...] or [len(items)]
        missing = len(self.shape) - sum(x is not None and x is not ... for x in items)
        if missing < 0 or len(gaps) > 1:
            raise refuse(f"there are too many indices for {self!r}", "give one for each axis")
        items[gaps[0] : gaps[0] + 1] = [slice(None)] * missing
        extents = iter(self.shape)
        for n, item in enumerate(items):
            extent = 1 if item is None else next(extents)
            if isinstance(item, int | np.integer):
                if not -extent <= item < extent:
                    raise refuse(f"index {item} is outside {self!r}", "give a smaller one")
                items[n] = lift(item % extent, I32)
            elif not isinstance(item, Tile | slice | None):
                raise refuse(f"{item!r} is not an index", "give an integer, a slice or a tile")
        return items

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self._indexed(key)
        # After `x[key] += y`, Python stores a view onto itself.
        is_view = isinstance(value, Tile) and value.is_view and value.shape == target.shape
        if not (is_view and indices.same(value.value, target.value)):
            store(value, target)

    def _read(self) -> tracing.Snapshot:
        """Return what it holds now, which stays so only until one of its buffers is written."""
        return tracing.snapshot(self._snapshot, reading=[x.buffer for x in loads_in(self.value)])

    def __bool__(self) -> NoReturn:
        raise refuse("a tile has no value while the kernel is traced", "use tile.where")

    def __index__(self) -> NoReturn:
        raise refuse(
            "a tile has no value while the kernel is traced",
            "sizes and counts are Python numbers. To index, use .tile(...) or tile.arange",
        )

    __float__ = __iter__ = __index__

    def __neg__(self) -> Tile:
        return apply(top.Neg, self)

    def __abs__(self) -> Tile:
        return apply(top.Abs, self)

    def __invert__(self) -> Tile:
        return apply(top.Not, self)

    __add__, __radd__ = _arithmetic(top.Add), _arithmetic(top.Add, True)
    __sub__, __rsub__ = _arithmetic(top.Sub), _arithmetic(top.Sub, True)
    __mul__, __rmul__ = _arithmetic(top.Mul), _arithmetic(top.Mul, True)
    __truediv__, __rtruediv__ = _arithmetic(_quotient), _arithmetic(_quotient, True)
    __pow__, __rpow__ = _arithmetic(top.Pow), _arithmetic(top.Pow, True)
    __floordiv__, __mod__ = _arithmetic(_floor_quotient), _arithmetic(_floor_remainder)
    __and__ = __rand__ = _arithmetic(top.And)
    __or__ = __ror__ = _arithmetic(top.Or)
    __xor__ = __rxor__ = _arithmetic(top.Xor)
    __lshift__, __rshift__ = _arithmetic(top.ShiftLeft), _arithmetic(top.ShiftRight)
    __lt__, __gt__ = _arithmetic(top.Less), _arithmetic(top.Less, True)
    __le__, __ge__ = _arithmetic(top.LessEqual), _arithmetic(top.LessEqual, True)
    __eq__ = _arithmetic(top.Equal)  # type: ignore[assignment]
    __ne__ = _arithmetic(lambda x, y: ~top.Equal(x, y))  # type: ignore[assignment]
    __hash__ = object.__hash__
    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ifloordiv__, __imod__ = _in_place(operator.floordiv), _in_place(operator.mod)
    __iand__, __ior__, __ixor__ = map(_in_place, (operator.and_, operator.or_, operator.xor))
    __ilshift__, __irshift__ = _in_place(operator.lshift), _in_place(operator.rshift)
    __ipow__ = _in_place(operator.pow)


def _span(item: slice, extent: int) -> range:
    if not (span := range(extent)[item]):
        raise refuse("the slice is empty", f"take some of the {extent} positions")
    return span


def _as_index(x: Tile, extent: int, may_leave: bool) -> Tile:
    if x.dtype.kind not in "iu":
        raise refuse(f"an index is {x.dtype}", 'use tile.where for a mask, or .to("int32")')
    if x.dtype != I32 and x.dtype.itemsize >= I32.itemsize:  # what is outside must stay so
        x = apply(lambda i: top.clip(i, -(i.dtype.kind == "i"), extent), x)
    x = x.to(I32)
    if not (may_leave or sizes.is_open(extent) or indices.is_within(x.value, extent)):
        raise refuse("an index may be outside a slice or a computed tile", "index the array itself")
    return x


def _broadcast(tiles: Sequence[Tile]) -> Ints:
    try:
        return broadcast_shapes(*[x.shape for x in tiles if x.shape] or [()])
    except InvalidOp as error:
        raise refuse(str(error), "add axes, as with x[:, None] or keepdims=True") from None


def lift(x: Any, dtype: DType | None = None) -> Tile:
    """Make a tile of a number.

    It takes the type of the tiles beside it, if that loses nothing but precision.
    """
    if isinstance(x, Tile):
        return x
    if sizes.is_open(x):
        return Tile((), top.cast(indices.index(x), dtype or I32), tracing.snapshot())
    if not isinstance(x, int | float | np.number | np.bool_):
        raise refuse(f"a {type(x).__name__} is not a tile or a number", "pass arrays as inputs")
    is_real = isinstance(x, float | np.floating)
    dtype = dtype or (F32 if is_real else BOOL if isinstance(x, bool | np.bool_) else I32)
    with np.errstate(all="ignore"):
        array = np.array(x if dtype.kind in "biu" else float(x)).astype(dtype)
    if not is_float(dtype) and (is_real or array.item() != x):
        raise refuse(f"{x} is not a value of {dtype}", "convert the tile with .to(...)")
    return Tile((), top.Constant(array), tracing.snapshot())


def apply(op: Callable[..., Value], *operands: Any) -> Tile:
    """Apply an elementwise op. Numbers take the last tile's type."""
    dtype = next((x.dtype for x in reversed(operands) if isinstance(x, Tile)), None)
    tiles = [lift(x, dtype) for x in operands]
    try:
        value = indices.simplified(op(*(x.value for x in tiles)))
    except InvalidOp as error:
        has_half = any(x.dtype in HALF_TYPES for x in tiles)
        advice = 'compute on halves as .to("f32")' if has_half else "convert one with .to(...)"
        raise refuse(str(error), advice) from None
    return Tile(_broadcast(tiles), value, tracing.snapshot(*(x._read() for x in tiles)))


def written(target: Any) -> Load:
    target = target._origin if isinstance(target, Tile) else target
    if not (isinstance(target, Tile) and isinstance(load := target.value, Load) and target.is_view):
        raise refuse(
            "only a buffer or a part of one can be written", "give a fragment or an output"
        )
    return load


def store(source: Any, target: Tile) -> None:
    load, value = written(target), lift(source, target.dtype)
    if _broadcast([value, target]) != target.shape:
        raise refuse(f"{value!r} does not fit {target!r}", "give them one shape")
    tracing.current().add(Store(positions(target.shape), load, value.value, tracing.here()))
