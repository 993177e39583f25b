"""This module removes the floats between integer layers, for chips that requantize in fixed point.

A float that comes from integers by sums and constant factors is followed as such a sum. Where it is
quantized again, or has to be computed, each factor becomes a multiplier and a shift. The scale of
an int32 on the way comes from the largest value that it could ever have, so none can overflow. This
is done here and not in the back ends, so that the search, the gates and the evaluator see the
chip's own arithmetic, and a `tpu` and Ethos-U share it.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.graph import Graph, label, rebuilt, unnamed
from tensormill.ir.value import Source, Value
from tensormill.tensors import F32, F64, I8, I32, Array

_CAPACITY = 2.0**29
# What is left of an offset after rounding is dropped if it is below this share of the bound.
_NEGLIGIBLE = 2.0**-15
_HARMLESS_LEVELS = 0.25
# Beyond this many, the terms are added up, so that a chain of sums stays linear.
_MOST_TERMS = 4
# A constant this many times the rest of a sum, such as a mask, would leave the rest no digits.
_SWAMPING = 2.0**8


@dataclass(frozen=True)
class _Term:
    """A term stands for `integers * gain + offset`, where no integer is larger than `most`."""

    integers: Value
    most: Array
    gain: Array
    offset: Array

    @property
    def bound(self) -> Array:
        return np.asarray(self.most * np.abs(self.gain) + np.abs(self.offset))

    def split(self) -> tuple[Array, Array]:
        """Return the offset as a bias to the integers, and what is left of it."""
        with np.errstate(all="ignore"):
            bias = np.nan_to_num(np.rint(self.offset / self.gain), posinf=0, neginf=0)
        bias = np.where(np.abs(bias) + self.most < 2**31, bias, 0)
        rest = self.offset - bias * self.gain
        return bias, np.where(np.abs(rest) > _NEGLIGIBLE * self.bound, rest, 0)


Sum = tuple[_Term, ...]


def to_fixed_point(graph: Graph, multiplier_bits: int) -> Graph:
    follower = _Follower(multiplier_bits)

    def change(old: Value, operands: list[Value]) -> Value:
        new = rebuilt(old, operands)
        if isinstance(new, top.Quantize):
            return follower.requantized(new) or new
        follower.follow(new, old.source)
        return new

    return graph.map(change)


class _Follower:
    def __init__(self, bits: int) -> None:
        # The shift is at least 2, which bounds the gain.
        self._bits, self._steepest = bits, 2.0 ** (bits - 4)
        self._sums: dict[Value, Sum] = {}

    def follow(self, x: Value, source: Source | None) -> None:
        found = None if x.is_constant or x.dtype not in (F32, I32) else self._sum(x)
        if found and all(np.isfinite(term.bound).all() for term in found):
            self._sums[x] = found if len(found) <= _MOST_TERMS else (self._added(found),)
            for term in self._sums[x]:
                if source and term.integers is not x and not term.integers.source:
                    label(term.integers, replace(source, exact=False))

    def requantized(self, op: top.Quantize) -> Value | None:
        x, limits = op.x, list[tuple[type[top.Max | top.Min], Array]]()
        while isinstance(x, top.Max | top.Min) and x.y.is_constant and x.x.shape == op.shape:
            limits.insert(0, (type(x), constant_array(x.y).astype(F64)))
            x = x.x
        if x not in self._sums or op.x not in self._sums:
            return None
        term, *others = self._sums[x]
        term = _tamed(term, op)
        if others or term.split()[1].any() or (limits and term.gain.min() <= 0):
            term = self._added(self._sums[x])
        if np.abs(term.gain).max() > self._steepest:
            return None
        integers, low, high = term.integers, op.low, op.high
        for kind, limit in limits:
            levels = np.clip(np.rint(limit) + op.zero, low, high)
            if not np.ptp(levels):
                low, high = (
                    (int(levels.flat[0]), high) if kind is top.Max else (low, int(levels.flat[0]))
                )
            else:
                edge = np.clip(np.rint((limit - term.offset) / term.gain), 1 - 2**31, 2**31 - 1)
                integers = kind(top.cast(integers, I32), _constant(edge))
        scaled = self._scaled(integers, term.split()[0], term.gain)
        return replace(scaled, zero=op.zero, low=low, high=high, to=op.to)

    def _sum(self, x: Value) -> Sum | None:
        known = [self._sums.get(operand) for operand in x.operands]
        zero, one = np.zeros(()), np.ones(())
        match x:
            case top.IntConv() | top.IntMatmul() if x.weight.is_constant:
                sizes = np.abs(constant_array(x.weight).astype(np.int16))
                axes = tuple(range(1, x.rank)) if isinstance(x, top.IntConv) else 0
                most = sizes.sum(axes, F64).reshape(-1, *[1] * (x.rank - 2) * (axes != 0))
                return (_Term(x, most * 255, one, zero),)
            case top.Cast(inner) if inner.dtype.kind in "iu" and inner.dtype.itemsize == 1:
                return (_Term(inner, one * 255, one, zero),)
            case top.Cast(inner) if inner.dtype == I32:
                return known[0]
            case top.Add() | top.Sub() if known[0] and known[1] and x.dtype == F32:
                return known[0] + _times(known[1], one * (-1 if isinstance(x, top.Sub) else 1))
            case top.Binary() if any(known) and any(operand.is_constant for operand in x.operands):
                return self._with_constant(x, known[0] or known[1] or ())
            case top.Reshape() | top.Transpose() | top.Reduce() | top.Pool() if known[0]:
                return self._through(x, known[0])
        return None

    def _with_constant(self, x: top.Binary, terms: Sum) -> Sum | None:
        is_first = x.x.is_constant
        number = constant_array(x.x if is_first else x.y).astype(F64)
        if x.operands[is_first].shape != x.shape or np.isnan(number).any():
            return None
        if x.dtype == I32:  # which must not wrap
            fits = terms[0].bound.max() + np.abs(number).max() < 2**31
            if not (fits and isinstance(x, top.Add | top.Sub)):
                return None
        match x:
            case top.Add() | top.Sub():
                if np.abs(number).max() > _SWAMPING * sum(term.bound.max() for term in terms):
                    return None
                is_sub = isinstance(x, top.Sub)
                first, *others = _times(terms, np.array(-1.0 if is_sub and is_first else 1.0))
                shift = -number if is_sub and not is_first else number
                return (replace(first, offset=first.offset + shift), *others)
            case top.Mul():
                return _times(terms, number)
            case top.Div() if not is_first and number.all():
                return _times(terms, 1 / number)
            case top.Max() | top.Min():
                pulled = np.maximum(number if isinstance(x, top.Max) else -number, 0).max()
                if not np.isfinite(pulled):
                    return None
                term = self._added(terms, least=float(pulled))
                edge = _constant(np.clip(np.rint(number / term.gain), -_CAPACITY, _CAPACITY))
                return (replace(term, integers=type(x)(term.integers, edge)),)
        return None

    def _through(self, x: Value, terms: Sum) -> Sum | None:
        """Follow the sum through an op that commutes with one positive factor."""
        combine, count = getattr(x, "combine", ""), 1
        if isinstance(x, top.Pool) and combine == "max" and not x.always_sees_input:
            return None
        if combine == "add":
            count = math.prod(x.extent) if isinstance(x, top.Pool) else x.operands[0].size // x.size
        if combine == "mul" or x.dtype != F32 or count > 2**16:
            return None
        term = self._added(terms, count)
        moved = unnamed(x, [term.integers])
        return (replace(term, integers=moved, most=term.most * count),)

    def _added(self, terms: Sum, count: int = 1, least: float = 0) -> _Term:
        """Add the terms in int32, at a scale that also holds `least` and a sum of `count` such."""
        bound = max(sum(float(term.bound.max()) for term in terms), least, 1e-30)
        first, nothing = terms[0], np.zeros(())
        is_plain = len(terms) == 1 and not first.offset.any() and first.integers.dtype == I32
        if is_plain and not first.gain.ndim and bound * count <= first.gain * _CAPACITY:
            return replace(first, most=np.asarray(bound / first.gain))
        steepest = max(float(np.abs(term.gain).max()) for term in terms)
        unit = max(bound * count / _CAPACITY, steepest / self._steepest)
        parts: list[Value] = [self._scaled(x.integers, x.split()[0], x.gain / unit) for x in terms]
        if (rest := np.rint(sum(term.split()[1] for term in terms) / unit)).any():
            parts.append(_constant(rest))
        return _Term(reduce(top.Add, parts), np.array(bound / unit), np.array(unit), nothing)

    def _scaled(self, integers: Value, bias: Array, gain: Array) -> top.Requantize:
        most = 2 ** (self._bits - 1) - 1
        shift = np.clip(self._bits - 1 - np.frexp(gain)[1], 2, 62)
        multiplier = np.clip(np.rint(np.ldexp(gain, shift)), -most, most)
        numbers = _constant(bias), _constant(multiplier), top.constant(_least(shift), I8)
        return top.Requantize(integers, *numbers, 0, -(2**31), 2**31 - 1, I32)


def _tamed(term: _Term, op: top.Quantize) -> _Term:
    """Raise a dead channel's gain, which is so small that its offset would not fit a bias."""
    reach = term.most * np.abs(term.gain) + 1
    offset = np.clip(term.offset, op.low - op.zero - reach, op.high - op.zero + reach)
    least = np.minimum(np.abs(offset) / 2**30, _HARMLESS_LEVELS / np.maximum(term.most, 1))
    return replace(term, gain=np.where(np.abs(term.gain) < least, least, term.gain), offset=offset)


def _times(terms: Sum, factor: Array) -> Sum:
    return tuple(replace(x, gain=x.gain * factor, offset=x.offset * factor) for x in terms)


def _least(numbers: Array) -> Array:
    """Return the numbers, or just one if they are all equal."""
    numbers = np.asarray(numbers)
    return numbers if np.ptp(numbers) else np.asarray(numbers.flat[0])


def _constant(numbers: Array) -> Value:
    return top.constant(_least(numbers), I32)
