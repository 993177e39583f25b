"""A program is a model as the runtime sees it: kernels to call in order, and their memory."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from tensormill.ir import sizes
from tensormill.ir.fusion import Group
from tensormill.ir.sizes import Symbol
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
        found = type(found)(**{name: map_views(x, change) for name, x in vars(found).items()})  # type: ignore[misc]
    return found  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Function:
    """A function is a kernel whose views name its arguments."""

    name: str
    kernel: Kernel
    arguments: list[View]


@dataclass(frozen=True, eq=False)
class Step:
    function: Function
    # A buffer and a byte offset for each argument.
    arguments: list[tuple[Buffer, int]]
    # Those of the result that it works towards. With none, it does not run.
    elements: int = 1


@dataclass(frozen=True, eq=False)
class Measure:
    """This step gives a symbol the value of an int64 scalar."""

    symbol: Symbol
    source: View


@dataclass(frozen=True, eq=False)
class Check:
    """This step fails the run if a size is negative."""

    slack: int
    message: str


@dataclass(frozen=True, eq=False)
class Grow:
    """This step makes a buffer at least so large, and keeps its content."""

    buffer: Buffer
    nbytes: int


@dataclass(frozen=True, eq=False)
class Move:
    """This step gives one buffer's memory to another."""

    source: Buffer
    to: Buffer


@dataclass(frozen=True, eq=False)
class Loop:
    """This step repeats others at most `limit` times, and while any boolean `going` is set."""

    counter: Symbol
    limit: int
    going: View | None
    body: "list[Item]"


@dataclass(frozen=True, eq=False)
class Layer:
    """A layer covers the running steps up to `end`, from the previous layer's end."""

    ops: list[Value]
    main: Value
    method: str
    result: View
    end: int
    # What tuning knows it by, if it has candidates.
    key: str

    @property
    def group(self) -> Group:
        return Group(self.ops, self.main)


Item = Step | Measure | Check | Grow | Move | Loop | Layer


class InPlace(NamedTuple):
    """This is a state whose input and output a session keeps in one buffer."""

    input: Value
    result: Value
    # How many rows the output has room for along the state's axis, in a session or a plain run.
    pitch: int
    before: View
    after: View
    # What a run must pass before it writes new rows, if the data decides where they go.
    check: Check | None


@dataclass
class Entry:
    """An entry holds what runs for one signature."""

    inputs: list[Buffer]
    outputs: list[Buffer]
    # An int64 for each output, which is set where the data decides its length.
    lengths: Buffer
    steps: list[Item] = field(default_factory=list)
    # The launches and the layers among those. With fixed sizes and no loops, there is no more.
    running: list[Step] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    # By their outputs' numbers, and the steps that copy their old rows from input to output.
    states: dict[int, InPlace] = field(default_factory=dict)
    carrying: list[Step] = field(default_factory=list)
    # The loops whose bodies are being written.
    open_loops: list[Loop] = field(default_factory=list)

    def add(self, item: Item) -> None:
        (self.open_loops[-1].body if self.open_loops else self.steps).append(item)
        if isinstance(item, Step):
            self.running.append(item)
        elif isinstance(item, Layer):
            self.layers.append(item)

    def calls(self) -> list[tuple[Layer, list[Step]]]:
        """Return each layer with its running steps."""
        starts = [0, *(layer.end for layer in self.layers)]
        return [(x, self.running[start : x.end]) for start, x in zip(starts, self.layers)]

    def close_layer(
        self, ops: list[Value], main: Value, method: str, result: View, key: str = ""
    ) -> None:
        """Make a layer of the steps since the last one, if there are any."""
        if len(self.running) > (self.layers[-1].end if self.layers else 0):
            self.add(Layer(ops, main, method, result, len(self.running), key))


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
    # It ends each function's name, where several programs are linked together.
    suffix: str = ""

    def add(self, kernel: Kernel, preparing: bool, elements: int = 1) -> None:
        arguments: list[tuple[Buffer, int]] = []
        views: list[View] = []

        def to_argument(view: View) -> View:
            assert isinstance(view.buffer, Buffer)
            low = view.bounds[0]
            if view.is_open:
                rises = all(sizes.surely(step >= 0) for step in (*view.strides, view.reach))
                low = view.offset if rises and not sizes.is_open(view.offset) else 0
            low -= low % max(self.alignment // view.dtype.itemsize, 1)
            arguments.append((view.buffer, low * view.dtype.itemsize))
            views.append(replace(view, buffer=len(views), offset=view.offset - low))
            return views[-1]

        general = map_views(kernel, to_argument)
        name = f"{type(kernel).__name__.lower()}_{len(self.functions)}{self.suffix}"
        function = self.functions.setdefault(general, Function(name, general, views))
        add = self.preparing.append if preparing else self.entries[-1].add
        add(Step(function, arguments, elements))
