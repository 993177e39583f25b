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
from tensormill.targets import host
from tensormill.targets.threads import MOST_THREADS
from tensormill.tensors import Tensors
from tensormill.v1.bundle_pb2 import Manifest
from tensormill.v1.stages_pb2 import EvaluateReply, EvaluateRequest
from tensormill_workers import language
from tensormill_workers.checking import check, matches_source, observe, refusal, repeatable


def evaluate(request: EvaluateRequest, blobs: BlobStore) -> EvaluateReply:
    try:
        with Bundle(blobs.path(request.bundle.sha256), level=request.level) as bundle:
            model = Model(bundle, _threads_for(bundle))
    except CannotRun as error:
        return not_run(error.reason)
    device = model._device
    reply = EvaluateReply(ran_on=device.ran_on, device=device.name, can_race=has_peer())
    reply.level = model.level if bundle.manifest.levels else ""
    try:
        if request.HasField("sample"):
            threaded = _on_threads(model, request, blobs)
            with _on_one_thread(model):
                _measure(reply, model, bundle.manifest, request, threaded, blobs)
        reply.matched.extend(matches_source(model, other, blobs) for other in request.other_sizes)
        for other in request.timed_sizes:
            with suppress(InputError), _on_one_thread(model):  # the comparisons have judged that
                inputs = get_arrays(blobs, other.inputs)
                seconds = median(map(sum, model._time(inputs)))
                elements = sum(x.size for x in inputs.values())
                reply.sizes.add(shapes=other.shapes, elements=elements, seconds=seconds)
        is_wrong = reply.comparison.verdict == compare.FAILED and not reply.HasField("observed")
        if request.examples.chunks and not is_wrong:
            most = request.most_examples
            wanted = spread_over(request.examples, most) if most else None
            examples = read_examples(blobs, request.examples, wanted)
            reply.accuracy.CopyFrom(
                score((example, repeatable(model).run(example.inputs)) for example in examples)
            )
    except PrecisionError as error:  # only the float model has seen these samples
        raise PrecisionError(f"on a sample of the data, {error}") from None
    except InputError as error:
        reply.comparison.CopyFrom(refusal(error))
        reply.ClearField("observed")
    return reply


def _threads_for(bundle: Bundle) -> int:
    """Return how many threads to load a binary with. A CPU's is checked on several too."""
    is_for_cpu = bundle.manifest.target.startswith("cpu:")
    return max(min(host.processors(), MOST_THREADS), 2) if is_for_cpu else 1


@contextmanager
def _on_one_thread(model: Model) -> Iterator[None]:
    if model.threads == 1:
        yield
        return
    engine = model._engine
    assert isinstance(engine, CpuEngine)
    engine.use_helpers(False)
    try:
        yield
    finally:
        engine.use_helpers(True)


def _on_threads(model: Model, request: EvaluateRequest, blobs: BlobStore) -> Tensors | None:
    if model.threads > 1:
        with suppress(InputError):  # the run on one thread reports it
            return repeatable(model).run(get_arrays(blobs, request.sample.inputs))
    return None


def _measure(
    reply: EvaluateReply,
    model: Model,
    manifest: Manifest,
    request: EvaluateRequest,
    threaded: Tensors | None,
    blobs: BlobStore,
) -> None:
    sample = request.sample
    checked = check(model, manifest, sample, blobs)
    if threaded is not None:
        checked.require_same_bits(threaded, "with the number of threads")
    inputs = get_arrays(blobs, sample.inputs)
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
