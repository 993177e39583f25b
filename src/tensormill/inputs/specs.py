"""This module turns the options of `compile` into the `JobSpec` of a build or a job."""

import io
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from tensormill import targets
from tensormill.common import limits
from tensormill.common.files import PathLike, open_file, read_npz
from tensormill.common.messages import from_dict
from tensormill.common.text_files import read_text
from tensormill.errors import InputError
from tensormill.inputs import generation, target_options
from tensormill.inputs.datasets import store_dataset
from tensormill.inputs.precision_table import read_table
from tensormill.inputs.shapes import Shapes, check_shape, message_of, shape_lists
from tensormill.inputs.sources import store_model
from tensormill.runtime.bundle import Bundle
from tensormill.store.arrays import put_arrays
from tensormill.store.blobs import Sink
from tensormill.targets import fpgas
from tensormill.targets.cpus import IN_BLOCKS
from tensormill.tensors import Tensors, numeric_arrays
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.fpga_pb2 import FpgaOptions
from tensormill.v1.jobs_pb2 import Job, JobSpec
from tensormill.v1.quantization_pb2 import Preprocessing

ENDED = (Job.SUCCEEDED, Job.FAILED, Job.CANCELLED)
METHODS = ("auto", "minmax", "percentile", "kl", "mse")
# The fields that name one blob each, beside the model's.
FILES = (
    "inputs",
    "calibration",
    "validation",
    "labels",
    "tokenizer",
    "functions",
    "expected",
    "kernels",
    "generation",
    "baseline",
)
SHARES = (
    "min_cosine",
    "min_agreement",
    "max_drop",
    "max_regression",
    "min_int8_share",
    "memory_share",
)
_LIMITS = {
    "max_slowdown": "a ratio, such as 1.1",
    "max_latency_ms": "a number of milliseconds",
    "max_size_mb": "a number of megabytes",
}
_AMOUNTS = {"tune": "a number of seconds", "max_divergence": "a number, such as 0.1", **_LIMITS}
Inputs = PathLike | Mapping[str, Any]
# Or one for each signature.
Samples = Inputs | list[Any]


_NOT_OPTIONS = ("model", "external_data", "file_names", "more_shapes", "chip", "target_options")


def option_names(*but: str) -> list[str]:
    names = *JobSpec.DESCRIPTOR.fields_by_name, *target_options.without_fields()
    return [name for name in names if name not in (*_NOT_OPTIONS, *but)]


def require_known(options: Mapping[str, Any], known: Sequence[str]) -> None:
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"there is no option {unknown[0]!r}", f"use {', '.join(known)}")


def spec_of(options: Mapping[str, Any]) -> JobSpec:
    """Return a spec with every option but the files. None counts as absent."""
    require_known(options, option_names())
    spec = JobSpec()
    for name, value in options.items():
        if not (field := JobSpec.DESCRIPTOR.fields_by_name.get(name)):
            if value is not None:
                spec.target_options[name] = target_options.as_text(
                    target_options.declared()[name], value
                )
        elif value is None or name in FILES:
            continue
        elif field.type == field.TYPE_BOOL:
            if isinstance(value, str):
                raise InputError(f"{name} is {value!r}", "give True or False")
            setattr(spec, name, bool(value))
        elif name in SHARES:
            if not isinstance(value, Real) or isinstance(value, bool):
                raise InputError(f"{name} is {value!r}", "give a number from 0 to 1")
            setattr(spec, name, float(value))
        elif name in _AMOUNTS:
            if not isinstance(value, Real) or isinstance(value, bool):
                raise InputError(f"{name} is {value!r}", f"give {_AMOUNTS[name]}")
            setattr(spec, name, float(value))
        elif name == "choices":
            for key, choice in _choices(value).items():
                spec.choices[text("a kernel", key)] = text("a choice", choice)
        elif name == "target":
            spec.target, chip = targets.read_described(text(name, value))
            if chip:
                spec.chip.CopyFrom(chip)
                spec.file_names["chip"] = limits.fitted_name(Path(value.partition(":")[2]).name)
        elif name == "pins":
            if not isinstance(value, Mapping):
                raise InputError(f"pins is {value!r}", "map layers to memories: {'relu1': 'dram'}")
            spec.pins.update({text("a layer", x): text("a memory", y) for x, y in value.items()})
        elif name in ("input_names", "output_names", "on_cpu"):
            getattr(spec, name).extend(_names(name, value))
        elif name == "shapes":
            _add_shapes(spec, value)
        elif name == "preprocess":
            spec.preprocess.CopyFrom(_preprocessing(value))
        elif name == "fpga":
            spec.fpga.CopyFrom(from_dict(FpgaOptions, value, name))
        elif name == "layer_precisions":
            table = value if isinstance(value, Mapping) else read_table(value)
            for layer, precision in table.items():
                spec.layer_precisions[text("a layer", layer)] = text("a precision", precision)
        else:
            setattr(spec, name, text(name, value))
    check_values(spec)
    return spec


