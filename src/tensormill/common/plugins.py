"""This module finds the entry points that add stages, targets, ops, front ends and commands."""

from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points


@cache
def _installed() -> EntryPoints:
    return entry_points()  # type: ignore[return-value,unused-ignore]


@cache
def plugins(kind: str) -> dict[str, EntryPoint]:
    """Return those of the group `tensormill.KIND`, in the order of their names."""
    return {
        x.name: x
        for x in sorted(_installed().select(group=f"tensormill.{kind}"), key=lambda x: x.name)
    }
