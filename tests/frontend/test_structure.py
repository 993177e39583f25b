"""Functions, branches, dynamic axes and cutting."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.helper import make_node

import tensormill
from support import Net, assert_close, describe, f32, i64, loaded, make_model, verdicts
from tensormill import InputError

X = f32([[1, -2, 3], [-4, 5, -6]])


def function(name, nodes, inputs=("x",), **options):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, ["y"], nodes, opsets, **options)


def run(model, inputs, **options):
    build = tensormill.compile(model, **options)
    assert verdicts(build) == ["passed"] * 3
    return loaded(build).run(inputs)


def test_each_call_of_a_function_has_its_own_attributes_and_inputs():
    leaky = make_node("LeakyRelu", ["x"], ["t"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    body = [leaky, make_node("Clip", ["t", "", "cap"], ["y"])]
    default = helper.make_attribute("slope", 0.5)
    nodes = [
        make_node("Act", ["x"], ["t"], domain="local"),
        make_node("Act", ["t", "cap"], ["y"], domain="local", slope=0.25),
    ]
    act = function("Act", body, ["x", "cap"], attribute_protos=[default])
    model = make_model(nodes, [describe("x", X)], ["y"], {"cap": f32(2)}, functions=[act])
    assert_close(run(model, {"x": X})["y"], f32([[1, -0.25, 2], [-0.5, 2, -0.75]]))


def test_a_branch_chosen_by_a_shape_reads_outer_tensors():
    def branch(kind):
        result = describe(kind, X)
        return helper.make_graph([make_node(kind, ["outer"], [kind])], kind, [], [result])

    nodes = [
        make_node("If", ["six"], ["y"], then_branch=branch("Neg"), else_branch=branch("Exp")),
        make_node("Equal", ["size", "count"], ["six"]),
        make_node("Size", ["x"], ["size"]),
        make_node("Relu", ["x"], ["outer"]),
    ]
    model = make_model(nodes, [describe("x", X)], ["y"], {"count": i64(6)})
    assert_close(run(model, {"x": X})["y"], -np.maximum(X, 0))


def test_weights_listed_as_inputs_need_no_value():
    inputs = [describe("w", X), describe("x", X)]
    model = make_model([make_node("Add", ["x", "w"], ["y"])], inputs, ["y"], {"w": X})
    assert_close(run(model, {"x": X})["y"], 2 * X)


def two_inputs(first, second):
    inputs = [describe("a", X, first), describe("b", X, second)]
    return make_model([make_node("Add", ["a", "b"], ["y"])], inputs, ["y"])


def shapes_of(build):
    return {spec["name"]: spec["shape"] for spec in build.report["inputs"]}


def test_axes_of_one_name_follow_each_other():
    build = tensormill.compile(two_inputs(["n", "t"], ["n", "t"]), shapes={"b": (4, 7)})
    assert shapes_of(build) == {"a": [4, 7], "b": [4, 7]}
    assert build.report["notes"] == []


def test_given_inputs_are_the_typical_sizes():
    build = tensormill.compile(two_inputs(["n", "t"], [None, -1]), inputs={"a": X, "b": X[:1]})
    assert shapes_of(build) == {"a": [2, 3], "b": [1, 3]}


@pytest.mark.parametrize("axis", ["batch_size", "N", None, -1])
def test_a_lone_dynamic_batch_is_1_and_a_target_that_fixes_it_says_so(axis):
    assert shapes_of(tensormill.compile(two_inputs([axis, 3], [3])))["a"] == [1, 3]
    build = tensormill.compile(two_inputs([axis, 3], [3]), "tpu")
    assert shapes_of(build)["a"] == [1, 3]
    assert "set to 1" in build.report["notes"][0]


@pytest.mark.parametrize(
    ("first", "second", "options", "words"),
    [
        (
            ["n", "t"],
            ["n", "t"],
            {"target": "tpu"},
            r"'a' has dynamic axes \[n, t\].*\n.*--shape a=1x128",
        ),
        (
            ["n", 3],
            ["m", 3],
            {"target": "tpu", "shapes": {"a": (8, 3)}},
            r"'b' has dynamic axes \[m\]",
        ),
        (["seq_len", 3], [3], {"target": "tpu"}, r"dynamic axes \[seq_len\]"),
        (["n", 3], ["n", 3], {"shapes": {"a": (2, 3), "b": (4, 3)}}, "'n' is 2 in input 'a' but 4"),
        (["n", 3], [3], {"shapes": {"a": (2, 4)}}, r"\[n, 3\] in the model, which 2x4 contradicts"),
        (["n", 3], [3], {"shapes": {"a": (3,)}}, "contradicts"),
        (["n", 3], [3], {"shapes": {"c": (3,)}}, "no input 'c'\n  its inputs are 'a', 'b'"),
        (["n", 3], [3], {"shapes": {"a": (-1, 3)}}, "size of 0 or more"),
        (["n", 3], [3], {"shapes": {"a": "2x3"}}, "size of 0 or more"),
        (["n"], ["m"], {"shapes": {"a": (2,), "b": (3,)}}, r"node 'y' \(Add\): shapes 2 and 3"),
        (["n", 3], [3], {"shapes": {"a": (1, 3)}, "inputs": {"a": X}}, "make the two agree"),
        ([2, 3], [2, 3], {"inputs": {"a": X}}, "missing input 'b'"),
        ([2, 3], [2, 3], {"inputs": {"a": X, "b": X.astype(float)}}, "'b' has type float64"),
    ],
)
def test_unfixed_or_contradictory_shapes_are_refused(first, second, options, words):
    with pytest.raises(InputError, match=words):
        tensormill.compile(two_inputs(first, second), **options)


@pytest.fixture
def chain():
    net = Net()
    hidden = net.op("MatMul", net.random(2, 3), net.normal(3, 300), name="hidden")
    active = net.op("Tanh", hidden, name="active")
    net.op("NonZero", net.op("Add", active, net.random(300), name="shifted"))
    return net, hidden, active


def test_cutting_leaves_out_unsupported_nodes_and_unused_inputs(chain):
    net, _, active = chain
    outputs = run(net.model(), {"input0": net.inputs["input0"]}, output_names=["active"])
    assert list(outputs) == ["active"]
    assert_close(outputs["active"], active.array)


def test_a_cut_input_gets_its_shape_from_upstream(chain):
    net, hidden, active = chain
    inputs = {"hidden": hidden.array, "input1": net.inputs["input1"]}
    outputs = run(net.model(), inputs, input_names=["hidden"], output_names=["shifted"])
    assert_close(outputs["shifted"], active.array + inputs["input1"])


def test_a_cut_input_follows_shapes_that_the_graph_computes():
    nodes = [
        make_node("Shape", ["x"], ["dims"]),
        make_node("Mod", ["dims", "large"], ["same"]),
        make_node("Expand", ["x", "same"], ["cut"]),
        make_node("Relu", ["cut"], ["y"]),
    ]
    model = make_model(nodes, [describe("x", X, ["n", "t"])], ["y"], {"large": i64(99)})
    build = tensormill.compile(model, shapes={"x": (4, 7)}, input_names=["cut"])
    assert shapes_of(build) == {"cut": [4, 7]}


def test_arrays_for_inputs_that_were_cut_away_are_ignored(chain):
    net, _, active = chain
    build = tensormill.compile(net.model(), inputs=net.inputs, output_names=[active.name])
    assert list(shapes_of(build)) == ["input0"]


def test_cutting_at_a_misspelt_name_suggests_the_right_one(chain):
    with pytest.raises(InputError, match="no tensor 'activ'\n  did you mean 'active'"):
        tensormill.compile(chain[0].model(), output_names=["activ"])
