"""ONNX's own operator tests. All go through the evaluator, and each operator's through binaries.

`tests/data/conformance.json` lists every refusal, and the docs' table of operators comes from it.
After a change in coverage, record it again with `--record`.
"""

import json
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import gpus
from compiling import optimized, run_graph
from support import ROOT, thorough
from tensormill import UnsupportedError
from tensormill.ir import top
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph, rebuilt
from tensormill.tensors import F64
from tensormill_optimizer.specializing import specialize

RECORD = ROOT / "tests" / "data" / "conformance.json"
RANDOM = ("bernoulli", "training_dropout", "random")
CASES_IN_A_BINARY = 100


@dataclass
class Case:
    name: str
    operator: str
    inputs: dict
    expected: dict
    rtol: float
    graph: Graph | None = None
    refusal: str = ""


def named_arrays(infos, values):
    arrays = [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]
    plain = (isinstance(a, np.ndarray | np.generic) and a.dtype.kind in "biuf" for a in arrays)
    if all(plain) and all(info.type.HasField("tensor_type") for info in infos):
        named = {info.name: np.asarray(array) for info, array in zip(infos, arrays)}
        return named if all(array.dtype.isbuiltin == 1 for array in named.values()) else None
    return None


def attempt(case, model, folder):
    """With its inputs given at run time if it can be, and else with the integers as constants."""
    for kinds in "", "biu", "biuf":
        fixed = {
            name: case.inputs.pop(name)
            for name, x in [*case.inputs.items()]
            if x.dtype.kind in kinds
        }
        model.graph.initializer.extend(
            numpy_helper.from_array(x, name) for name, x in fixed.items()
        )
        try:
            case.graph = optimized(model, folder)
            return
        except UnsupportedError as error:
            case.refusal = str(error).splitlines()[0].rpartition("): ")[2].partition(". ")[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("blobs")


@pytest.fixture(scope="module")
def cases(folder):
    with warnings.catch_warnings(action="ignore"):
        tests = sorted(load_model_tests(kind="node"), key=lambda test: test.name)
    found = []
    last_nodes = {test.name: test.model.graph.node[-1] for test in tests}
    for test in tests:
        graph, (given, wanted) = test.model.graph, test.data_sets[0]
        inputs, expected = named_arrays(graph.input, given), named_arrays(graph.output, wanted)
        foreign = any(node.domain for node in graph.node) or any(w in test.name for w in RANDOM)
        if inputs is not None and expected is not None and not foreign:
            node = last_nodes.get(test.name.partition("_expanded")[0], graph.node[-1])
            operator = node.op_type + "'s expansion" * bool(node.domain)
            found.append(Case(test.name, operator, inputs, expected, test.rtol))
            attempt(found[-1], test.model, folder)
    return found


def disagreements(case, outputs):
    for name, expected in case.expected.items():
        actual = outputs[name]
        agrees = (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if agrees and expected.dtype.kind == "f":
            scale = min(float(np.abs(expected[np.isfinite(expected)]).max(initial=1)), 1e3)
            limits = (4e-3, 1e-3) if expected.dtype == np.float16 else (case.rtol, 1e-6 * scale)
            agrees = np.allclose(
                actual.astype(float), expected.astype(float), *limits, equal_nan=True
            )
        elif agrees:
            agrees = np.array_equal(actual, expected)
        if not agrees:
            yield case.name


def test_every_case_passes_or_is_refused_as_recorded(cases, request):
    accepted = [case for case in cases if case.graph]
    assert [n for c in accepted for n in disagreements(c, evaluate(c.graph, c.inputs))] == []
    record = {
        "passed": dict(sorted(Counter(case.operator for case in accepted).items())),
        "refused": {c.name: [c.operator, c.refusal] for c in cases if not c.graph},
    }
    if request.config.getoption("--record"):
        RECORD.write_text(json.dumps(record, indent=0) + "\n")
    assert record == json.loads(RECORD.read_text())


@pytest.mark.parametrize(
    ("target", "most"),
    [("cpu", 1), *thorough(("cpu", 2), ("vulkan", 2), ("cuda:sm_90", 2))],
)
def test_each_operators_cases_pass_as_binaries(cases, folder, target, most, monkeypatch):
    gpus.use(target, monkeypatch)
    by_operator = {}
    for case in cases:
        lacked = target != "cpu" and case.graph and F64 in {x.dtype for x in case.graph.values}
        if case.graph and "_expanded" not in case.name and not lacked:
            by_operator.setdefault(case.operator, []).append(case)
    spread = (each[:: -(-len(each) // most)] for each in by_operator.values())
    chosen, wrong = [case for each in spread for case in each], []
    # Two graphs' open sizes and loops would clash in one binary.
    for case in [case for case in chosen if not case.graph.is_fixed]:
        chosen.remove(case)
        if target == "cpu":
            wrong += disagreements(case, run_graph(case.graph, case.inputs, folder))
            continue
        with suppress(UnsupportedError):  # a size with no bound
            chosen.append(replace(case, graph=specialize(case.graph)))
    for start in range(0, len(chosen), CASES_IN_A_BINARY):
        batch, inputs, arrays, outputs = chosen[start : start + CASES_IN_A_BINARY], [], {}, {}
        for case in batch:
            renamed = {x: top.Input(f"{case.name}/{x.name}", x.declared) for x in case.graph.inputs}
            graph = case.graph.map(lambda x, ops, new=renamed: new.get(x) or rebuilt(x, ops))
            inputs += renamed.values()
            arrays |= {new.name: case.inputs[x.name] for x, new in renamed.items()}
            outputs |= {f"{case.name}/{name}": x for name, x in graph.outputs.items()}
        results = run_graph(Graph(inputs, outputs), arrays, folder, target)
        for case in batch:
            wrong += disagreements(case, {n: results[f"{case.name}/{n}"] for n in case.expected})
    assert len(chosen) > 150 * most and wrong == []
