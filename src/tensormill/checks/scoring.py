"""This module scores a model against its float outputs on many samples, and judges the gates."""

import math
import re
from collections.abc import Iterable, Mapping

import numpy as np

from tensormill.checks.compare import EQUAL_DB
from tensormill.errors import InputError
from tensormill.store.examples import UNLABELLED, Example
from tensormill.tensors import F64, Array, DType, Ints, Tensors, is_float
from tensormill.v1.quantization_pb2 import Gates
from tensormill.v1.report_pb2 import Accuracy, Gate

# The aim where the user gives no gate.
DEFAULT_COSINE = 0.99
# And the floor, under which such a build is plainly broken.
FLOOR_AGREEMENT, FLOOR_COSINE = 0.8, 0.9
# So that 495 of 500 meets 0.99, whichever way the two were rounded.
ROUNDING = 1e-12
_KEPT_SCORES = 1 << 22
_SCORES = re.compile("logit|prob|score|class|pred", re.IGNORECASE)
# The largest element of such a vector is no prediction.
_FEATURES = re.compile("embed|feature|hidden|pool|latent|vector", re.IGNORECASE)


def batch_size(shapes: Iterable[Ints]) -> int:
    """Return the batch size of a model with these inputs."""
    return next((shape[0] for shape in shapes if len(shape) > 1), 1)


def classifier(outputs: Mapping[str, tuple[DType, Ints]]) -> tuple[str, int] | None:
    """Return the output that gives predictions, and its number of classes, or 0 if it hides that.

    That is a row of scores for each sample, by its name or else the shortest. Failing that, it
    is one integer for each sample.
    """
    rows, picks = {}, []
    for name, (dtype, shape) in outputs.items():
        long = [size for size in (shape[1:] or shape * is_float(dtype)) if size > 1]
        if is_float(dtype) and len(long) == 1:
            rows[name] = long[0]
        elif dtype.kind in "iu" and not long:
            picks.append(name)
    if rows:
        return min(rows.items(), key=lambda item: (not _SCORES.search(item[0]), item[1]))
    return (picks[0], 0) if picks else None


def _rows(output: Array) -> Array:
    return output.reshape(len(output) if output.ndim > 1 else 1, -1).astype(F64)


def _centred_cosine(pairs: list[Array]) -> float:
    """Return the median cosine of both sides' rows, less the expected side's mean row."""
    ours, theirs = np.concatenate(pairs, 1)
    mean = np.where(np.isfinite(theirs), theirs, 0).mean(0) * (len(theirs) > 1)
    return float(np.median(closeness(ours - mean, theirs - mean)[:, 0]))


def _classes(output: Array) -> Array:
    if not is_float(output.dtype):
        return output.reshape(-1)
    scores = _rows(output)
    return np.where(np.isnan(scores).any(-1), UNLABELLED - 1, scores.argmax(-1))


def closeness(actual: Array, expected: Array) -> Array:
    """Return the cosine, the SQNR and the largest error for each row of two matrices.

    An element that is no longer finite, or has become so, ruins its row.
    """
    a, b = actual.astype(F64), expected.astype(F64)
    ruined = (np.isfinite(a) != np.isfinite(b)).any(1)
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = np.where(finite, a, 0), np.where(finite, b, 0)
    # Scaled, so that squares cannot overflow.
    scale = np.maximum(np.abs(a), np.abs(b)).max(1, initial=np.finfo(F64).tiny, keepdims=True)
    a, b = a / scale, b / scale
    signal, noise = np.square(b).sum(1), np.square(a - b).sum(1)
    with np.errstate(all="ignore"):
        cosines = np.nan_to_num((a * b).sum(1) / np.sqrt(np.square(a).sum(1) * signal))
        ratios = np.where(noise, 10 * np.log10(signal / noise), EQUAL_DB).clip(-EQUAL_DB, EQUAL_DB)
        errors = np.nan_to_num(np.abs(a - b).max(1, initial=0) * scale[:, 0])
    if not is_float(expected.dtype) and expected.size:
        cosines = (actual == expected).mean(1)
    cosines = np.where(noise, cosines, 1).clip(-1, 1)
    return np.stack([cosines * ~ruined, ratios * ~ruined, errors], 1)


def _of_one_shape(*arrays: Array) -> list[Array]:
    """Pad the arrays with zeros to one shape, for where the data decides a length."""
    shape = np.max([x.shape for x in arrays], 0)
    return [
        np.pad(x, [(0, n) for n in shape - x.shape]) if (shape != x.shape).any() else x
        for x in arrays
    ]


