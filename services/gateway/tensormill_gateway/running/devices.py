"""This module defines an executor that has a worker run a job's bundle."""

import threading
import time
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from tensormill.checks.compare import FAILED
from tensormill.common.messages import blobs_in
from tensormill.errors import Error
from tensormill.pipeline.failures import Crash, Interrupted, TimeLimit, reply_of
from tensormill.pipeline.stages import RACE, Reply, Request, Result, Stage
from tensormill.v1.stages_pb2 import EvaluateReply, Outcome
from tensormill_gateway.running.work import MustWait, Work
from tensormill_gateway.signals import LOOK_AGAIN_SECONDS
from tensormill_gateway.stores.tables import ITS_TASK
from tensormill_gateway.stores.workers import Workers

# Seconds before a job whose task no worker has taken is set aside. The task keeps its place.
_PATIENCE = 5.0


class NoWorker(Error):
    def __init__(self, target: str) -> None:
        super().__init__(f"the service has no worker that runs {target}")


@dataclass(frozen=True)
class OnDevices:
    workers: Workers
    work: Work

    def versions(self, stage: Stage[Request, Reply]) -> list[str]:
        return sorted(set(self._able(self.work.job.spec.target).values()))

    def __call__(self, stage: Stage[Request, Reply], request: Request) -> Result[Reply]:
        target = getattr(request, "level", "") or self.work.job.spec.target
        work, able = self.work, self._able(target)
        shunned = work.shunned if able.keys() - work.shunned else set()
        call = stage.call(request, work.job.id, work.team)
        id = self.workers.offer(work.team, target, call, shunned)
        task = self._outcome_of(id, target)
        try:
            reply = stage.reply.FromString(reply_of(Outcome.FromString(task.outcome)))
            if not all(map(work.holds, blobs_in(reply))):
                raise Crash("a worker's answer names a blob that it did not send")
        except (DecodeError, Error) as error:
            is_crash = isinstance(error, Crash | DecodeError | TimeLimit)
            if is_crash and stage.name != RACE.name:  # there, ONNX Runtime is the suspect
                work.note_device_failure(str(error))
            work.shunned.add(task.worker)
            self.workers.withdraw(id)
            if is_crash:
                raise Crash(str(error)) from None  # the device may be to blame, so try again
            raise
        if isinstance(reply, EvaluateReply) and reply.comparison.verdict == FAILED:
            work.note_device_failure(f"the binary failed its check: {reply.comparison.detail}")
        return Result(reply, version=task.version)

    def _able(self, target: str) -> dict[str, str]:
        return self.workers.running(self.work.team, target)

    def _outcome_of(self, id: str, target: str) -> Any:
        changed, deadline = threading.Event(), time.monotonic() + _PATIENCE
        listening = self.workers.signals.listening(f"outcome {self.work.job.id}", changed.set)
        with listening, self.work.cancellation.stopping(changed.set):
            while True:
                changed.clear()
                self.work.cancellation.check()
                if (task := self.workers.task(id)) is None:
                    raise Interrupted("its task was withdrawn")
                if task.outcome is not None:
                    return task
                if task.worker is None and not self._able(target):
                    self.workers.withdraw(id)
                    raise NoWorker(target)
                if task.worker is None and time.monotonic() > deadline:
                    raise MustWait(ITS_TASK, f"waiting for a worker that runs {target} to be free")
                changed.wait(LOOK_AGAIN_SECONDS)
