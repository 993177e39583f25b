"""This module finds the entry points that add stages, targets, ops, front ends and commands."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points


@cache
def plugins(kind: str) -> dict[str, EntryPoint]:
    """Return those of the group `tensormill.KIND`, in the order of their names."""
    return {
        x.name: x for x in sorted(entry_points(group=f"tensormill.{kind}"), key=lambda x: x.name)
    }