def is_job_id(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{20}", text))


def job_id_in(baseline: object) -> str:
    """Return the id that a baseline is given by, alone or as a `Job`, or else no text."""
    named = getattr(baseline, "id", baseline)
    id = os.fspath(named).strip().lower() if isinstance(named, str | Path) else ""
    return id if is_job_id(id) else ""


def add_files(spec: JobSpec, options: Mapping[str, Any], blobs: Sink) -> None:
    for role in FILES:
        if (given := options.get(role)) is None:
            continue
        if role in ("inputs", "expected"):
            listed = given if isinstance(given, list) else [given]
            if isinstance(given, list) and len(given) != 1 + len(spec.more_shapes):
                raise InputError(f"{role} is a list of {len(given)}", "give one for each signature")
            for holder, arrays in zip([spec, *spec.more_shapes], listed):
                setattr(holder, role, put_arrays(blobs, input_arrays(arrays)).sha256)
            continue
        if role == "baseline" and (id := job_id_in(given)):
            spec.baseline = id
        elif role == "functions" and not isinstance(given, str | os.PathLike):
            spec.functions = blobs.put(io.BytesIO(_holding(given))).sha256
        elif role == "kernels" and isinstance(given, bytes):
            spec.kernels = blobs.put(io.BytesIO(given)).sha256
        elif role == "generation":
            spec.generation = blobs.put(io.BytesIO(generation.stored_form(given))).sha256
        elif role in ("calibration", "validation"):
            setattr(spec, role, store_dataset(role, given, blobs))
        else:
            with open_file(given, role) as file:
                if role == "baseline":  # so that a wrong file costs no build
                    Bundle(given, file)
                    file.seek(0)
                setattr(spec, role, blobs.put(file).sha256)
        name = Path(os.path.abspath(given)).name if isinstance(given, str | os.PathLike) else ""  # noqa: PTH100
        spec.file_names[role] = limits.fitted_name(name)


def _choices(given: PathLike | Mapping[str, Any]) -> dict[str, Any]:
    """Return the choices of a report, or those alone. Either may be in a file."""
    try:
        found = given if isinstance(given, Mapping) else json.loads(read_text(given, "choices"))
        return dict(found.get("choices", found))
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{str(given)[:200]!r} is not a report in JSON",
            "save one with `tensormill compile --json`",
        ) from None


def _holding(functions: Any) -> bytes:
    """Return an ONNX file with only these functions, which may be ONNX Script's."""
    import onnx

    listed = functions if isinstance(functions, list | tuple) else [functions]
    protos = [f.to_function_proto() if hasattr(f, "to_function_proto") else f for f in listed]
    if not protos or not all(isinstance(proto, onnx.FunctionProto) for proto in protos):
        raise InputError("functions must be ONNX functions", "give a path, or onnx.FunctionProto")
    return onnx.ModelProto(functions=protos).SerializeToString(deterministic=True)


def stored(model: object, options: Mapping[str, Any], blobs: Sink) -> JobSpec:
    """Store the model and the options' files, and return the spec that names them all."""
    spec, source = spec_of(options), store_model(model, blobs)
    spec.model = source.onnx.sha256
    spec.external_data.update({name: blob.sha256 for name, blob in source.external_data.items()})
    if options.get("generation") is None and isinstance(model, str | os.PathLike):
        options = {**options, "generation": generation.folder_beside(model)}
    add_files(spec, options, blobs)
    return spec


