"""This module serves the style sheets, the scripts and the icon."""

import hashlib
from functools import cache
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Response

from tensormill_gateway.refusals import NotFound

router = APIRouter(include_in_schema=False)
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@cache
def _contents() -> dict[str, bytes]:
    folders = (files(package) / "static" for package in ("tensormill.report", __package__))
    return {file.name: file.read_bytes() for folder in folders for file in folder.iterdir()}


@cache
def _version(name: str) -> str:
    return hashlib.sha256(_contents()[name]).hexdigest()[:12]


def address(name: str) -> str:
    return f"/static/{name}?v={_version(name)}"


@router.get("/static/{name}")
async def get_asset(name: str, v: str = "") -> Response:
    if name not in _contents():
        raise NotFound(f"the dashboard has no file {name[:80]!r}")
    # In a rolling upgrade, a page can come from one release and its files from another.
    keeping = "max-age=31536000, immutable" if v == _version(name) else "no-store"
    headers = {"Cache-Control": keeping}
    return Response(_contents()[name], headers=headers, media_type=_TYPES[PurePath(name).suffix])
