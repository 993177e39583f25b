"""A program is a model as the runtime sees it: kernels to call in order, and their memory."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tensormill.ir.value import Value
from tensormill.tensors import Array
from tensormill.tile.program import Program as TileProgram
from tensormill_codegen.views import Buffer, View

T = TypeVar("T")


@dataclass(frozen=True)
class Kernel:
    """A kernel describes one step's work on views.

    Kernels that differ only in where their views lie share one function.
    """


def map_views(item: T, change: Callable[[View], View]) -> T:
    """Return a copy of a kernel, or any part of one, with each view changed."""
    found: Any = item
    if isinstance(found, View):
        found = change(found)
    elif type(found) is tuple:
        found = tuple(map_views(part, change) for part in found)
    elif dataclasses.is_dataclass(found) and not isinstance(found, TileProgram):
        found = type(found)(*(map_views(part, change) for part in vars(found).values()))  # type: ignore[misc]
    return found  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Function:
    """A function is a kernel whose views name its arguments."""

    name: str
    kernel: Kernel
    arguments: list[View]


@dataclass(frozen=True)
class Step:
    function: Function
    # A buffer and a byte offset for each argument.
    arguments: list[tuple[Buffer, int]]


@dataclass(frozen=True)
class Layer:
    """A layer covers the running steps up to `end`, from the previous layer's end."""

    ops: list[Value]
    main: Value
    method: str
    result: View
    end: int
    # What tuning knows it by, if it has candidates.
    key: str


@dataclass
class Entry:
    """An entry holds what runs for one signature."""

    inputs: list[Buffer]
    outputs: list[Buffer]
    # An int64 for each output, which is set where the data decides its length.
    lengths: Buffer
    running: list[Step] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)

    def close_layer(
        self, ops: list[Value], main: Value, method: str, result: View, key: str = ""
    ) -> None:
        """Make a layer of the steps since the last one, if there are any."""
        if len(self.running) > (self.layers[-1].end if self.layers else 0):
            self.layers.append(Layer(ops, main, method, result, len(self.running), key))


@dataclass
class Program:
    # Running steps are added to the last.
    entries: list[Entry] = field(default_factory=list)
    # The constants in the weights file.
    weights: dict[Buffer, Array] = field(default_factory=dict)
    # These run once, when the model is loaded.
    preparing: list[Step] = field(default_factory=list)
    functions: dict[Kernel, Function] = field(default_factory=dict)
    # An argument starts at a multiple of this many bytes in its buffer.
    alignment: int = 1

    def add(self, kernel: Kernel, preparing: bool) -> None:
        arguments: list[tuple[Buffer, int]] = []
        views: list[View] = []

        def to_argument(view: View) -> View:
            assert isinstance(view.buffer, Buffer)
            low = view.bounds[0] - view.bounds[0] % max(self.alignment // view.dtype.itemsize, 1)
            arguments.append((view.buffer, low * view.dtype.itemsize))
            views.append(replace(view, buffer=len(views), offset=view.offset - low))
            return views[-1]

        general = map_views(kernel, to_argument)
        name = f"{type(kernel).__name__.lower()}_{len(self.functions)}"
        function = self.functions.setdefault(general, Function(name, general, views))
        (self.preparing if preparing else self.entries[-1].running).append(
            Step(function, arguments)
        )
