"""A model as the runtime sees it: kernels to call in order, and the memory that they use."""

from dataclasses import dataclass, field, replace

import numpy as np

from tensormill.ir.value import Value
from tensormill.tensors import Array
from tensormill_codegen.targets.cpu.kernels import elementwise
from tensormill_codegen.targets.cpu.kernels.base import Kernel, map_views
from tensormill_codegen.views import Buffer, View

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Function:
    """A kernel whose views name its arguments."""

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
    """The running steps up to `end`, from the previous layer's end."""

    ops: list[Value]
    main: Value
    method: str
    result: View
    end: int


@dataclass
class Entry:
    """What runs for one signature."""

    inputs: list[Buffer]
    outputs: list[Buffer]
    # An int64 for each output, which is set where the data decides its length.
    lengths: Buffer
    running: list[Step] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)

    def close_layer(self, ops: list[Value], main: Value, method: str, result: View) -> None:
        """Of the steps since the last layer, if there are any."""
        if len(self.running) > (self.layers[-1].end if self.layers else 0):
            self.layers.append(Layer(ops, main, method, result, len(self.running)))


@dataclass
class Program:
    # Running steps are added to the last.
    entries: list[Entry] = field(default_factory=list)
    # The constants in the weights file, which only the preparing steps may read.
    weights: dict[Buffer, Array] = field(default_factory=dict)
    # These run once, when the model is loaded.
    preparing: list[Step] = field(default_factory=list)
    functions: dict[Kernel, Function] = field(default_factory=dict)
    _resident: dict[Buffer, Buffer] = field(default_factory=dict)

    def add(self, kernel: Kernel, preparing: bool) -> None:
        arguments: list[tuple[Buffer, int]] = []
        views: list[View] = []

        def to_argument(view: View) -> View:
            assert isinstance(view.buffer, Buffer)
            buffer, low = view.buffer if preparing else self._kept(view.buffer), view.bounds[0]
            arguments.append((buffer, low * view.dtype.itemsize))
            views.append(replace(view, buffer=len(views), offset=view.offset - low))
            return views[-1]

        general = map_views(kernel, to_argument)
        name = f"{type(kernel).__name__.lower()}_{len(self.functions)}"
        function = self.functions.setdefault(general, Function(name, general, views))
        (self.preparing if preparing else self.entries[-1].running).append(
            Step(function, arguments)
        )

    def _kept(self, buffer: Buffer) -> Buffer:
        """The buffer, or for a weight, a copy that outlives the file."""
        if buffer in self.weights and buffer not in self._resident:
            source, copy = (View.dense(_BYTE, (buffer.nbytes,), buffer=b) for b in (buffer, None))
            assert isinstance(copy.buffer, Buffer)
            self._resident[buffer] = copy.buffer
            self.add(elementwise.copy(source, copy), preparing=True)
        return self._resident.get(buffer, buffer)
