"""The measure stage runs a bundle beside its baseline, and times it for the gates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tensormill.checks.scoring import has_predictions, is_chance, score
from tensormill.common import timing
from tensormill.errors import InputError
from tensormill.runtime.bundle import Bundle
from tensormill.runtime.engine import CannotRun
from tensormill.runtime.model import Model, load
from tensormill.store.arrays import get_arrays
from tensormill.store.blobs import BlobStore
from tensormill.store.examples import read_examples
from tensormill.tensors import Tensors, format_shape, quoted
from tensormill.v1.report_pb2 import Accuracy, Baseline
from tensormill.v1.stages_pb2 import Examples, MeasureReply, MeasureRequest
from tensormill_workers import language
from tensormill_workers.checking import repeatable

# Where a model's memory happens to lie can change its speed for as long as it is loaded.
_LOADS = 3
_SAME_MODEL = "give a bundle of the same model that takes these shapes, or leave out the baseline"


def measure(request: MeasureRequest, blobs: BlobStore) -> MeasureReply:
    new = partial(load, blobs.path(request.bundle.sha256), threads=1)
    reply, samples = MeasureReply(), [get_arrays(blobs, x) for x in request.inputs]
    try:
        for inputs in samples if request.max_seconds else ():
            if timed := _clock(model := new(), inputs):
                is_exact = model._device.is_simulator
                seconds = timed() if is_exact else timing.quickest(timed, request.max_seconds)
                reply.seconds = max(reply.seconds, seconds)
        if request.HasField("baseline"):
            old = partial(_load_baseline, reply.baseline, request, blobs)
            reply.detail = _obstacle(*(both := (new(), old())))
            if not reply.detail:
                _compare(reply.baseline, *both, samples, request.examples, blobs)
                del both
                races = (_race(new, old, x, request.max_slowdown or math.inf) for x in samples)
                reply.baseline.MergeFrom(max(races, key=lambda race: race.slowdown))
    except CannotRun as error:
        reply.detail = f"the device cannot run the baseline: {error.reason}"
    return reply


def _load_baseline(found: Baseline, request: MeasureRequest, blobs: BlobStore) -> Model:
    with Bundle("the baseline", blobs.path(request.baseline.sha256).open("rb")) as bundle:
        found.target, found.precision = bundle.manifest.target, bundle.manifest.precision
        return Model(bundle, threads=1)


def _clock(model: Model, inputs: Tensors) -> Callable[[], float] | None:
    if not model._device.is_simulator:
        return timing.clock(partial(model.run, inputs))
    return (lambda: sum(model._profile(inputs)[1])) if model._device.has_clock else None


def _obstacle(new: Model, old: Model) -> str:
    """Return why the two cannot be measured against each other, if they cannot."""
    if old._device.name != new._device.name:
        return f"the baseline runs on {old._device.name}, and this build on {new._device.name}"
    names, old_names = ([x.name for x in model.outputs] for model in (new, old))
    if not {*names} & {*old_names}:
        raise InputError(
            f"the baseline gives {quoted(old_names)}, not {quoted(names)}", _SAME_MODEL
        )
    lacking = [name for name in old_names if name not in names]
    return f"this build lacks the baseline's output {quoted(lacking)}" if lacking else ""


def _compare(
    found: Baseline,
    new: Model,
    old: Model,
    samples: Sequence[Tensors],
    data: Examples,
    blobs: BlobStore,
) -> None:
    """Fill in how the new model's outputs on the data differ from the old one's."""

    def of_old(arrays: Tensors) -> Tensors:
        try:
            return repeatable(old).run(arrays)
        except InputError as error:
            cause = str(error).partition("\n")[0].replace("this build", "it")
            raise InputError(f"the baseline refuses the data: {cause}", _SAME_MODEL) from None

    for inputs in samples:
        outputs = repeatable(new).run(inputs)
        for name, theirs in of_old(inputs).items():
            info, ours = next(x for x in new.outputs if x.name == name), outputs[name]
            # The data may decide a length, as of a list of detections.
            pairs = enumerate(zip(ours.shape, theirs.shape))
            differing = {axis for axis, (one, other) in pairs if one != other}
            free = {n for n, axis in enumerate(info.axes) if len(axis.range) > 1}
            if ours.ndim != theirs.ndim or differing - free - {info.bounded_axis}:
                shapes = (
                    f"{format_shape(theirs.shape)}, and this build's {format_shape(ours.shape)}"
                )
                raise InputError(f"the baseline's output {name!r} is {shapes}", _SAME_MODEL)
    if not data.chunks:
        return
    results = (
        (replace(x, outputs=of_old(x.inputs)), repeatable(new).run(x.inputs))
        for x in read_examples(blobs, data)
    )
    if new._language_text:
        tokens = language.quality(new, ((ours, theirs.outputs) for theirs, ours in results))
        found.samples, found.changed = tokens.positions, 1 - tokens.agreement
        return
    scored = score(results)
    found.samples, classifier = scored.samples, has_predictions(scored) and scored.classifier
    if classifier:
        found.changed = 1 - scored.agreement
    if others := [x.median_cosine for x in scored.outputs if x.name != classifier]:
        found.cosine = min(others)
    # Wrong labels would have any two models do equally badly.
    best = Accuracy(classes=scored.classes, float_top1=max(scored.top1, scored.float_top1))
    if scored.labelled and not is_chance(best):
        found.top1, found.baseline_top1 = scored.top1, scored.float_top1


def _race(
    new: Callable[[], Model], old: Callable[[], Model], inputs: Tensors, limit: float
) -> Baseline:
    """Return the times. A build counts as too slow only if it is so each time it is loaded."""
    found = Baseline()
    for _ in range(_LOADS):
        ours, theirs = _clock(model := new(), inputs), _clock(old(), inputs)
        if not (ours and theirs):
            break
        is_exact = model._device.is_simulator
        pairs = [(ours(), theirs())] if is_exact else timing.race_until_clear(ours, theirs, limit)
        found.seconds, found.baseline_seconds = timing.median_round(*zip(*pairs))
        found.slowdown = found.seconds / found.baseline_seconds
        found.rounds += len(pairs)
        if is_exact or found.slowdown <= limit:
            break
    return found
