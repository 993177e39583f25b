"""This module finds models in Hugging Face's hub and in its cache."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any

from tensormill.errors import Error, InputError

SCHEME = "hf://"
_TRY_LATER = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


# A repository's settings, tokenizer and weights. Its code and its pickles are left where they are.
_WANTED = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]


def _parsed(address: str) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, parse_hf_uri

    with suppress(errors.HfUriError):
        return parse_hf_uri(address)
    return None


@contextmanager
def _downloading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's transport has errors of its own
        cause = f"cannot download {what}: " + str(error).strip().partition("\n")[0]
        if _is_refusal(error):
            raise InputError(
                cause, "check the address, and set HF_TOKEN for a private repository"
            ) from None
        raise Error(cause, "check the network and HF_HUB_OFFLINE, or try again later") from None


def is_repository(model: object) -> bool:
    """Tell whether a model is a whole repository: in the hub, or as a folder."""
    if isinstance(model, str) and model.startswith(SCHEME):
        return bool((uri := _parsed(model)) and uri.type == "model" and not uri.path_in_repo)
    return isinstance(model, str | os.PathLike) and os.access(Path(model, "config.json"), os.F_OK)


def repository_folder(model: str | os.PathLike[str]) -> Path:
    is_remote = str(model).startswith(SCHEME)
    return _download_all(str(model), _WANTED, ignored=["*/*"]) if is_remote else Path(model)


def download_beside(address: str, names: Iterable[str], levels: int) -> None:
    """Fetch the files of these names in so many folders, from that of the address's file up."""
    folders = PurePosixPath(_parsed(address).path_in_repo).parents[:levels]
    _download_all(address, [str(folder / name) for name in names for folder in folders])


def _download_all(address: str, wanted: list[str], ignored: list[str] | None = None) -> Path:
    """Fetch the files of an address's repository that match the patterns, and return its folder."""
    uri = _parsed(address)
    from huggingface_hub import snapshot_download

    with _downloading(repr(uri.id)):
        where = {"repo_type": uri.type, "revision": uri.revision}
        return Path(
            snapshot_download(uri.id, **where, allow_patterns=wanted, ignore_patterns=ignored)
        )


def download(address: str) -> tuple[Path, Callable[[PurePosixPath], Path]]:
    """Return the file at the address, and a function that fetches the files beside it."""
    uri = _parsed(address)
    from huggingface_hub import hf_hub_download

    name = PurePosixPath(uri.path_in_repo if uri else "")
    if not uri or uri.type == "bucket" or not name.parts or ".." in name.parts:
        raise InputError(
            f"{address!r} does not name a file in a repository",
            "write hf://owner/repo/path/model.onnx. It may start with hf://models/ or"
            " hf://datasets/, and have @revision after the repo",
        )

    def fetch(file: PurePosixPath) -> Path:
        with _downloading(f"{str(file)!r} from {uri.id!r}"):
            return Path(
                hf_hub_download(uri.id, str(file), repo_type=uri.type, revision=uri.revision)
            )

    return fetch(name), lambda relative: fetch(name.parent / relative)


def _is_refusal(error: Exception) -> bool:
    """Tell whether the hub has refused the address, as opposed to being out of reach."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        return status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _TRY_LATER
    return isinstance(error, errors.HFValidationError)


def is_cached_blob(link: Path) -> bool:
    """Tell whether a file of a snapshot leads to a blob folder of the cache that it is in."""
    folders = [link.parent.resolve(), *link.parent.resolve().parents]
    caches = [
        folder.parents[1]
        for folder in folders
        if folder.name == "snapshots" and "--" in folder.parent.name
    ]
    target = link.resolve()
    return any(
        target.is_relative_to(cache) and "blobs" in target.relative_to(cache).parts[:2]
        for cache in caches
    )
