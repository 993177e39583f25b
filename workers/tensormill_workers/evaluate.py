"""The evaluate stage checks a binary against the final IR, scores it, and times each layer."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from statistics import median

from tensormill.checks import compare
from tensormill.checks.scoring import score
from tensormill.common.versions import has_peer
from tensormill.errors import InputError
from tensormill.pipeline.evaluating import not_run
from tensormill.runtime.bundle import Bundle
from tensormill.runtime.cpu import CpuEngine
from tensormill.runtime.engine import CannotRun
from tensormill.runtime.model import Model
from tensormill.runtime.split import SplitEngine
from tensormill.runtime.statuses import PrecisionError
from tensormill.store.arrays import get_arrays
from tensormill.store.blobs import BlobStore
from tensormill.store.examples import read_examples, spread_over
from tensormill.tensors import Tensors
from tensormill.v1.bundle_pb2 import Manifest
from tensormill.v1.stages_pb2 import EvaluateReply, EvaluateRequest
from tensormill_workers import language
from tensormill_workers.checking import check, matches_source, observe, refusal, repeatable


def evaluate(request: EvaluateRequest, blobs: BlobStore) -> EvaluateReply:
    try:
        with Bundle(blobs.path(request.bundle.sha256), level=request.level) as bundle:
            model = _loaded(bundle)
    except CannotRun as error:
        return not_run(error.reason)
    device = model._device
    reply = EvaluateReply(ran_on=device.ran_on, device=device.name, can_race=has_peer())
    reply.level = model.level if bundle.manifest.levels else ""
    try:
        if request.HasField("sample"):
            _measure(reply, model, bundle.manifest, request, blobs)
        reply.matched.extend(matches_source(model, other, blobs) for other in request.other_sizes)
        for other in request.timed_sizes:
            with suppress(InputError):  # the comparisons have judged that
                inputs = get_arrays(blobs, other.inputs)
                seconds = median(map(sum, model._time(inputs)))
                elements = sum(x.size for x in inputs.values())
                reply.sizes.add(shapes=other.shapes, elements=elements, seconds=seconds)
        is_wrong = reply.comparison.verdict == compare.FAILED and not reply.HasField("observed")
        if request.examples.chunks and not is_wrong:
            most = request.most_examples
            wanted = spread_over(request.examples, most) if most else None
            examples = read_examples(blobs, request.examples, wanted)
            with _on_threads(model):
                results = ((x, repeatable(model).run(x.inputs)) for x in examples)
                reply.accuracy.CopyFrom(score(results))
    except PrecisionError as error:  # only the float model has seen these samples
        raise PrecisionError(f"on a sample of the data, {error}") from None
    except InputError as error:
        reply.comparison.CopyFrom(refusal(error))
        reply.ClearField("observed")
    return reply


def _loaded(bundle: Bundle) -> Model:
    """Load a binary that runs on one thread. A CPU's has a second one for `_on_threads`."""
    if bundle.manifest.target.startswith("cpu:"):
        model = Model(bundle, threads=2)
        if isinstance(model._engine, CpuEngine) and model._engine.use_helpers(False):
            return model
    return Model(bundle, threads=1)


@contextmanager
def _on_threads(model: Model) -> Iterator[bool]:
    """Share the runs among threads, as `load` does by default. Yield whether there are several."""
    if model.threads == 1 or not isinstance(engine := model._engine, CpuEngine):
        yield False
        return
    try:
        yield engine.use_helpers(True)
    finally:
        engine.use_helpers(False)


def _measure(
    reply: EvaluateReply,
    model: Model,
    manifest: Manifest,
    request: EvaluateRequest,
    blobs: BlobStore,
) -> None:
    sample = request.sample
    checked = check(model, manifest, sample, blobs)
    inputs = get_arrays(blobs, sample.inputs)
    with _on_threads(model) as has_several:
        if has_several and checked.outputs:
            checked.require_same_bits(repeatable(model).run(inputs), "with the number of threads")
    is_language = bool(manifest.language and checked.outputs) and not request.untimed
    if is_language:
        language.check_session(model, inputs, checked)
    reply.comparison.CopyFrom(checked.comparison)
    if not checked.outputs:
        return
    if checked.doubtful:
        reply.observed.CopyFrom(observe(model, manifest, sample, checked.doubtful, blobs))
    source = sample.source_outputs if sample.HasField("source_outputs") else sample.outputs
    expected = get_arrays(blobs, source)
    reply.outputs.extend(compare.differences(checked.outputs, expected))
    if is_language and sample.HasField("source_outputs"):
        reply.language.CopyFrom(language.speed(model, inputs))
        pairs: Iterable[tuple[Tensors, Tensors]] = [(checked.outputs, expected)]
        if request.examples.chunks:
            examples = read_examples(blobs, request.examples)
            pairs = ((model.run(example.inputs), example.outputs) for example in examples)
        reply.language.MergeFrom(language.quality(model, pairs))

    number, engine = model._choose(inputs), model._engine
    if isinstance(engine, SplitEngine) and (simulation := engine.simulation(number)):
        reply.simulation.CopyFrom(simulation)
    profiles = [] if request.untimed else model._time(inputs)
    for index in range(len(manifest.signatures[number].layers)):
        seconds = median(profile[index] for profile in profiles) if profiles else 0
        reply.layers.add(error=checked.errors.get(index), seconds=seconds)
    if profiles:
        reply.latency_seconds = median(map(sum, profiles))
