"""This module handles the ONNX functions by which a user supplies operators."""

from contextlib import suppress

import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from tensormill.common.files import refuse_lfs_pointer
from tensormill.common.text_files import decode
from tensormill.errors import InputError
from tensormill.inputs.external_data import all_tensors, external_info
from tensormill.store.blobs import BlobStore
from tensormill.v1.stages_pb2 import SourceModel
from tensormill_frontend.structure import FunctionKey, domain_of, local_functions

_LABEL = "the file of functions"
_FORMS = "give functions in ONNX's text form, or an .onnx file that holds them"
_EMPTY_MODEL = "<ir_version: 10> empty () => () {} "


def add_functions(model: onnx.ModelProto, content: bytes) -> None:
    """Add the user's functions, which replace any of the model's own that have the same names."""
    given = _parse(content)
    if any(map(external_info, all_tensors(onnx.ModelProto(functions=given)))):
        raise InputError(f"{_LABEL} has external data", "save it as one file")
    merged = local_functions(model) | local_functions(onnx.ModelProto(functions=given))
    functions = [onnx.FunctionProto.FromString(f.SerializeToString()) for f in merged.values()]
    del model.functions[:]
    model.functions.extend(functions)
    model.ir_version = max(model.ir_version, 8)  # from which a model can have functions
    imported = {domain_of(entry) for entry in model.opset_import}
    for domain in sorted({domain_of(function) for function in given} - imported):
        model.opset_import.add(domain=domain, version=1)


def supplied_keys(source: SourceModel, blobs: BlobStore) -> set[FunctionKey]:
    if not source.HasField("functions"):
        return set()
    given = _parse(blobs.path(source.functions.sha256).read_bytes())
    return set(local_functions(onnx.ModelProto(functions=given)))


def _parse(content: bytes) -> list[onnx.FunctionProto]:
    refuse_lfs_pointer(content[:64], _LABEL)
    with suppress(DecodeError, UnicodeDecodeError):
        if functions := onnx.ModelProto.FromString(content).functions:
            return list(functions)
    with suppress(DecodeError, UnicodeDecodeError):
        if (function := onnx.FunctionProto.FromString(content)).name and function.node:
            return [function]
    text, causes = decode(content, _LABEL).replace("\N{NO-BREAK SPACE}", " "), []
    for start in _EMPTY_MODEL, "":
        try:
            if functions := onnx.parser.parse_model(start + text).functions:
                return list(functions)
        except (onnx.parser.ParseError, ValueError) as error:
            said = error.args[0]
            said = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
            causes.append(" ".join(said.replace(start, "").split())[:300])
    raise InputError(
        f"{_LABEL} has no function that can be read: {''.join(causes[:1])}".strip(": "), _FORMS
    )
