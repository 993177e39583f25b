"""Runs the stages in the tests' own process, where a test can put a fault into them."""

import tensormill
from tensormill.common.plugins import plugins
from tensormill.inputs import specs
from tensormill.inputs.sources import store_model
from tensormill.ir import serial
from tensormill.pipeline.cached import Cached
from tensormill.pipeline.flow import Pipeline
from tensormill.pipeline.plan import Plan
from tensormill.pipeline.stages import Result
from tensormill.store.arrays import put_arrays
from tensormill.store.blobs import BlobStore
from tensormill.targets import resolve
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.jobs_pb2 import JobSpec
from tensormill_codegen.stage import generate
from tensormill_frontend.stage import import_model
from tensormill_optimizer.stage import run_passes


class Here:
    def __init__(self, blobs):
        self.blobs = blobs

    def __call__(self, stage, request):
        return Result(plugins("stages")[stage.name].load()(request, self.blobs))

    def versions(self, stage):
        return [""]


class WithoutFloatTiming(Pipeline):
    """It does not build a quantized model again in f32, which only gives the report a time."""

    def _time_in_float(self, plan, floats):
        pass


def build_here(net, folder, target="cpu", entries=None, **options):
    """The report and the bundle's path. With `entries`, those are its cache."""
    execute = Here(blobs := BlobStore(folder))
    execute = Cached(execute, entries, blobs.holds) if entries else execute
    model, inputs = store_model(net.model(), blobs), put_arrays(blobs, net.inputs)
    pipeline = WithoutFloatTiming(execute, lambda name, timing: None)
    spec = JobSpec(model=model.onnx.sha256, inputs=inputs.sha256, precision="f32", race=False)
    spec.diagnose = False
    spec.MergeFrom(specs.spec_of(options | {"target": target}))
    spec.target = resolve(spec.target, spec.precision).name
    specs.add_files(spec, options, blobs)
    bundle = pipeline.build(Plan(spec, blobs.describe))
    return pipeline.report, blobs.path(bundle.sha256)


def optimized(model, folder):
    """The model's graph after the importer and the passes."""
    blobs = BlobStore(folder)
    imported = import_model(pb.ImportRequest(model=store_model(model, blobs)), blobs)
    graph = serial.load(imported.module, blobs)
    return [graph, *(after for _, after in run_passes(graph))][-1]


def bundle_of_graph(graph, folder, target="cpu"):
    """Compile `top` as it is."""
    blobs = BlobStore(folder)
    module = pb.StageModule(stage="import", module=serial.save(graph, blobs))
    request = pb.CodegenRequest(modules=[module], target=resolve(target).name, precision="f32")
    return blobs.path(generate(request, blobs).bundle.sha256)


def run_graph(graph, inputs, folder, target="cpu"):
    """On one set of inputs, or on each of a list."""
    model = tensormill.load(bundle_of_graph(graph, folder, target))
    return [*map(model.run, inputs)] if isinstance(inputs, list) else model.run(inputs)
