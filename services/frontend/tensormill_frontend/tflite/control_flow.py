"""This module converts TFLite's loops, branches, composites and its LSTM."""

from collections.abc import Sequence

from tensormill.ir import top
from tensormill.ir.looping import Body, Iteration
from tensormill.ir.value import Value
from tensormill.tensors import F32, Ints
from tensormill_frontend.refusing import unless
from tensormill_frontend.tflite.node import Node, converts
from tensormill_frontend.tflite.products import with_float_input
from tensormill_frontend.while_loops import WhileLoop

# The options that name a subgraph.
CALLS = (
    *("condSubgraphIndex", "bodySubgraphIndex", "thenSubgraphIndex", "elseSubgraphIndex"),
    "decompositionSubgraphIndex",
)
# Where an LSTM has the first of each kind of input. Gates go as input, forget, cell and output.
_ON_INPUT, _ON_STATE, _PEEPHOLES, _BIASES, _PROJECTION, _STATES, _NORMS = 1, 5, 9, 12, 16, 18, 20


@converts("STABLEHLO_COMPOSITE", takes="levels")
def composite(node: Node, *operands: Value) -> list[Value]:
    return node.enter(node["decompositionSubgraphIndex"], operands, node.name, node.region)


@converts("IF", takes="levels")
def if_else(node: Node, condition: Value, *operands: Value) -> list[Value]:
    def way(name: str, region: Ints) -> list[Value]:
        return node.enter(node[f"{name}SubgraphIndex"], operands, f"{node.name}/{name}", region)

    condition = top.reshape(condition, ())
    if (taken := node.builder.contents.constant(condition)) is not None:
        return way("then" if taken else "else", node.region)
    yes, no = (node.builder.loops.body(node.region) for _ in range(2))
    ways = (yes, way("then", yes.region)), (no, way("else", no.region))
    return node.builder.loops.branch(condition, *ways)


@converts("WHILE", takes="levels")
def while_loop(node: Node, *first: Value) -> list[Value]:
    def condition(region: Ints, states: Sequence[Value]) -> Value:
        return node.enter(node["condSubgraphIndex"], states, f"{node.name}/cond", region)[0]

    def step(region: Ints, states: Sequence[Value], number: int | None) -> list[Value]:
        name = node.name if number is None else f"{node.name}/{number}"
        return node.enter(node["bodySubgraphIndex"], states, name, region)

    body = node.model.subgraphs[node["bodySubgraphIndex"]]
    kept = {n for n, pair in enumerate(zip(body.inputs, body.outputs)) if pair[0] is pair[1]}
    return WhileLoop(node.builder, node.region, first, kept, condition, step).results()


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", takes="levels")
def lstm(node: Node, *given: Value) -> Value:
    x = given[0]
    unless(x.dtype == F32, "an LSTM on integers")
    is_plain = not any(given[_PEEPHOLES:_BIASES] + given[_PROJECTION:_STATES] + given[_NORMS:])
    unless(
        is_plain and given[_ON_INPUT] and not node["diagonalRecurrentTensors"],
        "an LSTM with peepholes, a projection, layer norms or coupled gates",
    )

    def product(z: Value, position: int) -> Value:
        weight, is_asymmetric = (
            top.transpose(given[position], (1, 0)),
            node["asymmetricQuantizeInputs"],
        )
        scales = node.scales(position)
        return with_float_input(z, weight, scales, top.Matmul, [z.rank - 1], is_asymmetric)

    steps = x if node["timeMajor"] else top.move_axis(x, 1, 0)
    lifted = [product(steps, _ON_INPUT + gate) + given[_BIASES + gate] for gate in range(4)]

    def iterate(body: Body, states: list[Value]) -> Iteration:
        hidden, cell = states
        taking, keeping, new, showing = (
            top.pick(part, 0, body.counter) + product(hidden, _ON_STATE + gate)
            for gate, part in enumerate(lifted)
        )
        cell = top.Sigmoid(keeping) * cell + top.Sigmoid(taking) * node.activated(new)
        cell = top.clip(cell, -limit, limit) if (limit := node["cellClip"]) > 0 else cell
        hidden = top.Sigmoid(showing) * node.activated(cell)
        return Iteration([hidden, cell], [hidden])

    zeros = top.full(lifted[0].shape[1:], 0, F32)
    _, (stacked,) = node.builder.loops.loop(node.region, steps.shape[0], [zeros, zeros], iterate)
    return stacked if node["timeMajor"] else top.move_axis(stacked, 0, 1)
