"""This module defines `tensormill.compile`."""

import shutil
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

from tensormill import targets
from tensormill.common.files import PathLike, output_file
from tensormill.common.messages import to_dict
from tensormill.common.versions import require_compiler
from tensormill.errors import Error, InputError
from tensormill.inputs import specs
from tensormill.inputs.conversion import as_onnx
from tensormill.inputs.precision_table import write_table
from tensormill.pipeline import stages
from tensormill.pipeline.cached import Cached
from tensormill.pipeline.flow import Pipeline, Progress
from tensormill.pipeline.isolated import Isolated, start_early
from tensormill.pipeline.plan import Plan
from tensormill.pipeline.stages import Executor
from tensormill.store.blobs import BlobStore, LostBlob
from tensormill.store.cache import CHECK_FOLDERS, LocalCache, cache_folder
from tensormill.store.records import RecordFiles
from tensormill.v1 import stages_pb2 as pb

if TYPE_CHECKING:
    import onnx
    import torch
    from jax.export import Exported
    from torch.export import ExportedProgram

    from tensormill.tile.kernels import Traced

ModelSource: TypeAlias = (
    "PathLike | bytes | onnx.ModelProto | Exported | torch.nn.Module | ExportedProgram | Traced"
)
T = TypeVar("T")


class Build:
    """A build holds a compiled model and its report."""

    def __init__(self, bundle: Path, report: dict[str, Any]) -> None:
        self.report = report
        # Held open, so that clearing the cache cannot take the bundle away.
        self._file = bundle.open("rb")
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Build cannot be pickled: save it, and pass its path and its report")

    def save(self, path: PathLike) -> None:
        """Write the `.mill` bundle. The file appears whole or not at all."""
        with self._lock, output_file(path) as file:
            self._file.seek(0)
            shutil.copyfileobj(self._file, file, 1 << 20)

    def save_table(self, path: PathLike) -> None:
        """Write each layer's precision as a CSV, to edit and pass back as `layer_precisions`."""
        write_table(path, self.report)

    def save_report(self, path: PathLike, title: str = "") -> None:
        """Write the report as one HTML file, which needs no other file and no network."""
        from tensormill.report.standalone import write_report

        write_report(path, title, self.report)


def compile(
    model: ModelSource,
    target: str = "cpu",
    precision: str = "f32",
    *,
    example_inputs: Any = None,
    _progress: Progress = lambda name, timing: None,
    **options: Any,
) -> Build:
    """Compile a model, and check the result against the model's own engine.

    Args:
        model: An ONNX, StableHLO, `jax.export` or TFLite file: its path, its bytes, or
            `hf://owner/repo/file`. Or an `onnx.ModelProto`, a `jax.export.Exported`, a
            `torch.nn.Module`, an `ExportedProgram` or its `.pt2` file, or a traced tile kernel. A
            Hugging Face repository is `hf://owner/repo`, or its folder.
        target: `cpu` for this processor, a name that `tensormill targets` lists, or
            `tpu:FILE.toml` for the chip that a file describes.
        precision: `f32`, `f16`, `bf16` or `int8`, or `w8` or `w4` for weights in blocks.
        shapes: Shapes for the inputs that have dynamic axes. A number fixes an axis, and a `range`
            limits it. With a list of shapes for an input, the bundle takes each of them.
        example_inputs: What to trace a module with: a tensor, a tuple or a dict of arguments.
        inputs: Arrays by name, or an `.npz`, to run the comparisons on. Their shapes become
            the typical ones. Without them, the comparisons run on seeded inputs.
        expected: What the model's own framework gives for `inputs`, to compare with too.
        functions: ONNX functions that stand in for operators, or the path of a file of them.
        kernels: Tile kernels by the operators that they stand in for, or a file from `tile.save`.
        input_names: Tensors to take as inputs, leaving out what computes them.
        output_names: Tensors to give as outputs, in place of the model's own.
        verify: False skips the comparisons and the timing.
        winograd: False computes every convolution and matrix product directly. That is slower,
            and the loaded model takes less memory.
        race: True also times ONNX Runtime on the source model, for the report.
        diagnose: True also measures each layer's effect on the outputs, and the latency at other
            sizes, for the report.
        tune: Seconds to spend on timing candidates for each kernel. The best are recorded.
        choices: A report's `choices`, or a JSON file of the report, to build the same kernels.
        records: False neither reads nor writes the tuning records.
        generation: For an ONNX decoder, the folder of its tokenizer and its settings, if they
            are not beside it.
        max_divergence: A gate on a language model's mean KL divergence from the float model.
        baseline: An earlier bundle, to run beside this one on the same data and device.
        max_regression, max_slowdown, max_latency_ms, max_size_mb, require_checked: Gates for a
            pipeline, which docs/gates.md explains.
        calibration, validation, min_cosine, min_agreement, max_drop: The data and the gates.
            docs/quantization.md has these and more, and each target's page has its own.

    Raises:
        InputError: The model, data or options are not valid.
        UnsupportedError: The model uses something that cannot be compiled.
        MismatchError: A comparison failed.
        AccuracyError: A gate was missed.
    """
    require_compiler("compile on this machine", "give the address of a service with --server")
    specs.require_known(options, specs.option_names("name", "wait_for_device"))
    resolved = targets.resolve(targets.read_described(target)[0], precision).name
    options = {
        "race": False,
        "diagnose": False,
        **options,
        "target": target if targets.is_custom(resolved) else resolved,
        "precision": precision,
    }
    specs.check_precisions(specs.spec_of(options))
    if id := specs.job_id_in(options.get("baseline")):
        raise InputError(
            f"the baseline is the job {id}, which only its service has",
            "give --server, or save its bundle with `tensormill jobs download`",
        )

    def build(execute: Executor, blobs: BlobStore) -> Build:
        spec = specs.stored(source, options, blobs)
        pipeline = Pipeline(execute, _progress, RecordFiles(cache_folder() / "tuning"))
        bundle = pipeline.build(Plan(spec, blobs.describe))
        return Build(blobs.path(bundle.sha256), to_dict(pipeline.report))

    start_early()
    with as_onnx(model, example_inputs, options) as source:
        # A second attempt would get only what the first has left of an iterator.
        return _locally(build, resolved, not any(isinstance(x, Iterator) for x in options.values()))


def check(model: ModelSource, target: str, options: dict[str, Any]) -> pb.CheckReply:
    """Find the unsupported nodes. Every target runs every imported op, if need be on the CPU."""
    require_compiler("check a model", "compile it on a service with --server")
    resolved = targets.resolve(targets.read_described(target)[0]).name

    def ask(execute: Executor, blobs: BlobStore) -> pb.CheckReply:
        first = Plan(specs.stored(source, options, blobs), blobs.describe).importing()
        return execute(
            stages.CHECK, pb.CheckRequest(model=first.model, options=first.options)
        ).reply

    with as_onnx(model, None, options) as source:
        return _locally(ask, resolved)


def _locally(work: Callable[[Executor, BlobStore], T], target: str, may_repeat: bool = True) -> T:
    """Do the work on this machine. If the cache is cleared meanwhile, it starts over once."""

    def attempt() -> T:
        cache = LocalCache(cache_folder())
        try:
            execute = Cached(Isolated(cache.blobs, target), cache.entries, cache.blobs.holds)
            return work(execute, cache.blobs)
        finally:
            cache.trim()

    try:
        try:
            return attempt()
        except (LostBlob, FileNotFoundError):
            if not may_repeat:
                raise
        return attempt()
    except OSError as error:
        raise Error(f"the build failed: {error}", CHECK_FOLDERS) from None
