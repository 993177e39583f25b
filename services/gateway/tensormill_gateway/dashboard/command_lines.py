"""This module writes the commands that repeat a job."""

import os
import shlex
from collections.abc import Iterator

from google.protobuf.message import Message

from tensormill.inputs import specs, target_options
from tensormill.inputs.shapes import ranges_of
from tensormill.tensors import format_ranges
from tensormill.v1.jobs_pb2 import Job, JobSpec

TABLE_FILE = "precisions.csv"
_FLAGS = {"scale": "pixel-scale", "fuse": "fuse-preprocessing"}
_FILE_NAMES = {
    "inputs": "inputs.npz",
    "labels": "labels.csv",
    "tokenizer": "tokenizer.json",
    "generation": "language.json",
    "expected": "expected.npz",
    "kernels": "kernels.mlir",
    "baseline": "baseline.mill",
}


def quoted(word: str) -> str:
    """Quote a word for Bash or Zsh. What cannot be seen is spelt out, to survive being copied."""
    if word.isprintable():
        return shlex.quote(word)
    plain = (c.isprintable() and c not in "\\'" for c in word)
    spelt = (c if ok else "".join(f"\\x{b:02x}" for b in c.encode()) for c, ok in zip(word, plain))
    return f"$'{''.join(spelt)}'"


def _path(name: str) -> str:
    return quoted(os.curdir + os.sep + name if name.startswith("-") else name)


def shape_flags(spec: JobSpec) -> Iterator[str]:
    signatures = specs.signatures(spec)
    for name in sorted({name for shapes in signatures for name in shapes}):
        listed = (format_ranges(ranges_of(shapes[name])) for shapes in signatures if name in shapes)
        yield f"{name}={','.join(listed)}"


def _flags(spec: JobSpec) -> Iterator[str]:
    target = spec.target
    if spec.HasField("chip"):
        target = f"{target.partition(':')[0]}:{spec.file_names.get('chip') or 'chip.toml'}"
    yield f"--target {quoted(target)} --precision {quoted(spec.precision)}"
    yield from (f"--shape {quoted(flag)}" for flag in shape_flags(spec))
    yield from (f"--input-name {quoted(name)}" for name in spec.input_names)
    yield from (f"--output-name {quoted(name)}" for name in spec.output_names)
    for option, value in target_options.given_in(spec).items():
        if not isinstance(value, bool):
            words = option.spell(value) if option.spell else [str(value)]
            yield from (f"--{option.flag} {quoted(word)}" for word in words)
        elif value != option.default:
            yield f"--{option.flag}" if value else f"--no-{option.flag}"
    for role in specs.FILES:
        if specs.is_job_id(getattr(spec, role)):
            yield f"--{role} {getattr(spec, role)}"
        elif getattr(spec, role):
            yield f"--{role} {_path(spec.file_names.get(role) or _FILE_NAMES.get(role, role))}"
    if spec.layer_precisions:
        yield f"--table {TABLE_FILE}"
    if spec.choices:
        yield "--choices report.json"
    yield from _plain_flags(
        spec, {"model", "name", "target", "precision", *specs.FILES, *target_options.declared()}
    )
    yield from _plain_flags(spec.preprocess, set())


def _plain_flags(message: Message, done: set[str]) -> Iterator[str]:
    for field, value in message.ListFields():
        flag = _FLAGS.get(field.name, field.name.replace("_", "-"))
        if field.name in done or field.message_type or field.name.endswith("put_names"):
            continue
        if not isinstance(value, bool):
            yield f"--{flag} {quoted(','.join(map(str, value if field.is_repeated else [value])))}"
        elif value != field.has_presence:  # a switch that can be absent is on by default
            yield f"--{flag}" if value else f"--no-{flag}"


def from_files(job: Job, output: str, server: str) -> list[str]:
    """Return the lines of the command that sends the same files again."""
    model = job.spec.file_names.get("model") or job.spec.name or "model.onnx"
    first = f"tensormill compile {_path(model)} -o {_path(output)}"
    return [first, *_flags(job.spec), f"--server {quoted(server)}"]


def from_the_service(job: Job, output: str, server: str) -> list[str]:
    return [f"tensormill jobs rerun {job.id}", f"-o {_path(output)} --server {quoted(server)}"]
