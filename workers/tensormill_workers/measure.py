"""The measure stage runs a bundle beside its baseline, and times it for the gates."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median

from tensormill.checks.scoring import is_chance, score
from tensormill.common import timing
from tensormill.errors import InputError
from tensormill.runtime.bundle import Bundle
from tensormill.runtime.engine import CannotRun
from tensormill.runtime.model import Model, load
from tensormill.store.arrays import get_arrays
from tensormill.store.blobs import BlobStore
from tensormill.store.examples import read_examples
from tensormill.tensors import Tensors, quoted
from tensormill.v1.report_pb2 import Accuracy, Baseline
from tensormill.v1.stages_pb2 import Examples, MeasureReply, MeasureRequest
from tensormill_workers import language
from tensormill_workers.checking import repeatable

# Where a model's memory happens to lie can change its speed for as long as it is loaded.
_LOADS = 3
_SAME_MODEL = "give a bundle of the same model that takes these shapes, or leave out the baseline"


def measure(request: MeasureRequest, blobs: BlobStore) -> MeasureReply:
    blobs.describe(request.bundle.sha256)  # if it has gone, that is not bad input
    new = partial(load, blobs.path(request.bundle.sha256), threads=1)
    reply, inputs = MeasureReply(), get_arrays(blobs, request.inputs)
    try:
        if request.max_seconds and (timed := _clock(model := new(), inputs)):
            is_simulated = _is_simulated(model)
            reply.seconds = timed() if is_simulated else timing.quickest(timed, request.max_seconds)
        if request.HasField("baseline"):
            blobs.describe(request.baseline.sha256)
            old = partial(_load_baseline, reply.baseline, request, blobs)
            _compare(reply.baseline, new(), old(), inputs, request.examples, blobs)
            _race(reply.baseline, new, old, inputs, request.max_slowdown or math.inf)
    except CannotRun as error:
        reply.detail = str(error).partition("\n")[0]
    return reply


def _load_baseline(found: Baseline, request: MeasureRequest, blobs: BlobStore) -> Model:
    with Bundle("the baseline", blobs.path(request.baseline.sha256).open("rb")) as bundle:
        found.target, found.precision = bundle.manifest.target, bundle.manifest.precision
        return Model(bundle, threads=1)


def _is_simulated(model: Model) -> bool:
    return str(model._device.ran_on).endswith("simulator")


def _clock(model: Model, inputs: Tensors) -> Callable[[], float] | None:
    if not _is_simulated(model):
        return timing.clock(partial(model.run, inputs))
    return (lambda: sum(model._profile(inputs)[1])) if model._device.has_clock else None


def _compare(
    found: Baseline, new: Model, old: Model, inputs: Tensors, data: Examples, blobs: BlobStore
) -> None:
    """Fill in how the new model's outputs on the data differ from the old one's."""
    if old._device.name != new._device.name:
        reason = f"it is for {old._device.name}, and this build for {new._device.name}"
        raise CannotRun("the baseline", old.target, reason, "")
    names, old_names = ([x.name for x in model.outputs] for model in (new, old))
    if not (shared := [name for name in old_names if name in names]):
        raise InputError(
            f"the baseline gives {quoted(old_names)}, not {quoted(names)}", _SAME_MODEL
        )

    def of_old(arrays: Tensors) -> Tensors:
        try:
            outputs = repeatable(old).run(arrays)
        except InputError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"the baseline refuses the data: {cause}", _SAME_MODEL) from None
        return {name: outputs[name] for name in shared}

    ranks = {name: x.ndim for name, x in of_old(inputs).items()}
    if other := [x.name for x in new.outputs if ranks.get(x.name, len(x.shape)) != len(x.shape)]:
        raise InputError(f"the baseline's output {other[0]!r} has another rank", _SAME_MODEL)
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
    found.samples, found.cosine = scored.samples, min(x.median_cosine for x in scored.outputs)
    if scored.predictions:
        found.changed = 1 - scored.agreement
    # Wrong labels would have any two models do equally badly.
    best = Accuracy(classes=scored.classes, float_top1=max(scored.top1, scored.float_top1))
    if scored.labelled and not is_chance(best):
        found.top1, found.baseline_top1 = scored.top1, scored.float_top1


def _race(
    found: Baseline,
    new: Callable[[], Model],
    old: Callable[[], Model],
    inputs: Tensors,
    limit: float,
) -> None:
    """Fill in the times. A build counts as too slow only if it is so each time it is loaded."""
    for _ in range(_LOADS):
        ours, theirs = _clock(model := new(), inputs), _clock(old(), inputs)
        if not (ours and theirs):
            return
        is_exact = _is_simulated(model)
        pairs = [(ours(), theirs())] if is_exact else timing.race_until_clear(ours, theirs, limit)
        times, old_times = zip(*pairs)
        found.seconds, found.baseline_seconds = median(times), median(old_times)
        found.slowdown = timing.speedup(old_times, times)
        found.rounds += len(pairs)
        if is_exact or found.slowdown <= limit:
            return
