"""This module converts RNN, GRU and LSTM to loops, with the product of the inputs ahead of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tensormill.ir import top
from tensormill.ir.looping import Body, Iteration
from tensormill.ir.value import Value, require
from tensormill_frontend import formulas
from tensormill_frontend.formulas import split_into, swap_last
from tensormill_frontend.node import Node, converts
from tensormill_frontend.operators.indexing import reverse_sequences
from tensormill_frontend.refusing import unless

Activation = Callable[[Value], Value]
# Each function, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (lambda x: top.maximum(x, 0), ()),
    "tanh": (top.Tanh, ()),
    "sigmoid": (top.Sigmoid, ()),
    "softsign": (formulas.softsign, ()),
    "softplus": (formulas.softplus, ()),
    "leakyrelu": (formulas.leaky_relu, (0.01,)),
    "elu": (formulas.elu, (1.0,)),
    "hardsigmoid": (formulas.hard_sigmoid, (0.2, 0.5)),
}
# Gates, and default activations.
_KINDS = {
    "RNN": (1, ["tanh"]),
    "GRU": (3, ["sigmoid", "tanh"]),
    "LSTM": (4, ["sigmoid", "tanh", "tanh"]),
}


@dataclass
class Cell:
    """A cell is one direction of a layer.

    A step takes the input's share of the gates, and the states.
    """

    node: Node
    recurrence: Value
    recurrence_bias: Value
    peepholes: list[Value] | None
    functions: list[Activation]
    rounded: Activation

    def clipped(self, x: Value) -> Value:
        bound = self.node["clip"]
        return x if bound is None else top.clip(x, -bound, bound)

    def gates(self, x: Value) -> list[Value]:
        hidden = self.recurrence.shape[0]
        return split_into(x, x.rank - 1, [hidden] * (x.shape[-1] // hidden))

    def feedback(self, h: Value) -> Value:
        return top.Matmul(self.rounded(h), self.recurrence) + self.recurrence_bias

    def rnn(self, fed: Value, h: Value) -> list[Value]:
        return [self.functions[0](self.clipped(fed + self.feedback(h)))]

    def gru(self, fed: Value, h: Value) -> list[Value]:
        f, g = self.functions
        (z, r, n), (hz, hr, hn) = self.gates(fed), self.gates(self.feedback(h))
        update, reset = f(self.clipped(z + hz)), f(self.clipped(r + hr))
        if self.node["linear_before_reset"]:
            hn = reset * hn
        else:
            hn = top.Matmul(reset * h, self._last_gate[0]) + self._last_gate[1]
        return [(1 - update) * g(self.clipped(n + hn)) + update * h]

    def lstm(self, fed: Value, h: Value, c: Value) -> list[Value]:
        f, g, out = self.functions
        i, o, forget, candidate = self.gates(self.feedback(h) + fed)
        if self.peepholes:
            i, forget = i + self.peepholes[0] * c, forget + self.peepholes[2] * c
        i = f(self.clipped(i))
        forget = 1 - i if self.node["input_forget"] else f(self.clipped(forget))
        c = forget * c + i * g(self.clipped(candidate))
        if self.peepholes:
            o = o + self.peepholes[1] * c
        return [f(self.clipped(o)) * out(c), c]

    def __post_init__(self) -> None:
        self._last_gate = self.gates(self.recurrence)[-1], self.gates(self.recurrence_bias)[-1]


def _functions(node: Node, names: list[str]) -> Iterator[Activation]:
    supplies = [list(node[key] or ()) for key in ("activation_alpha", "activation_beta")]
    for name in names:
        unless(name.lower() in _ACTIVATIONS, f"the activation {name}")
        function, defaults = _ACTIVATIONS[name.lower()]
        extra = [given.pop(0) if given else default for given, default in zip(supplies, defaults)]
        yield lambda x, function=function, extra=extra: function(x, *extra)  # type: ignore[misc]


@converts(*_KINDS)
def recurrent(
    node: Node, x: Value, w: Value, r: Value, *optional: Value | None
) -> tuple[Value, ...]:
    return layer(node, node.op, x, w, r, optional, lambda x: x)


def layer(
    node: Node,
    kind: str,
    x: Value,
    w: Value,
    r: Value,
    optional: tuple[Value | None, ...],
    rounded: Activation,
) -> tuple[Value, ...]:
    """Convert a recurrent layer. `rounded` is applied to what its weights multiply."""
    bias, lengths, first_h, first_c, peepholes = (optional + (None,) * 5)[:5]
    gates, defaults = _KINDS[kind]
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    hidden, firsts = r.shape[-1], [first_h, first_c][: 2 if kind == "LSTM" else 1]
    require(node.get("hidden_size", hidden) == hidden, "hidden_size differs from its weights")
    require(r.shape == (len(backwards), gates * hidden, hidden), "its weights do not fit")
    if node["layout"]:
        x, firsts = top.move_axis(x, 0, 1), [s and top.move_axis(s, 0, 1) for s in firsts]
    _, batch, _ = x.shape
    functions = list(_functions(node, node["activations"] or defaults * len(backwards)))

    results = []
    for index, reverse in enumerate(backwards):
        biases = top.pick(bias, 0, index) if bias else top.full((2 * gates * hidden,), 0, x.dtype)
        input_bias, recurrence_bias = split_into(biases, 0, [gates * hidden] * 2)
        cell = Cell(
            node,
            swap_last(top.pick(r, 0, index)),
            recurrence_bias,
            split_into(top.pick(peepholes, 0, index), 0, [hidden] * 3) if peepholes else None,
            functions[index * len(defaults) :][: len(defaults)],
            rounded,
        )
        fed = top.Matmul(rounded(x), swap_last(top.pick(w, 0, index))) + input_bias
        zeros = top.full((batch, hidden), 0, x.dtype)
        states = [top.expect(top.pick(s, 0, index), zeros.shape) if s else zeros for s in firsts]
        results.append(_over_time(node, getattr(cell, kind.lower()), fed, states, lengths, reverse))

    sequence, *finals = (top.stack(list(parts), 0) for parts in zip(*results))
    if node["layout"]:
        return top.transpose(sequence, (2, 1, 0, 3)), *(top.move_axis(s, 0, 1) for s in finals)
    return top.move_axis(sequence, 0, 1), *finals


def _over_time(
    node: Node,
    step: Callable[..., list[Value]],
    fed: Value,
    states: list[Value],
    lengths: Value | None,
    reverse: bool,
) -> list[Value]:
    """Return the hidden state at every step, then each final state."""

    def in_order(x: Value) -> Value:
        if not reverse:
            return x
        return reverse_sequences(x, lengths, 0, 1) if lengths else top.flip(x, 0)

    fed, limit = in_order(fed), lengths and top.reshape(lengths, (fed.shape[1], 1))

    def iterate(body: Body, old: list[Value]) -> Iteration:
        new = step(top.pick(fed, 0, body.counter), *old)
        if not limit:
            return Iteration(new, new[:1])
        counts = limit > body.counter
        kept = [top.where(counts, *pair) for pair in zip(new, old)]
        return Iteration(kept, [top.where(counts, new[0], 0)])

    states, (outputs,) = node.loops.loop(node.region, fed.shape[0], states, iterate)
    finals = [top.where(limit > 0, state, 0) for state in states] if limit else states
    return [in_order(outputs), *finals]
