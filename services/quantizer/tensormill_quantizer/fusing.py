"""This module runs the `fuse` stage, which puts an image's preprocessing into the graph."""

from dataclasses import replace

import numpy as np

from tensormill.checks.reference import recorded
from tensormill.errors import InputError
from tensormill.ir import serial, top
from tensormill.ir.graph import label, rebuilt
from tensormill.ir.value import Source, TensorType
from tensormill.store.arrays import get_arrays, put_arrays
from tensormill.store.blobs import BlobStore
from tensormill.tensors import F32, U8, Ints, format_shape, format_shapes, is_float
from tensormill.v1.stages_pb2 import FuseRequest, ModuleReply, Sample
from tensormill_quantizer.data.images import ImageInput


def fuse(request: FuseRequest, blobs: BlobStore) -> ModuleReply:
    graph, how = serial.load(request.module, blobs), request.preprocessing
    image, (old,) = ImageInput.of(graph.input_infos), graph.inputs
    if not is_float(old.dtype):
        raise InputError(f"input {old.name!r} takes {old.dtype} already", "leave out fuse")
    order = list(range(old.rank))
    order[-3:] = order[-2:] + order[-3:-2] if image.channels_first else order[-3:]
    shape = tuple(old.shape[axis] for axis in order)
    pixels = top.Input(old.name, TensorType(U8, shape))
    pixels.source = Source(old.name)

    x = top.flip(pixels, -1) if how.channel_order == "bgr" else pixels
    factor, shift = (top.constant(array, F32) for array in image.arithmetic(how))
    if image.channels_first:
        x = top.move_axis(x, -1, -3)
        factor, shift = (top.reshape(numbers, (numbers.size, 1, 1)) for numbers in (factor, shift))
    x = top.cast(top.cast(x, F32) * factor + shift, old.dtype)
    label(x, Source(f"{old.name}.preprocessed", "Preprocess"))
    fused = graph.map(lambda value, operands: x if value is old else rebuilt(value, operands))
    fused = replace(fused, inputs=[pixels])

    note = f"input {old.name!r} now takes uint8 pixels of {format_shape(shape)}, as RGB"
    reply = ModuleReply(module=serial.save(fused, blobs), notes=[note])
    if request.verify:
        rng = np.random.default_rng(0)

        def sample(size: Ints) -> Sample:
            inputs = {old.name: rng.integers(0, 256, size, U8)}
            shapes = format_shapes([(old.name, size)])
            return Sample(inputs=put_arrays(blobs, inputs), seeded=True, shapes=shapes)

        reply.sample.CopyFrom(recorded(fused, sample(fused.input_infos[0].shape), blobs))
        for other in request.other_sizes:
            reply.other_sizes.append(
                sample(get_arrays(blobs, other.inputs)[old.name].transpose(order).shape)
            )
    return reply
