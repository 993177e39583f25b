"""This module gives compiled results the strides and the aliasing that eager mode's have.

Code after a graph break may change a tensor in place, and expect its views to follow.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch


def exact_copy(x: torch.Tensor) -> torch.Tensor:
    """Return a copy with the same strides, even if they have gaps or repeat elements."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride()))
    flat = x.detach().as_strided((span if x.numel() else 0,), (1,)).clone()
    return flat.as_strided(x.shape, x.stride())


@dataclass(frozen=True)
class _Place:
    """A result lies here: in an argument, or in a block of memory that results may share."""

    # The argument's number, or else the block's, counting on from the arguments.
    owner: int
    block_bytes: int
    # From the owner's first element.
    offset_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Layouts:
    def __init__(self, results: Sequence[Any], arguments: Sequence[torch.Tensor]) -> None:
        """Learn from what eager mode gave for these arguments."""
        owners = [x.untyped_storage().data_ptr() for x in arguments]
        self._places: dict[int, _Place] = {}
        for index, x in enumerate(results):
            if not isinstance(x, torch.Tensor) or not x.numel():
                continue
            storage = x.untyped_storage()
            if storage.data_ptr() not in owners:
                owners.append(storage.data_ptr())
            owner = owners.index(storage.data_ptr())
            start = arguments[owner].data_ptr() if owner < len(arguments) else storage.data_ptr()
            offset = x.data_ptr() - start
            self._places[index] = _Place(owner, storage.nbytes(), offset, x.shape, x.stride())

        counts = Counter(place.owner for place in self._places.values())
        # Whether each result has memory of its own with no gaps, so that any size can be laid out.
        self.is_plain = all(
            place.owner >= len(arguments)
            and counts[place.owner] == 1
            and results[index].nbytes == place.block_bytes
            and 0 not in place.strides
            for index, place in self._places.items()
        )

    def applied(self, results: list[Any], arguments: Sequence[torch.Tensor]) -> list[Any]:
        owners, placed = dict(enumerate(arguments)), list(results)
        for index, place in self._places.items():
            if (x := results[index]).shape != place.shape:  # its axes keep their order in memory
                order = sorted(range(x.ndim), key=lambda axis: -place.strides[axis])
                placed[index] = (
                    x.permute(order).contiguous().permute([*map(order.index, range(x.ndim))])
                )
                continue
            if place.owner not in owners:
                if x.stride() == place.strides and x.nbytes == place.block_bytes:
                    owners[place.owner] = x
                    continue
                owners[place.owner] = x.new_empty(place.block_bytes, dtype=torch.uint8)
            placed[index] = _view(owners[place.owner], place, x)
            if place.owner >= len(arguments):
                once = tuple(slice(None if stride else 1) for stride in place.strides)
                placed[index][once].copy_(x[once])
        return placed


def _view(owner: torch.Tensor, place: _Place, like: torch.Tensor) -> torch.Tensor:
    offset = (owner.storage_offset() * owner.itemsize + place.offset_bytes) // like.itemsize
    if owner.dtype == like.dtype:  # which shares the owner's count of changes too
        return owner.as_strided(like.shape, place.strides, offset)
    return like.new_empty(0).set_(owner.untyped_storage(), offset, like.shape, place.strides)
