"""This module handles the tile kernels by which a user supplies operators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from tensormill.common.files import refuse_lfs_pointer
from tensormill.common.text_files import decode
from tensormill.errors import InputError, UnsupportedError
from tensormill.ir.value import Value
from tensormill.store.blobs import BlobStore
from tensormill.tile.binding import exact_operator, operator, settings_of
from tensormill.tile.kernels import MAX_CANDIDATES, setting_text
from tensormill.tile.op import Kernel
from tensormill.tile.parsing import parse
from tensormill.tile.printing import to_text
from tensormill.tile.program import Program
from tensormill.v1.stages_pb2 import SourceModel
from tensormill_frontend.refusing import unless

_LABEL = "the file of kernels"
_MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class Kernels:
    # Each with the operator that it stands in for.
    programs: Sequence[tuple[str, Program]] = ()

    @classmethod
    def of(cls, source: SourceModel, blobs: BlobStore) -> "Kernels":
        if not source.HasField("kernels"):
            return cls()
        if source.kernels.size > _MAX_BYTES:
            raise InputError(f"{_LABEL} is over {_MAX_BYTES >> 20} MiB", "give fewer candidates")
        content = blobs.path(source.kernels.sha256).read_bytes()
        refuse_lfs_pointer(content[:64], _LABEL)
        return cls(parse(decode(content, _LABEL)))

    def __contains__(self, node: onnx.NodeProto) -> bool:
        return any(op.partition("(")[0] == operator(node) for op, _ in self.programs)

    def convert(self, node: onnx.NodeProto, inputs: Sequence[Any]) -> list[Value]:
        unless(
            all(isinstance(x, Value) and not x.type.is_open for x in inputs),
            "a kernel's input with no fixed shape",
        )
        types, wanted = (
            [x.type for x in inputs],
            {k: setting_text(x) for k, x in settings_of(node).items()},
        )
        typed = [
            (op, x) for op, x in self.programs if [operand.type for operand in x.inputs] == types
        ]
        fitting = [x for op, x in typed if op == exact_operator(node)] or [
            x for op, x in typed if op == operator(node) and wanted.items() <= x.settings.items()
        ]
        if not fitting:
            given = [*map(str, types), *(f"{name}={text}" for name, text in wanted.items())]
            raise UnsupportedError(
                f"its kernel was not traced for {', '.join(given)}. Trace it for those"
            )
        is_one = len({x.choice for x in fitting}) == len(fitting) <= MAX_CANDIDATES
        if not is_one or len({(x.name, x.tuned) for x in fitting}) > 1:
            raise UnsupportedError(
                "several kernels fit it. Give one, or give the node the attributes that they"
                " differ in"
            )
        unless(
            len(node.output) <= len(fitting[0].outputs), "a node with more outputs than its kernel"
        )
        text = to_text(fitting)
        return [Kernel(result, tuple(inputs), text) for result in range(len(node.output))]