def signatures(spec: JobSpec) -> list[Mapping[str, pb.Shape]]:
    """Return the input shapes of each signature."""
    return [spec.shapes, *(more.shapes for more in spec.more_shapes)]


def check_values(spec: JobSpec) -> None:
    target_options.given_in(spec)
    for shapes in signatures(spec):
        for name, shape in shapes.items():
            check_shape(name, shape)
    for name in SHARES:
        if not 0 <= (value := getattr(spec, name)) <= 1:
            raise InputError(f"{name} is {value:g}", "give a share from 0 to 1: 99% is 0.99")
    if not 0 <= spec.tune <= limits.MAX_TUNING_SECONDS:
        raise InputError(f"tune is {spec.tune:g}", f"give 0 to {limits.MAX_TUNING_SECONDS} seconds")
    if not 0 <= spec.max_divergence < math.inf:
        raise InputError(
            f"max_divergence is {spec.max_divergence:g}", "give 0 or more, such as 0.1"
        )
    for name, wanted in _LIMITS.items():
        if spec.HasField(name) and not 0 < (value := getattr(spec, name)) < math.inf:
            raise InputError(f"{name} is {value:g}", f"give {wanted}")
    fpgas.completed(spec.fpga)
    images = spec.preprocess
    for name, value, choices in (
        ("method", spec.method, METHODS),
        ("crop", images.crop, ("center", "none")),
        ("channel_order", images.channel_order, ("rgb", "bgr")),
    ):
        if value not in ("", *choices):
            raise InputError(f"{name} is {value[:80]!r}", f"choose from {', '.join(choices)}")
    numbers = [*images.mean, *images.std, images.scale]
    divisors = [*images.std, *[images.scale] * images.HasField("scale")]
    if not all(map(math.isfinite, numbers)) or 0 in divisors or not 0 <= images.resize <= 1 << 14:
        raise InputError(
            "the preprocessing has a number that cannot be right",
            "give finite ones, no std or scale of 0, and a resize from 0 to 16384",
        )


def check_precisions(spec: JobSpec) -> None:
    """Refuse a precision that the spec's target lacks. That target must be resolved."""
    for precision in {spec.precision, *spec.layer_precisions.values()}:
        targets.resolve(spec.target, precision, spec.chip)
        pair = precision, spec.precision
        if "f32" not in pair and (precision in IN_BLOCKS) != (spec.precision in IN_BLOCKS):
            raise InputError(
                f"a layer cannot be {precision} in a build for {spec.precision}",
                "mix w8 and w4 only with each other and with f32",
            )


def text(option: str, value: str) -> str:
    try:
        return value.encode().decode()
    except (AttributeError, UnicodeError):
        raise InputError(f"{option} is {value!r}", "give text") from None


def input_arrays(inputs: Inputs) -> Tensors:
    return numeric_arrays(read_npz(inputs) if isinstance(inputs, str | os.PathLike) else inputs)


def _add_shapes(spec: JobSpec, shapes: Shapes) -> None:
    lists = shape_lists(shapes)
    for number in range(max(map(len, lists.values()), default=0)):
        signature = spec.more_shapes.add().shapes if number else spec.shapes
        for name, listed in lists.items():
            signature[text("an input", name)].CopyFrom(message_of(listed[number % len(listed)]))


def _names(option: str, names: Sequence[str]) -> list[str]:
    try:
        listed = [names] if isinstance(names, str) else list(names)
        return [name.encode().decode() for name in dict.fromkeys(listed)]
    except (AttributeError, TypeError, UnicodeError):
        raise InputError(f"{option} is {names!r}", "give a list of tensor names") from None


def _preprocessing(given: Any) -> Preprocessing:
    def plain(key: str, value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if key in ("mean", "std") and isinstance(value, Real | tuple):
            return [plain("", x) for x in value] if isinstance(value, tuple) else [value]
        return value.lower() if isinstance(value, str) else value

    if isinstance(given, Mapping):
        given = {str(key): plain(key, value) for key, value in given.items()}
    return from_dict(Preprocessing, given, "preprocess")
