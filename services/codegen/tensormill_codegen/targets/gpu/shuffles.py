"""This module defines the statement by which a warp's lanes reduce rows held in registers."""

from dataclasses import dataclass

from tensormill import tile
from tensormill.ir import top
from tensormill.tile import tracing
from tensormill.tile.program import Store, positions
from tensormill.tile.values import Tile, written


@dataclass(frozen=True, eq=False)
class RowReduction(Store):
    """This statement combines the value along the last axis of its domain, into a column."""

    combine: str = "add"


def reduce_rows(x: Tile, combine: str) -> Tile:
    """Reduce a matrix to a column, which stays in the registers of the lanes that hold its rows.

    Every tile with as many rows then has them on the same lanes. The lanes must cover `x` exactly.
    """
    column = tile.fragment((x.shape[0], 1), x.dtype, top.identity(combine, x.dtype))
    statement = RowReduction(positions(x.shape), written(column), x.value, tracing.here(), combine)
    tracing.current().add(statement)
    return column
