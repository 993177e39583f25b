"""This module is the child process, which answers stage calls until its standard input closes."""

import ctypes
import fcntl
import gc
import json
import os
import queue
import resource
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tensormill.common.messages import digests_in, is_from_a_later_release
from tensormill.common.plugins import plugins
from tensormill.errors import Error
from tensormill.pipeline import frames, stages
from tensormill.pipeline.confinement import Confinement, confine
from tensormill.pipeline.failures import Interrupted, failed
from tensormill.store.blobs import BlobStore, LostBlob
from tensormill.store.cache import CHECK_FOLDERS
from tensormill.v1.stages_pb2 import ChildCall, Outcome

_STAGES = plugins("stages")


def answer(asked: ChildCall) -> Outcome:
    call = asked.call
    try:
        request = stages.BY_NAME[call.stage].request.FromString(call.request)
        if is_from_a_later_release(request):
            raise Interrupted(f"the {call.stage} stage is of an earlier release than its gateway")
        blobs = BlobStore(Path(asked.blob_folder))
        with _locked(asked.lock_file):
            for digest in digests_in(request):
                blobs.describe(digest)  # or a stage could take a lost blob for bad input
            reply = _STAGES[call.stage].load()(request, blobs)
        return Outcome(reply=reply.SerializeToString(deterministic=True))
    except Exception as error:
        return failed(_explained(asked, error))


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """Lock a file for the block.

    The lock is this process's, so it lasts exactly as long as the work can.
    """
    if not path:
        yield
        return
    with Path(path).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _explained(asked: ChildCall, error: Exception) -> Error:
    stage = f"the {asked.call.stage} stage"
    if isinstance(error, Error):
        return error
    if isinstance(error, FileNotFoundError) and str(error.filename).startswith(asked.blob_folder):
        return LostBlob(f"the cache lost {error.filename}")
    if isinstance(error, MemoryError):
        limit = resource.getrlimit(resource.RLIMIT_DATA)[0]
        under = "" if limit == resource.RLIM_INFINITY else f", at its limit of {limit / 1e9:.3g} GB"
        return Error(f"{stage} ran out of memory{under}", "try smaller input shapes")
    if isinstance(error, OSError):
        return Error(f"{stage} failed: {error}", CHECK_FOLDERS)
    return Error(
        f"{stage} failed, which is a fault in tensormill",
        "please report it with the model and this trace:\n" + traceback.format_exc(),
    )


def _listen(pipe: IO[bytes], calls: "queue.SimpleQueue[bytes]") -> None:
    while (frame := frames.receive(pipe)) is not None:
        calls.put(frame)
    # The caller has gone, so even a call under way is of no use.
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    os.kill(0, signal.SIGKILL)  # its whole group


def main() -> None:
    """Answer calls.

    The arguments are a folder for temporary files, its `Confinement` in JSON or else null, and any
    stages to import at once.
    """
    tempfile.tempdir = sys.argv[1]
    if rules := json.loads(sys.argv[2]):
        os.environ.update(HOME=sys.argv[1], TMPDIR=sys.argv[1], XDG_CACHE_HOME=sys.argv[1])
        confine(Path(sys.argv[1]), Confinement(**rules))
    # Whatever a library prints must not get into the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, calls), daemon=True).start()
    # On a large graph, frequent collections would take most of the time.
    gc.set_threshold(100_000)
    release_free_memory = getattr(ctypes.CDLL(None), "malloc_trim", None)
    for stage in sys.argv[3:]:
        _STAGES[stage].load()
    gc.freeze()  # what is imported stays, so no collection need look at it again
    while True:
        modules = len(sys.modules)
        outcome = answer(ChildCall.FromString(calls.get()))
        gc.collect()  # which also unmaps the weights
        if len(sys.modules) > modules:
            gc.freeze()
        if release_free_memory:
            release_free_memory(0)
        frames.send(replies, outcome.SerializeToString())


if __name__ == "__main__":
    try:
        main()
    except Exception:
        traceback.print_exc()
        os._exit(1)  # at once, or the caller would see the pipe close and kill it first
