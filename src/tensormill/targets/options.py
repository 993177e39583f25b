"""This module defines the options that belong to a target.

The command, the form and the APIs are made from these.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tensormill.v1.stages_pb2 import CodegenOptions

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Option(Generic[T]):
    """This is an option of the targets that list it in their `options`.

    Its type is its default's: a switch, a number or text.
    """

    # As `compile` takes it. With a dot, it is a key of the table that is named before that.
    name: str
    default: T
    help: str
    # Raises `InputError` for a value that cannot be right.
    check: Callable[[T], object] = lambda value: None
    # For a list or a table, whose flag is repeated: the flag, how one is written, what makes the
    # value of those and of a configuration's, and what makes those of the value.
    repeated_flag: str = ""
    metavar: str = ""
    parse: Callable[[list[str], T], T] | None = None
    spell: Callable[[T], Iterable[str]] | None = None

    @property
    def flag(self) -> str:
        return self.repeated_flag or self.name.rpartition(".")[2].replace("_", "-")

    def of(self, options: CodegenOptions) -> T:
        """Return its value in a back end."""
        given: Any = options.target_options.get(self.name)
        return json.loads(given) if given else self.default
