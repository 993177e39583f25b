"""This module asks a frontend server to check a model before there is a job for it."""

import asyncio
from dataclasses import dataclass, field

from tensormill.pipeline import stages
from tensormill.pipeline.cancellation import Cancellation
from tensormill.pipeline.plan import Plan
from tensormill.v1.jobs_pb2 import Job, JobSpec
from tensormill.v1.stages_pb2 import Blob, CheckReply, CheckRequest
from tensormill_gateway.refusals import MissingBlob, Unavailable
from tensormill_gateway.running.attempt import Resources
from tensormill_gateway.running.stage_servers import OnServers
from tensormill_gateway.running.work import Errand, MustWait
from tensormill_gateway.stores.jobs import Jobs

# Each keeps one of the threads that requests share.
_AT_ONCE = 4


@dataclass(frozen=True)
class Checks:
    jobs: Jobs
    resources: Resources
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))

    async def check(self, team: str, spec: JobSpec) -> CheckReply:
        """Have a frontend server check a model.

        Cancelling this stops the work on the server too.
        """
        errand = Errand(self.jobs, team, Job(spec=spec), Cancellation())
        async with self._turns:
            try:
                return await asyncio.to_thread(self._ask, errand)
            finally:
                errand.cancellation.cancel()

    def _ask(self, errand: Errand) -> CheckReply:
        def uploaded(digest: str) -> Blob:
            if blob := errand.hold(digest):
                return blob
            raise MissingBlob("the service no longer has the model's file", "choose it again")

        source = Plan(errand.job.spec, uploaded).importing()
        execute = self.resources.cached(OnServers(self.resources.servers, errand), errand)
        try:
            request = CheckRequest(model=source.model, options=source.options)
            return execute(stages.CHECK, request).reply
        except MustWait:
            raise Unavailable("the service's frontend server is down", "try again later") from None
