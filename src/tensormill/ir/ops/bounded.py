"""This module defines ops for results whose length depends on the data.

Each has the capacity for the most that it can give.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensormill.ir.ops.sizes import expect
from tensormill.ir.value import TensorType, Value, require
from tensormill.tensors import F32, I64, Array


class Trim(Value):
    """The first `length` positions along an axis, where `length` is an int64 scalar within it.

    Its type is that of `x`. It is an output of a graph that is padded, for a target of fixed sizes.
    """

    x: Value
    length: Value
    axis: int

    def infer(self) -> TensorType:
        require(self.length.type == TensorType(I64, ()), "the length is not an int64 scalar")
        require(0 <= self.axis < self.x.rank, f"there is no axis {self.axis}")
        return self.x.type

    def evaluate(self, x: Array, length: Array) -> Array:
        return x[*[slice(None)] * self.axis, : int(length)]


class Suppress(Value):
    """Greedy non-maximum suppression: for each image and class, up to `k` boxes and then -1.

    `boxes` is images x boxes x 4, with both low coordinates first. `scores` is images x classes x
    boxes, with NaN for a box that does not take part. Of equal scores, the first is the better.
    A box goes if its intersection over union with a chosen one is above the scalar `overlap`.
    """

    boxes: Value
    scores: Value
    overlap: Value
    k: int

    def fitted(self) -> Sequence[Value]:
        boxes = expect(self.boxes, (*self.scores.shape[::2], 4))
        return boxes, self.scores, self.overlap

    def infer(self) -> TensorType:
        require(all(x.dtype == F32 for x in self.operands), "suppress takes float32")
        require(self.scores.rank == 3 and not self.overlap.rank, "its operands have other ranks")
        images, classes, count = self.scores.shape
        require(self.boxes.shape == (images, count, 4), "the boxes do not fit the scores")
        require(self.k <= count, f"cannot pick {self.k} of {count}")
        return TensorType(I64, (images, classes, self.k))

    def evaluate(self, boxes: Array, scores: Array, overlap: Array) -> Array:
        chosen = np.full(self.shape, -1, I64)
        for image, kind in np.ndindex(self.shape[:2]):
            row, (low, high) = scores[image, kind], np.split(boxes[image], 2, -1)
            areas = (high - low).prod(-1)
            live = np.argsort(-row, stable=True)[: np.count_nonzero(row == row)]
            for place in range(self.k):
                if not live.size:
                    break
                best, live = live[0], live[1:]
                chosen[image, kind, place] = best
                sides = np.minimum(high[live], high[best]) - np.maximum(low[live], low[best])
                shared = sides.prod(-1)
                too_close = shared / (areas[live] + areas[best] - shared) > overlap
                live = live[~((sides > 0).all(-1) & too_close)]
        return chosen
