"""What a user asks for, as a `JobSpec`, and the stage requests that follow from it."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensormill.errors import InputError
from tensormill.files import PathLike, read_npz
from tensormill.tensors import Tensors, numeric_arrays
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.jobs_pb2 import Job, JobSpec

ENDED = (Job.SUCCEEDED, Job.FAILED, Job.CANCELLED)
Shapes = Mapping[str, Sequence[int]]
Inputs = PathLike | Mapping[str, Any]


def spec_of(
    shapes: Shapes | None = None,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    **switches: Any,
) -> JobSpec:
    """A spec with the options of `compile` that need no look-up and no file."""
    spec = JobSpec(
        input_names=_names("input_names", input_names),
        output_names=_names("output_names", output_names),
    )
    for switch, value in switches.items():
        setattr(spec, switch, bool(value))
    if not isinstance(shapes, Mapping | None):
        raise InputError("shapes must map input names to shapes", "write {'input': (1, 128)}")
    for name, shape in (shapes or {}).items():
        try:
            dims = [operator.index(size) for size in shape]
            if min(dims, default=0) < 0:
                raise ValueError
            spec.shapes[name].CopyFrom(pb.Shape(dims=dims))
        except (TypeError, ValueError):
            raise InputError(
                f"the shape of {name!r} is {shape!r}",
                "give a size of 0 or more for each axis, such as (1, 128)",
            ) from None
    return spec


def text(option: str, value: str) -> str:
    try:
        return value.encode().decode()
    except (AttributeError, UnicodeError):
        raise InputError(f"{option} is {value!r}", "give text") from None


def _names(option: str, names: Sequence[str]) -> list[str]:
    try:
        listed = [names] if isinstance(names, str) else list(names or ())
        return [name.encode().decode() for name in dict.fromkeys(listed)]
    except (AttributeError, TypeError, UnicodeError):
        raise InputError(f"{option} is {names!r}", "give a list of tensor names") from None


def input_arrays(inputs: Inputs) -> Tensors:
    return numeric_arrays(read_npz(inputs) if isinstance(inputs, str | os.PathLike) else inputs)


def name_model(spec: JobSpec, model: pb.SourceModel) -> None:
    spec.model = model.onnx.sha256
    spec.external_data.update({name: blob.sha256 for name, blob in model.external_data.items()})


def import_request(spec: JobSpec, describe: Callable[[str], pb.Blob]) -> pb.ImportRequest:
    return pb.ImportRequest(
        model=pb.SourceModel(
            onnx=describe(spec.model),
            external_data={name: describe(data) for name, data in spec.external_data.items()},
        ),
        options=pb.ModelOptions(
            shapes=spec.shapes, input_names=spec.input_names, output_names=spec.output_names
        ),
        verify=spec.verify,
        inputs=describe(spec.inputs) if spec.inputs else None,
    )


def codegen_request(spec: JobSpec) -> pb.CodegenRequest:
    """It lacks only its modules."""
    options = pb.CodegenOptions(no_winograd=not spec.winograd)
    return pb.CodegenRequest(target=spec.target, precision=spec.precision, options=options)
