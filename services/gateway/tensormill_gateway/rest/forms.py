"""This module parses a multipart form as it streams, with files going straight to the blob store.

FastAPI's forms would write the whole body to a temporary file before the token is checked.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from tensormill.common import limits
from tensormill.common.messages import M, from_dict, map_values
from tensormill.errors import InputError
from tensormill_gateway.rest.bodies import parse_json, too_much_json
from tensormill_gateway.stores.blobs import Upload
from tensormill_gateway.validation import MAX_MESSAGE_BYTES

_SPEC = "spec"
_AS_CURL_DOES = "send it as curl -F model=@model.onnx does"
_MAX_PARTS = 10_000
_LONGEST_PATH = 4096


@dataclass
class _Part:
    header: bytearray = field(default_factory=bytearray)
    name: str = ""
    filename: str | None = None
    text: bytearray = field(default_factory=bytearray)
    upload: Upload | None = None


class Form(Generic[M]):
    """A form gives the message in the part `spec`, with each file's digest in its name's field.

    A field that is a map takes any number of files, each under its file name. `check` sees the
    spec as soon as it has come, which may be before a long upload.
    """

    def __init__(
        self,
        content_type: str,
        kind: type[M],
        files: tuple[str, ...],
        upload: Callable[[], Upload],
        check: Callable[[M], object],
    ) -> None:
        self._kind, self._files, self._upload, self._check = kind, files, upload, check
        self._spec, self._digests = kind(), kind()
        self._seen: set[tuple[str, str | None]] = set()
        self._part, self._ended = _Part(), False
        self.filenames: dict[str, str] = {}
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        try:
            if not boundary:
                raise FormParserError("its Content-Type has no boundary")
            self._parser = MultipartParser(
                boundary,
                {
                    "on_header_field": self._add_to_header,
                    "on_header_value": self._add_to_value,
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin,
                    "on_part_data": self._add,
                    "on_part_end": self._end,
                    "on_end": lambda: setattr(self, "_ended", True),
                },
            )
        except FormParserError as error:
            raise _malformed(error) from None

    def write(self, data: bytes) -> None:
        try:
            self._parser.write(data)
        except FormParserError as error:
            raise _malformed(error) from None

    def finish(self) -> M:
        if not self._ended:
            raise _malformed("it is cut short")
        self._spec.MergeFrom(self._digests)
        return self._spec

    def close(self) -> None:
        if self._part.upload:
            self._part.upload.close()

    def _add_to_header(self, data: bytes, start: int, end: int) -> None:
        self._part.header += data[start:end]

    def _add_to_value(self, data: bytes, start: int, end: int) -> None:
        self._part.text += data[start:end]

    def _end_header(self) -> None:
        part = self._part
        if part.header.lower() == b"content-disposition":
            options = parse_options_header(bytes(part.text))[1]
            part.name = options.get(b"name", b"").decode(errors="replace")
            if b"filename" in options:
                part.filename = options[b"filename"].decode(errors="replace")
        part.header.clear()
        part.text.clear()

    def _begin(self) -> None:
        part, known = self._part, (*self._files, _SPEC)
        if part.name not in known:
            raise InputError(f"the form has a part {part.name[:80]!r}", f"use {', '.join(known)}")
        key = (part.name, part.filename if self._is_map(part.name) else None)
        if key in self._seen or len(self._seen) >= _MAX_PARTS:
            raise InputError(f"the form has too many parts {part.name!r}", "give each file once")
        self._seen.add(key)
        if part.name != _SPEC:
            if part.filename is None and self._is_map(part.name):
                raise InputError(f"a part {part.name!r} has no file name", _AS_CURL_DOES)
            part.upload = self._upload()
            self.filenames[part.name] = (part.filename or "")[: limits.MAX_NAME_LENGTH]

    def _add(self, data: bytes, start: int, end: int) -> None:
        if self._part.upload:
            self._part.upload.write(data[start:end])
            self._part.text += data[start : min(end, start + _LONGEST_PATH - len(self._part.text))]
            return
        self._part.text += data[start:end]
        if len(self._part.text) > MAX_MESSAGE_BYTES:
            raise too_much_json()

    def _end(self) -> None:
        part = self._part
        if part.upload is None:
            self._spec = from_dict(self._kind, parse_json(part.text or b"{}", "spec"), "spec")
            self._check(self._spec)
        else:
            text = part.text.decode(errors="replace")
            if part.filename is None and text and text.isprintable() and "\ufffd" not in text:
                raise InputError(
                    f"the part {part.name!r} is the text {text[:80]!r}, not a file",
                    f"put @ before the path, as in curl -F {part.name}=@FILE",
                )
            blob = part.upload.finish()
            part.upload.close()
            if self._is_map(part.name):
                getattr(self._digests, part.name)[part.filename] = blob.sha256
            elif blob.size or part.filename:  # a browser sends an empty part for no file
                setattr(self._digests, part.name, blob.sha256)
        self._part = _Part()

    def _is_map(self, name: str) -> bool:
        found: Any = self._kind.DESCRIPTOR.fields_by_name.get(name)
        return bool(found and map_values(found))


def _malformed(cause: object) -> InputError:
    return InputError(f"the form cannot be read: {cause}", _AS_CURL_DOES)
