"""This module prints where to find the service, on the standard output of `serve`."""

import io
from asyncio import to_thread
from collections.abc import Callable
from contextlib import closing
from typing import BinaryIO

from tensormill import targets
from tensormill.cli import display
from tensormill.errors import Error
from tensormill.inputs import specs
from tensormill.inputs.sources import model_name
from tensormill.inputs.specs import ENDED
from tensormill.pipeline.stages import DEFAULT_TEAM
from tensormill.serving.logs import log
from tensormill.serving.network import address, is_loopback
from tensormill.store.blobs import chunks_of
from tensormill.v1.jobs_pb2 import Job, JobSpec
from tensormill.v1.stages_pb2 import Blob
from tensormill_gateway.service import Service
from tensormill_gateway.settings import Settings
from tensormill_gateway.stores.blobs import Blobs


def ready(settings: Settings, service: Service, host: str, port: int, grpc_port: int) -> str:
    """Print that the service is ready, and return its address."""
    url = f"{'https' if settings.certificate else 'http'}://{address(host, port)}"
    if not is_loopback(host) and not settings.certificate:
        log.warning("without --tls-cert or a proxy that adds TLS, tokens travel in the clear")
    display.table(
        f"tensormill is ready at {url}",
        [
            ("Dashboard", f"{url}/"),
            ("gRPC", address(host, grpc_port)),
            ("API docs", f"{url}/docs"),
            ("Data", settings.data_dir),
            ("Tokens", "needed" if service.tokens.known_to_be_needed else "not needed"),
            ("Compile", f"tensormill compile MODEL -o OUT.mill --server {url}"),
            ("Stop", "Ctrl-C"),
        ],
    )
    return url


class _Sink:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def put(self, source: BinaryIO) -> Blob:
        with closing(self._blobs.upload(DEFAULT_TEAM)) as upload:
            for chunk in chunks_of(source):
                upload.write(chunk)
            return upload.finish()

    def write(self, fill: Callable[[BinaryIO], object]) -> Blob:
        fill(file := io.BytesIO())
        return self.put(file)


async def submit(service: Service, model: str, url: str) -> None:
    """Compile a model for this processor, as a job of the default team."""
    try:
        name = model_name(model)
        spec = JobSpec(name=name, target=targets.resolve("cpu").name)
        spec.MergeFrom(await to_thread(specs.stored, model, {}, _Sink(service.jobs.blobs)))
        job = await to_thread(service.submit, DEFAULT_TEAM, spec, "")
        while job.state not in ENDED:
            job = await service.get(DEFAULT_TEAM, job.id, 60)
        if job.state != Job.SUCCEEDED:
            raise Error(job.error)
    except Error as error:
        display.error(error)
        return
    display.table(
        f"Compiled {name} for {job.spec.target}",
        [
            ("Job", f"{url}/jobs/{job.id}"),
            ("Report", f"{url}/v1/jobs/{job.id}/report"),
            ("Bundle", f"tensormill jobs download {job.id} -o OUT.mill --server {url}"),
        ],
    )
