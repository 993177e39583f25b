"""This module makes one attempt at a job, from its first stage to its result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from tensormill.errors import Error, ReportedError
from tensormill.pipeline import stages
from tensormill.pipeline.cached import Cached, Entries, Versioned
from tensormill.pipeline.evaluating import not_run
from tensormill.pipeline.flow import Pipeline
from tensormill.pipeline.plan import Plan
from tensormill.pipeline.stages import Reply, Request, Result, Stage
from tensormill.store.blobs import LostBlob
from tensormill.v1.jobs_pb2 import Job, JobSpec
from tensormill.v1.report_pb2 import Race, Report, StageTime
from tensormill.v1.stages_pb2 import Blob, MeasureReply, RunRequest, TuneReply, TuneRequest
from tensormill_gateway.running.devices import NoWorker, OnDevices
from tensormill_gateway.running.stage_servers import OnServers, StageServer
from tensormill_gateway.running.work import Errand, MustWait, Work
from tensormill_gateway.stores.jobs import Edit
from tensormill_gateway.stores.records import TeamRecords
from tensormill_gateway.stores.summaries import summarize
from tensormill_gateway.stores.tables import A_WORKER
from tensormill_gateway.stores.workers import Workers


@dataclass(frozen=True)
class Resources:
    """This class holds the servers, the workers and the cache that any job's stages run on."""

    servers: Mapping[str, StageServer]
    workers: Workers
    entries: Entries
    cache_secret: str

    def cached(self, inner: Versioned, errand: Errand) -> Cached:
        """Wrap an executor in the cache, in which each team has entries of its own."""
        secret = f"{self.cache_secret} {errand.team}".encode()
        return Cached(inner, self.entries, errand.holds, secret)


@dataclass(frozen=True)
class Attempt:
    resources: Resources
    work: Work

    def make(self) -> None:
        """Take the job to its end, or raise."""
        if self.work.job.kind == Job.RUN:
            self._run()
        else:
            self._compile()

    def _execute(self, stage: Stage[Request, Reply], request: Request) -> Result[Reply]:
        resources, work = self.resources, self.work
        inner = (
            OnDevices(resources.workers, work)
            if stage.runs_binaries
            else OnServers(resources.servers, work)
        )
        try:
            result = resources.cached(inner, work)(stage, request)
        except NoWorker as error:
            job = work.job
            if stage.name == stages.RACE.name:
                return Result(cast(Reply, Race(detail=str(error))))
            is_of_a_level = getattr(request, "level", "") and resources.workers.running(
                work.team, job.spec.target
            )
            if job.spec.wait_for_device and not is_of_a_level:
                raise MustWait(
                    A_WORKER, f"waiting for a worker that runs {job.spec.target}"
                ) from None
            if job.device_failure:
                cause = f"{job.device_failure}, and now {error}"
                raise Error(cause, "re-run the job when a worker is there") from None
            if stage.name == stages.TUNE.name:
                return Result(cast(Reply, TuneReply(comparison=not_run(str(error)).comparison)))
            if stage.name == stages.MEASURE.name:
                return Result(cast(Reply, MeasureReply(detail=str(error))))
            if stage.name != stages.EVALUATE.name:
                raise
            return Result(cast(Reply, not_run(str(error))))
        if isinstance(request, TuneRequest):  # or the job would keep a bundle for each round
            work.store.blobs.release(work.team, request.candidate.sha256, work.job.id)
        return result

    def _source(self, digest: str) -> Blob:
        if blob := self.work.hold(digest):
            return blob
        raise Error(
            "the service's blob store has lost or damaged a file that the job needs",
            "submit the model again, which uploads it again",
        )

    def _compile(self) -> None:
        job, records = self.work.job, TeamRecords(self.resources.workers, self.work.team)
        (spec := JobSpec()).CopyFrom(job.spec)
        spec.baseline = job.baseline_bundle.sha256 or spec.baseline
        pipeline = Pipeline(self._execute, self.work.progress, records)
        try:
            bundle = pipeline.build(Plan(spec, self._source))
        except ReportedError as error:
            with self.work.editing() as edit:
                _attach(edit, pipeline.report)
                if pipeline.bundle.sha256:
                    edit.job.rejected_bundle.CopyFrom(pipeline.bundle)
                edit.end(Job.FAILED, error)
            return
        if not self.work.store.blobs.is_intact(self.work.team, bundle.sha256):
            raise LostBlob("the blob store has lost or damaged the cached bundle")
        with self.work.editing() as edit:
            _attach(edit, pipeline.report)
            edit.job.bundle.CopyFrom(bundle)
            edit.end(Job.SUCCEEDED)

    def _run(self) -> None:
        job, pipeline = self.work.job, Pipeline(self._execute, self.work.progress)
        bundle, inputs = self._source(job.bundle.sha256), self._source(job.spec.inputs)
        reply = pipeline.run(stages.RUN, RunRequest(bundle=bundle, inputs=inputs))
        with self.work.editing() as edit:
            edit.job.outputs.CopyFrom(reply.outputs)
            edit.job.device, edit.job.ran_on = reply.device, reply.ran_on
            if reply.latency_seconds:
                edit.job.latency_seconds = reply.latency_seconds
            edit.end(Job.SUCCEEDED)


def _attach(edit: Edit, report: Report) -> None:
    """Store the report with the job's own timings, which cover its earlier attempts too."""
    timings: dict[str, StageTime] = {timing.name: timing for timing in edit.job.stages}
    for timing in report.stages:
        timing.CopyFrom(timings[timing.name])
    summarize(edit.job, report)
    edit.columns["report"] = report.SerializeToString()
