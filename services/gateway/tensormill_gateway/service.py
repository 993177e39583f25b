"""This module implements the job API. REST and gRPC each only translate to it.

The methods that are not async block on the database, so they belong in a thread.
"""

import math
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import sqlalchemy as sa
from google.protobuf.message import Message

from tensormill import targets
from tensormill.common.messages import is_from_a_later_release
from tensormill.errors import Error, InputError
from tensormill.inputs.specs import ENDED, is_job_id
from tensormill.store.blobs import LostBlob
from tensormill.v1 import jobs_pb2 as pb
from tensormill.v1.stages_pb2 import Blob
from tensormill_gateway import validation
from tensormill_gateway.receiving import limited, receive
from tensormill_gateway.refusals import DiskFull, Lost, NotFound, TooLarge, Unavailable, WrongState
from tensormill_gateway.running.checks import Checks
from tensormill_gateway.stores import tables
from tensormill_gateway.stores.jobs import Jobs, lacks, require_compile
from tensormill_gateway.stores.tokens import Tokens
from tensormill_gateway.stores.workers import Workers

MAX_WAIT_SECONDS = 3600
_QUIET_SECONDS = 10
# A re-run that changes the first of these must not keep the others.
_GOES_WITH = {
    "model": ("external_data", "expected", "choices"),
    "shapes": ("more_shapes",),
    "inputs": ("expected",),
    "target": ("choices",),
    "precision": ("choices",),
}


