"""This module builds `top` node by node, for the formats other than ONNX."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tensormill.common import limits
from tensormill.errors import InputError, UnsupportedError
from tensormill.ir import sizes, top
from tensormill.ir.contents import Contents, is_small
from tensormill.ir.graph import label
from tensormill.ir.looping import Loops
from tensormill.ir.value import (
    Check,
    EvaluationError,
    InvalidOp,
    Source,
    Value,
    collecting_checks,
    require,
)
from tensormill.tensors import I64, Array, Ints
from tensormill.v1.stages_pb2 import SourceNode, UnsupportedNode
from tensormill_frontend.reader import CHECK_SHAPES
from tensormill_frontend.refusing import check_nesting, known_array
from tensormill_frontend.results import kept_inside, with_checks

# How a converter trips over operands or attributes of the wrong rank or length.
_MALFORMED = (EvaluationError, ValueError, LookupError, ArithmeticError)


class Refused(Exception):
    """A node cannot be compiled."""

    def __init__(self, node: UnsupportedNode) -> None:
        self.node = node


@dataclass(frozen=True)
class Place:
    """A place is where nodes are converted: in a loop body, and under a caller's name."""

    region: Ints = ()
    prefix: str = ""
    depth: int = 0
    # The values from outside the body, as they have entered it.
    entered: dict[Value, Value] = field(default_factory=dict)

    def inner(self, name: str, region: Ints | None = None) -> "Place":
        check_nesting(self.depth + 1)
        place = replace(self, prefix=f"{name}/" if name else "", depth=self.depth + 1)
        return place if region in (None, self.region) else replace(place, region=region, entered={})

    def entering(self, x: Value) -> Value:
        if x.is_constant or x.region == self.region:
            return x
        return self.entered.setdefault(x, top.Enter(self.region, x))


class Builder:
    def __init__(self) -> None:
        self.contents = Contents()
        self.loops = Loops(self.contents)
        self.nodes: dict[str, SourceNode] = {}
        # For a tensor that is another with a block replaced: that one, the block, and its starts.
        self.updates: dict[Value, Sequence[Value]] = {}
        self._assumed: list[Check] = []
        self._names: dict[Hashable, str] = {}
        self._repeats: dict[str, int] = {}
        self._labelled: set[str] = set()
        self._converted = self._ops = 0

    def name(self, key: Hashable, wanted: str) -> str:
        """Return a name that nothing else has, and the same one whenever the key comes again."""
        if key not in self._names:
            name = wanted
            while name in self._repeats:
                self._repeats[wanted] += 1
                name = f"{wanted}_{self._repeats[wanted]}"
            self._names[key], self._repeats[name] = name, 0
        return self._names[key]

    def count(self) -> None:
        self._converted += 1
        if self._converted > limits.MAX_NODES or self._ops > limits.MAX_OPS:
            raise UnsupportedError(
                f"the model comes to over the limit of {limits.MAX_NODES:,} nodes"
                f" or {limits.MAX_OPS:,} ops"
            )

    def node(
        self,
        node: SourceNode,
        region: Ints,
        operands: Iterable[Value],
        convert: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        """Convert a node, name its results, and blame it for what goes wrong."""
        try:
            self.count()
            with collecting_checks() as checks:
                results = list(convert())
            if region:
                results = kept_inside(region, results, [*operands])
            results = with_checks(region, results, checks)
            named = [*zip(node.outputs, results, strict=True)]
        except UnsupportedError as error:
            raise Refused(UnsupportedNode(name=node.name, op=node.op, reason=str(error))) from None
        except _MALFORMED as error:
            raise InputError(f"node {node.name!r} ({node.op}): {error}", CHECK_SHAPES) from None
        if node.outputs:
            self.nodes.setdefault(node.name, node)
        for name, value in named:
            is_exact = not (value.region or name in self._labelled)
            self._ops += label(value, Source(name, node.op, is_exact, node.name))
            self._labelled.add(name)
        return results

    def assume(self, condition: object, message: str, region: Ints) -> None:
        """Note what the model asserts of its sizes. A body's assertions are not followed."""
        with collecting_checks() as checks:
            require(condition, message)
        self._assumed += [] if region else checks

    def with_assertions(self, x: Value) -> Value:
        """Return an output that fails the run unless those hold."""
        checked: Value = with_checks((), [x], self._assumed)[0]
        return checked

    def sizes(self, x: Value) -> Ints:
        """Return an integer tensor's elements as sizes, which are open where a run decides them."""
        if is_small(x):
            return tuple(self.contents.of(x).flat)
        return tuple(int(n) for n in self.array(x, "shape").flat)

    def array(self, x: Value, role: str) -> Array:
        return known_array(self.contents, x, role)

    def position(self, x: Value, most: int) -> Value | int:
        """Return a scalar clipped from 0 to `most`: as a size if it is one, and else in int64."""
        if not most:
            return 0
        x = top.reshape(x, ())
        (size,) = self.sizes(x)
        if self.contents.is_measured(size):
            return clipped_index(x, most)
        return sizes.clipped(size, 0, most)


def clipped_index(x: Value, most: int) -> Value:
    wide = top.cast(top.minimum(x, sizes.LARGEST) if x.dtype == "uint64" else x, I64)
    return top.clip(wide, 0, most)


def as_list(results: Value | Sequence[Value]) -> list[Value]:
    return [results] if isinstance(results, Value) else list(results)


@contextmanager
def unverified() -> Iterator[None]:
    """Blame the model for operands or options that are missing, where nothing has checked them."""
    try:
        yield
    except (TypeError, AttributeError, AssertionError) as error:
        raise InvalidOp(f"its operands or options do not fit it ({error})") from None
