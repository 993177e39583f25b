"""This module reaches a tile in AscendNPU IR: in an array, up to its edges, or in a buffer."""

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.tensors import DType, Ints
from tensormill.tile import indices
from tensormill.tile.program import (
    Load,
    counters_in,
)
from tensormill_codegen.targets.ascend.hivm import (
    Builder,
    Domain,
    Ssa,
    box,
    dynamic,
    listed,
    shaped,
    typed,
)
from tensormill_codegen.views import View


class Accesses(Builder):
    def _axes(self, load: Load, domain: Domain) -> list[tuple[Value, int | None]]:
        """Return each load axis's first index, and the domain's axis that it runs along."""
        found: list[tuple[Value, int | None]] = []
        for index in load.indices:
            steps = {
                n: step
                for n, x in enumerate(domain)
                if x.count > 1 and (step := indices.slope(index, x)) != 0
            }
            if [*steps.values()] not in ([], [1]) or any(n in steps for _, n in found):
                raise self._refuse("an index that does not go in steps of 1 along one axis")
            found.append(
                (
                    indices.substituted(index, dict.fromkeys(domain, indices.index(0))),
                    next(iter(steps), None),
                )
            )
        return found

    def _window(self, load: Load, domain: Domain, shape: Ints) -> tuple[Ssa, list[int | str]]:
        """Return the part of a tile that is inside its array, and that part's sizes."""
        axes, whole = self._axes(load, domain), View.dense(load.dtype, load.buffer.shape)
        strides, sizes = [1] * len(shape), list[int | str](shape)
        for (first, axis), extent, stride in zip(axes, whole.shape, whole.strides):
            low, high = indices.bounds(first)
            if low < 0 or (axis is None and high >= extent):
                raise self._refuse("a tile that starts outside its array")
            if axis is not None:
                strides[axis] = stride or 1
                if high + shape[axis] > extent:
                    sizes[axis] = self._index(top.clip(extent - first, 0, shape[axis])).name
        offset, source = (
            self._index(indices.dot([x for x, _ in axes], whole.strides)),
            self._values[load.buffer],
        )
        layout = f", strided<{listed(strides)}, offset: ?>"
        kind = shaped("memref", shape, load.dtype, layout)
        how = f"offset: [{offset.name}], sizes: {listed(shape)}, strides: {listed(strides)}"
        tile = self._op(
            f"memref.reinterpret_cast {source.name} to {how} : {source.type} to {kind}", kind
        )
        return self._subview(tile, sizes, shape, load.dtype, layout), sizes

    def _subview(
        self, x: Ssa, sizes: list[int | str], shape: Ints, dtype: DType, layout: str
    ) -> Ssa:
        if sizes == list(shape):
            return x
        kind = shaped("memref", dynamic(sizes), dtype, layout)
        return self._op(f"memref.subview {x.name}{box(sizes)} : {x.type} to {kind}", kind)

    def _load(self, load: Load, domain: Domain) -> Ssa:
        used, dtype = counters_in(load), load.dtype
        shape = tuple(x.count if x in used else 1 for x in domain)
        if not load.buffer.is_global:
            return self._slice(load, domain, shape)
        window, sizes = self._window(load, domain, shape)
        kind, padding = shaped("memref", shape, dtype), ""
        local = self._op(f"memref.alloc() : {kind}", kind)
        if self._loops and (stages := self._loops[-1].stages) > 1:
            self._say(
                f"annotation.mark {local.name} {{hivm.multi_buffer = {stages} : i32}} : {kind}"
            )
        if sizes != list(shape):
            zero, none = self._number(np.zeros((), dtype)), self._index(indices.index(0))
            padding = (
                f" pad_mode = <PadValue> pad_value = {typed(zero)} left_padding_num = {typed(none)}"
            )
            padding += (
                f" init_out_buffer = true init_condition = {typed(self._is_short(sizes, shape))}"
            )
        strides = [int(np.prod(shape[n + 1 :])) for n in range(len(shape))]
        part = self._subview(local, sizes, shape, dtype, f", strided<{listed(strides)}>")
        self._say(f"hivm.hir.load ins({typed(window)}) outs({typed(part)}){padding}")
        text = f"bufferization.to_tensor {local.name} restrict writable : {kind}"
        return self._op(text, shaped("tensor", shape, dtype), shape)

    def _is_short(self, sizes: list[int | str], shape: Ints) -> Ssa:
        found = self._number(np.array(False))
        for size, full in ((x, n) for x, n in zip(sizes, shape) if x != n):
            less = self._op(
                f"arith.cmpi slt, {size}, {self._index(indices.index(full)).name} : index", "i1"
            )
            found = self._op(f"arith.ori {found.name}, {less.name} : i1", "i1")
        return found

    def _slice(self, load: Load, domain: Domain, shape: Ints) -> Ssa:
        axes, x, dtype = self._axes(load, domain), self._values[load.buffer], load.dtype
        sizes = tuple(1 if axis is None else shape[axis] for _, axis in axes) or (1,)
        if sizes != x.shape:
            starts, kind = (
                [self._index(first).name for first, _ in axes],
                shaped("tensor", sizes, dtype),
            )
            x = self._op(
                f"tensor.extract_slice {x.name}{box(sizes, starts)} : {x.type} to {kind}",
                kind,
                sizes,
            )
        order = [axis for _, axis in axes if axis is not None]
        if order != sorted(order):
            if len(sizes) != 2:
                raise self._refuse("transposing more than two axes")
            x = self._hivm(
                "vtranspose", [x], self._empty(sizes[::-1], dtype), " permutation = [1, 0]"
            )
        if x.shape == shape:
            return x
        flat, kind = (
            shaped("tensor", [int(np.prod(shape))], dtype),
            shaped("tensor", shape, dtype),
        )
        if len(x.shape) > 1:
            how = f"[{listed(range(len(x.shape)))}]"
            x = self._op(f"tensor.collapse_shape {x.name} {how} : {x.type} into {flat}", flat)
        if len(shape) > 1:
            how = f"[{listed(range(len(shape)))}] output_shape {listed(shape)}"
            x = self._op(f"tensor.expand_shape {x.name} {how} : {flat} into {kind}", kind)
        return x._replace(shape=shape)