def score(results: Iterable[tuple[Example, Tensors]]) -> Accuracy:
    accuracy, agreed, right, float_right = Accuracy(), 0, 0, 0
    # By output: each row's figures, and while each row is one number, both of those.
    figures: dict[str, list[Array]] = {}
    singles: dict[str, list[Array] | None] = {}
    shapes: dict[str, set[Ints]] = {}
    scores: list[tuple[str, Array]] = []
    for example, outputs in results:
        batch = batch_size(x.shape for x in example.inputs.values())
        accuracy.samples += batch - example.filler

        def real(x: Array, batch: int = batch, filler: int = example.filler) -> Array:
            """Drop the rows that fill up the batch, if the array has the batch's rows."""
            return x[: batch - filler] if x.shape[:1] == (batch,) else x

        for name, expected in example.outputs.items():
            shapes.setdefault(name, set()).update([expected.shape, outputs[name].shape])
            both = _of_one_shape(outputs[name], expected)
            count = batch if both[0].shape[:1] == (batch,) else 1
            pair = [real(x.reshape(count, x.size // count)) for x in both]
            figures.setdefault(name, []).append(closeness(*pair))
            if both[0].size != count:
                singles[name] = None
            elif (pairs := singles.setdefault(name, [])) is not None:
                pairs.append(np.hstack(pair))
        filled = ((name, x) for name, x in example.outputs.items() if x.size)
        steady = {name: (x.dtype, x.shape) for name, x in filled if len(shapes[name]) == 1}
        if chosen := classifier(steady):
            accuracy.classifier, accuracy.classes = chosen
            ours, theirs = (real(_classes(x[chosen[0]])) for x in (outputs, example.outputs))
            accuracy.predictions += len(ours)
            if accuracy.classes and len(scores) * batch * accuracy.classes < _KEPT_SCORES:
                pair = [real(_rows(x[chosen[0]])) for x in (outputs, example.outputs)]
                scores.append((chosen[0], np.stack(pair)))
            agreed += int(np.count_nonzero(ours == theirs))
            if len(labels := example.labels) == len(ours):
                known = labels != UNLABELLED
                accuracy.labelled += int(np.count_nonzero(known))
                right += int(np.count_nonzero(known & (ours == labels)))
                float_right += int(np.count_nonzero(known & (theirs == labels)))
    for name, parts in figures.items():
        rows = np.concatenate(singles[name] or parts)
        cosines, ratios, errors = (closeness(*rows.T[:, None]) if singles[name] else rows).T
        accuracy.outputs.add(
            name=name,
            median_cosine=float(np.median(cosines)),
            mean_cosine=cosines.mean(),
            worst_cosine=cosines.min(),
            median_sqnr_db=float(np.median(ratios)),
            max_error=errors.max(),
        )
    if len(shapes.get(accuracy.classifier, ())) > 1:  # a list of detections, which only began so
        for name in "classifier", "classes", "predictions", "labelled":
            accuracy.ClearField(name)
    if accuracy.predictions:
        accuracy.agreement = agreed / accuracy.predictions
    if kept := [pair for name, pair in scores if name == accuracy.classifier]:
        accuracy.centred_cosine = _centred_cosine(kept)
    if accuracy.labelled:
        accuracy.top1 = right / accuracy.labelled
        accuracy.float_top1 = float_right / accuracy.labelled
    return accuracy


def is_chance(accuracy: Accuracy) -> bool:
    """Return whether the float model does no better on the labels than a guess."""
    return accuracy.float_top1 <= 1.1 / (accuracy.classes or math.inf)


def judge(accuracy: Accuracy, gates: Gates) -> list[Gate]:
    """Judge the gates. Raise `InputError` for one that cannot be judged on this data."""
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
        if is_chance(accuracy):
            raise InputError(
                f"on the {accuracy.data} data the float model's top-1 is {accuracy.float_top1:.1%},"
                " no better than chance, so max_drop would say nothing",
                f"check the labels and the preprocessing, and that {accuracy.classifier!r} is the"
                " output with the classes",
            )
        drop = accuracy.float_top1 - accuracy.top1
        judged += [Gate(name="max_drop", limit=gates.max_drop, value=drop)]
    for gate in judged:
        margin = gate.limit - gate.value if gate.name == "max_drop" else gate.value - gate.limit
        gate.given, gate.passed = given, margin >= -ROUNDING
    return judged if given else judged + _missed_floors(accuracy)


def has_predictions(accuracy: Accuracy) -> bool:
    """Tell whether the largest element of the output that looks like class scores means anything.

    A waveform, a forecast or an embedding has the same shape, and its largest element can move
    while it stays as good as it was.
    """
    name = accuracy.classifier
    if not accuracy.classes or accuracy.labelled or _SCORES.search(name):
        return bool(accuracy.predictions)
    return accuracy.centred_cosine < (FLOOR_COSINE if _FEATURES.search(name) else DEFAULT_COSINE)


def _missed_floors(accuracy: Accuracy) -> list[Gate]:
    predicts = has_predictions(accuracy)
    floors = [
        Gate(name="min_cosine", output=x.name, limit=FLOOR_COSINE, value=x.median_cosine)
        for x in accuracy.outputs
        if not (predicts and x.name == accuracy.classifier)
    ]
    if predicts:
        floors.insert(
            0, Gate(name="min_agreement", limit=FLOOR_AGREEMENT, value=accuracy.agreement)
        )
    for gate in floors:
        gate.floor = True
    return [gate for gate in floors if not gate.value - gate.limit >= -ROUNDING]


def misses(gates: Iterable[Gate]) -> str:
    """Put the gates that were missed into words. With none, the text is empty."""

    def words(gate: Gate) -> str:
        limit = gate.name if gate.given else "the floor" if gate.floor else "the aim"
        if gate.name == "max_drop":
            return f"top-1 drops by {gate.value:.4f}, and {limit} is {gate.limit:g}"
        if gate.name == "min_agreement":
            return f"the agreement is {gate.value:.4f}, and {limit} is {gate.limit:g}"
        return (
            f"output {gate.output!r} has a median cosine of {gate.value:.6f},"
            f" and {limit} is {gate.limit:.10g}"
        )

    return "; ".join(words(gate) for gate in gates if not gate.passed)
