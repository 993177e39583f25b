"""The `codegen` stage."""

import pkgutil

from tensormill import targets
from tensormill.checks.input_ranges import input_specs
from tensormill.ir import serial, work
from tensormill.runtime.bundle import write_bundle
from tensormill.store.blobs import BlobStore
from tensormill.v1.bundle_pb2 import Manifest, Signature, TensorSpec
from tensormill.v1.stages_pb2 import CodegenReply, CodegenRequest
from tensormill.versions import toolchain
from tensormill_codegen.backend import Backend


def generate(request: CodegenRequest, blobs: BlobStore) -> CodegenReply:
    target = targets.resolve(request.target, request.precision)
    backend: Backend = pkgutil.resolve_name(targets.family_of(target).backend)
    graph = serial.load(request.modules[-1].module, blobs)
    compiled = backend(graph, target, request.options)

    outputs = graph.outputs.items()
    signature = Signature(
        inputs=input_specs(graph),
        outputs=[TensorSpec(name=name, dtype=x.dtype.name, shape=x.shape) for name, x in outputs],
        layers=compiled.layers,
        arena_bytes=compiled.arena_bytes,
        constants_bytes=compiled.constants_bytes,
        int8_mac_fraction=work.int8_fraction(graph),
    )
    manifest = Manifest(
        target=target.name,
        precision=request.precision,
        signatures=[signature],
        partitions=[compiled.partition],
        toolchain=toolchain(),
    )
    members = dict(compiled.members)
    earlier = [(entry.stage, "mlir", serial.to_text(entry.module)) for entry in request.modules]
    for stage, suffix, text in earlier + compiled.listings:
        listing = manifest.listings.add(stage=stage, member=f"stages/{stage}.{suffix}")
        members[listing.member] = text.encode()
    bundle = blobs.write(lambda file: write_bundle(file, manifest, members))
    return CodegenReply(bundle=bundle, manifest=manifest)