@dataclass(frozen=True)
class Service:
    jobs: Jobs
    workers: Workers
    tokens: Tokens
    checks: Checks
    max_upload_bytes: int

    def submit(self, team: str, spec: pb.JobSpec, key: str) -> pb.Job:
        job = pb.Job(spec=validation.job_spec(spec))
        spec.file_names.pop("model", None)  # a repeat need not call the model's file the same
        return self._create(team, job, key, spec)

    def rerun(
        self, team: str, id: str, changes: pb.JobSpec, fields: Collection[str], key: str
    ) -> pb.Job:
        """Start a job like an earlier one, with `fields` taken from `changes`."""
        require_compile(earlier := self.jobs.get(team, id))
        baseline = earlier.spec.baseline
        fields = {*fields, *(other for name in fields for other in _GOES_WITH.get(name, ()))}
        for role in fields & earlier.spec.file_names.keys():
            if getattr(changes, role) != getattr(earlier.spec, role):
                del earlier.spec.file_names[role]  # a name's suffix says how the file is read
        for name in pb.JobSpec.DESCRIPTOR.fields_by_name:
            if name != "file_names":  # those of the files that stay are still right
                (earlier.spec if name in fields else changes).ClearField(name)
        earlier.spec.MergeFrom(changes)
        job = pb.Job(spec=validation.job_spec(earlier.spec), parent=id)
        if is_job_id(baseline) and job.spec.baseline == baseline:  # that job may have gone
            job.baseline_bundle.CopyFrom(earlier.baseline_bundle)
        return self._create(team, job, key, earlier.spec)

    def run(self, team: str, id: str, wanted: pb.RunSpec, key: str) -> pb.Job:
        built = self._built(team, id)
        spec = pb.JobSpec(
            name=built.spec.name,
            target=built.spec.target,
            precision=built.spec.precision,
            inputs=validation.digest(wanted.inputs, "inputs"),
            wait_for_device=wanted.wait_for_device,
        )
        obstacle = None
        if not spec.wait_for_device and not self.workers.running(team, spec.target):
            obstacle = WrongState(
                f"the service has no worker that runs {spec.target}",
                "start `tensormill worker` on such a machine, or ask to wait for a device",
            )
        job = pb.Job(kind=pb.Job.RUN, spec=spec, parent=id, bundle=built.bundle)
        return self._create(team, job, key, wanted, obstacle)

    async def get(self, team: str, id: str, wait: float) -> pb.Job:
        if math.isnan(wait) or not 0 <= wait <= MAX_WAIT_SECONDS:
            raise InputError(f"wait is {wait:g}", f"give seconds from 0 to {MAX_WAIT_SECONDS}")
        return await self.jobs.signals.until(
            f"end {id}", lambda: self.jobs.get(team, id), lambda job: job.state in ENDED, wait
        )

    async def watch(self, team: str, id: str, after: int) -> AsyncIterator[pb.JobEvent | None]:
        """Yield a job's events, and None now and then while nothing happens."""
        signals, ended = self.jobs.signals, False
        while not ended:
            if signals.closed:
                raise Unavailable("the gateway is stopping", "watch again from the last event")
            events, ended = await signals.until(
                f"event {id}", partial(self.jobs.events, team, id, after), any, _QUIET_SECONDS
            )
            for event in events:
                after = event.sequence
                yield event
            if not events and not ended:
                yield None

    def cancel(self, team: str, id: str) -> pb.Job:
        self.jobs.get(team, id)
        self.jobs.end(id, pb.Job.CANCELLED, Error(f"job {id} was cancelled"), "cancelled")
        return self.jobs.get(team, id)

    def delete(self, team: str, id: str) -> None:
        if self.jobs.get(team, id).state not in ENDED:
            raise WrongState(f"job {id} has not ended", "cancel it first")
        self.jobs.delete([id])

    def download(self, team: str, id: str, what: str) -> tuple[Blob, Iterator[bytes]]:
        """Return a job's blob and its content. `what` is "bundle" or "outputs"."""
        job = self.jobs.get(team, id)
        blob: Blob = getattr(job, what)
        if not blob.sha256:
            raise lacks(job, what)
        return blob, self.content(team, blob.sha256)

    def content(self, team: str, digest: str) -> Iterator[bytes]:
        """Return a blob's chunks. The first is read now, while there is still a status to give."""

        def chunks() -> Iterator[bytes]:
            try:
                yield from self.jobs.blobs.read(team, digest)
            except LostBlob:
                raise Lost(
                    "the service's blob store has lost or damaged that file", "re-run the job"
                ) from None

        rest = chunks()
        return chain([next(rest)], rest)

    def find_blob(self, team: str, digest: str) -> Blob:
        if blob := self.jobs.blobs.find(team, validation.digest(digest, "the blob's name")):
            return blob
        raise NotFound(f"the service does not have the blob {digest}", "upload it")

    def too_large(self) -> TooLarge:
        return TooLarge(
            f"the upload is over the service's limit of {self.max_upload_bytes / 1e9:g} GB",
            "have its --max-upload-gb raised, or compile on your own machine",
        )

    async def upload(
        self, team: str, chunks: AsyncIterator[bytes], digest: str, job: str | None = None
    ) -> Blob:
        """Store an upload. It must match `digest`, unless that is empty."""
        digest = digest and validation.digest(digest, "the blob's name")
        chunks = limited(chunks, self.max_upload_bytes, self.too_large())
        return await receive(chunks, self.jobs.blobs.upload(team, job, digest))

    def targets(self, team: str) -> pb.TargetList:
        workers, listed = self.workers.serving(team), pb.TargetList()
        for target in targets.all_targets():
            listed.targets.add(
                name=target.name,
                summary=target.summary,
                precisions=target.precisions,
                tested=target.tested,
                workers=sum(any(target.name in d.targets for d in w.devices) for w in workers),
            )
        return listed

    def check_readiness(self) -> None:
        """Raise unless requests can be answered, even if only to delete jobs."""
        self.jobs.database.rows(sa.select(tables.settings.c.name).limit(1))

    def check_health(self) -> None:
        """Raise unless a new job could run."""
        self.check_readiness()
        for whose, store in ("database", self.jobs.database), ("blob store", self.jobs.blobs):
            if store.space.is_full():
                raise Unavailable(str(DiskFull(whose)))
        if not self.jobs.blobs.can_be_reached():
            raise Unavailable("the service cannot reach its blob store", "see the gateway's log")

    def _built(self, team: str, id: str) -> pb.Job:
        if not (job := self.jobs.get(team, id)).HasField("bundle"):
            raise lacks(job, "bundle")
        return job

    def _create(
        self, team: str, job: pb.Job, key: str, asked: Message, obstacle: Error | None = None
    ) -> pb.Job:
        if is_from_a_later_release(asked):
            raise InputError("the spec has options that this service lacks", "upgrade the service")
        if job.spec.kernels:
            self.tokens.require_author(team, "a job with kernels")
        if job.spec.baseline and not is_job_id(job.spec.baseline):
            self.tokens.require_author(team, "a baseline that is a file and not a job's id")
        elif job.spec.baseline and not job.baseline_bundle.sha256:
            try:
                job.baseline_bundle.CopyFrom(self._built(team, job.spec.baseline).bundle)
            except (NotFound, WrongState) as error:
                obstacle = type(error)(f"the baseline cannot be used: {error}")
        validation.short(key, "the idempotency key")
        return self.jobs.create(
            team, job, key, asked.SerializeToString(deterministic=True), obstacle
        )
