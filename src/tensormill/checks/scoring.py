"""Measures a model against its float outputs over many samples, and judges the gates."""

from collections.abc import Iterable, Mapping
from statistics import fmean, median

import numpy as np

from tensormill.checks.compare import difference
from tensormill.errors import InputError
from tensormill.store.examples import UNLABELLED, Example
from tensormill.tensors import Array, DType, Ints, Tensors, is_float
from tensormill.v1.quantization_pb2 import Gates
from tensormill.v1.report_pb2 import Accuracy, Difference, Gate

# The aim where the user gives no gate.
DEFAULT_COSINE = 0.99
# So that 495 of 500 meets 0.99, whichever way the two were rounded.
_ROUNDING = 1e-12


def classifier(outputs: Mapping[str, tuple[DType, Ints]]) -> str | None:
    """The first output with a row of scores for each sample, or else with one integer for each."""
    shaped = {
        name: (dtype, [n for n in shape[1:] if n > 1], shape)
        for name, (dtype, shape) in outputs.items()
    }
    for name, (dtype, axes, shape) in shaped.items():
        if is_float(dtype) and (len(axes) == 1 or (len(shape) == 1 and shape[0] > 1)):
            return name
    return next(
        (n for n, (dtype, axes, _) in shaped.items() if dtype.kind in "iu" and not axes), None
    )


def _classes(output: Array) -> Array:
    if not is_float(output.dtype):
        return output.reshape(-1)
    scores = output.reshape(len(output) if output.ndim > 1 else 1, -1).astype(np.float64)
    return np.where(np.isnan(scores).any(-1), UNLABELLED - 1, scores.argmax(-1))


def closeness(name: str, actual: Array, expected: Array) -> Difference:
    """An element that is no longer finite, or has become so, ruins the whole output."""
    if not np.array_equal(np.isfinite(actual), np.isfinite(expected)):
        return Difference(name=name, cosine=0, sqnr_db=0)
    found = difference(name, actual, expected)
    return found if found.HasField("cosine") else Difference(name=name, cosine=1)


def score(results: Iterable[tuple[Example, Tensors]]) -> Accuracy:
    accuracy, agreed, right, float_right = Accuracy(), 0, 0, 0
    figures: dict[str, list[tuple[float, float, float]]] = {}
    for example, outputs in results:
        accuracy.samples += 1
        for name, expected in example.outputs.items():
            found = closeness(name, outputs[name], expected)
            figures.setdefault(name, []).append((found.cosine, found.sqnr_db, found.max_error))
        chosen = classifier({name: (x.dtype, x.shape) for name, x in example.outputs.items()})
        if chosen is not None:
            labels = example.labels
            ours, theirs = (_classes(x[chosen])[: len(labels)] for x in (outputs, example.outputs))
            accuracy.predictions += len(ours)
            agreed += int(np.count_nonzero(ours == theirs))
            if len(labels) == len(ours):
                accuracy.labelled += int(np.count_nonzero(labels != UNLABELLED))
                right += int(np.count_nonzero(ours == labels))
                float_right += int(np.count_nonzero(theirs == labels))
    for name, rows in figures.items():
        cosines, ratios, errors = zip(*rows)
        accuracy.outputs.add(
            name=name,
            median_cosine=median(cosines),
            mean_cosine=fmean(cosines),
            worst_cosine=min(cosines),
            median_sqnr_db=median(ratios),
            max_error=max(errors),
        )
    if accuracy.predictions:
        accuracy.agreement = agreed / accuracy.predictions
    if accuracy.labelled:
        accuracy.top1 = right / accuracy.labelled
        accuracy.float_top1 = float_right / accuracy.labelled
    return accuracy


def judge(accuracy: Accuracy, gates: Gates) -> list[Gate]:
    """Raises `InputError` for a gate that cannot be judged on this data."""
    judged = []
    given = bool(gates.ListFields())
    if gates.HasField("min_cosine") or not given:
        limit = gates.min_cosine if given else DEFAULT_COSINE
        judged += [
            Gate(name="min_cosine", output=output.name, limit=limit, value=output.median_cosine)
            for output in accuracy.outputs
        ]
    if (gates.HasField("min_agreement") or gates.HasField("max_drop")) and not accuracy.predictions:
        raise InputError(
            "min_agreement and max_drop are for classifiers, and no output has a row of class"
            " scores for each sample",
            "use min_cosine",
        )
    if gates.HasField("min_agreement"):
        judged += [Gate(name="min_agreement", limit=gates.min_agreement, value=accuracy.agreement)]
    if gates.HasField("max_drop"):
        if not accuracy.labelled:
            raise InputError(
                f"max_drop needs labels, and the {accuracy.data} data has none",
                "put it in class folders or give --labels, or use min_agreement",
            )
        drop = accuracy.float_top1 - accuracy.top1
        judged += [Gate(name="max_drop", limit=gates.max_drop, value=drop)]
    for gate in judged:
        margin = gate.limit - gate.value if gate.name == "max_drop" else gate.value - gate.limit
        gate.given, gate.passed = given, margin >= -_ROUNDING
    return judged


def misses(gates: Iterable[Gate]) -> str:
    """In words. Empty if there are none."""
    return "; ".join(
        f"top-1 drops by {gate.value:.4f}, and max_drop is {gate.limit:g}"
        if gate.name == "max_drop"
        else f"the agreement is {gate.value:.4f}, and min_agreement is {gate.limit:g}"
        if gate.name == "min_agreement"
        else f"output {gate.output!r} has a median cosine of {gate.value:.6f},"
        f" and {'min_cosine' if gate.given else 'the aim'} is {gate.limit:.10g}"
        for gate in gates
        if not gate.passed
    )
