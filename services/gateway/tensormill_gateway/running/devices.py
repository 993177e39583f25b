"""An executor that has a worker run a job's bundle."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from tensormill.errors import Error
from tensormill.messages import blobs_in
from tensormill.pipeline.failures import Crash, Interrupted, TimeLimit, reply_of
from tensormill.pipeline.stages import Reply, Request, Result, Stage
from tensormill.v1.stages_pb2 import Outcome
from tensormill_gateway.refusals import Refusal
from tensormill_gateway.running.work import Work
from tensormill_gateway.signals import LOOK_AGAIN_SECONDS
from tensormill_gateway.stores.workers import Workers


class NoWorker(Error):
    def __init__(self, target: str) -> None:
        super().__init__(f"the service has no worker that runs {target}")


@dataclass(frozen=True)
class OnDevices:
    workers: Workers
    work: Work

    def versions(self, stage: Stage[Request, Reply]) -> list[str]:
        return sorted(set(self._able().values()))

    def __call__(self, stage: Stage[Request, Reply], request: Request) -> Result[Reply]:
        work, able = self.work, self._able()
        if not able:
            raise NoWorker(work.job.spec.target)
        shunned = work.shunned if able.keys() - work.shunned else set()
        call = stage.call(request, work.job.id)
        id = self.workers.offer(work.team, work.job.spec.target, call, shunned)
        try:
            task = self._outcome_of(id)
        finally:
            with suppress(Refusal):  # the job's next claim or its end does that too
                self.workers.withdraw(id)
        try:
            reply = stage.reply.FromString(reply_of(Outcome.FromString(task.outcome)))
            if not all(map(work.holds, blobs_in(reply))):
                raise Crash("a worker's answer names a blob that it did not send")
        except (Crash, DecodeError, Interrupted, TimeLimit) as error:
            work.shunned.add(task.worker)
            if isinstance(error, Interrupted):
                raise
            raise Crash(str(error)) from None  # a device that hangs may be to blame, so try again
        return Result(reply, version=task.version)

    def _able(self) -> dict[str, str]:
        return self.workers.running(self.work.team, self.work.job.spec.target)

    def _outcome_of(self, id: str) -> Any:
        changed = threading.Event()
        listening = self.workers.signals.listening(f"outcome {self.work.job.id}", changed.set)
        with listening, self.work.cancellation.stopping(changed.set):
            while True:
                changed.clear()
                self.work.cancellation.check()
                if (task := self.workers.task(id)) is None:
                    raise Interrupted("its task was withdrawn")
                if task.outcome is not None:
                    return task
                if task.worker is None and not self._able():
                    raise NoWorker(self.work.job.spec.target)
                changed.wait(LOOK_AGAIN_SECONDS)
