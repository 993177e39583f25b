"""This module checks what callers send, the same way for both APIs."""

from itertools import product

from tensormill import targets
from tensormill.common import limits
from tensormill.errors import InputError
from tensormill.inputs import specs
from tensormill.pipeline.plan import Plan
from tensormill.store.blobs import is_digest
from tensormill.v1.jobs_pb2 import JobSpec
from tensormill.v1.stages_pb2 import Blob
from tensormill_gateway.refusals import TooLarge

MAX_MESSAGE_BYTES = 1 << 20


def digest(text: str, label: str) -> str:
    if not is_digest(text.lower()):
        raise InputError(
            f"{label} is {text[:80]!r}, which is not a SHA-256",
            "give the 64 hexadecimal digits that sha256sum prints",
        )
    return text.lower()


def short(text: str, label: str) -> str:
    if len(text) > limits.MAX_NAME_LENGTH:
        raise InputError(
            f"{label} has {len(text)} characters", f"give at most {limits.MAX_NAME_LENGTH}"
        )
    return text


def options(given: JobSpec) -> JobSpec:
    """Return the spec with its target resolved and its defaults filled in.

    Its blobs are not checked.
    """
    if given.ByteSize() > MAX_MESSAGE_BYTES:
        raise TooLarge("the spec is over 1 MiB", "give fewer names, or fewer external files")
    spec = JobSpec(verify=True, winograd=True)
    spec.MergeFrom(given)
    short(spec.name, "the name")
    target = short(spec.target, "the target") or "cpu"
    spec.precision = short(spec.precision, "the precision") or "f32"
    family = targets.families().get(target)
    spec.target = targets.resolve(family.common if family else target, spec.precision).name
    if not targets.is_custom(spec.target):
        spec.ClearField("chip")  # as a re-run for another target has it
    specs.check_values(spec)
    specs.check_precisions(spec)
    for name in spec.file_names.values():
        short(name, "a file's name")
    for name, shape in (item for shapes in specs.signatures(spec) for item in shapes.items()):
        if len(shape.dims) > limits.MAX_RANK or min(shape.dims, default=0) < 0:
            raise InputError(
                f"the shape of {name[:80]!r} is {list(shape.dims)[:20]}",
                f"give a size of 0 or more for each of up to {limits.MAX_RANK} axes",
            )
    for names in spec.input_names, spec.output_names:
        names[:] = list(dict.fromkeys(names))
    return spec


def job_spec(given: JobSpec) -> JobSpec:
    spec = options(given)
    if not spec.model:
        raise InputError(
            "the request has no model",
            "give its blob's SHA-256 as 'model'. Over REST, the file can be the form part 'model'",
        )
    spec.model = digest(spec.model, "the model")
    for field in specs.FILES:
        if field == "baseline" and (id := specs.job_id_in(spec.baseline)):
            spec.baseline = id
        elif named := getattr(spec, field):
            setattr(spec, field, digest(named, field))
    for more, field in product(spec.more_shapes, ("inputs", "expected")):
        if named := getattr(more, field):
            setattr(more, field, digest(named, field))
    Plan(spec, lambda sha256: Blob(sha256=sha256)).check()
    for location, data in list(spec.external_data.items()):
        spec.external_data[location] = digest(data, f"external data {location[:80]!r}")
    return spec
