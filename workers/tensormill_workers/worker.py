"""This module asks a gateway for work, and does one piece of it at a time."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from google.protobuf.empty_pb2 import Empty

from tensormill.client.connection import Connection, Outage
from tensormill.common import limits
from tensormill.common.messages import blobs_in, to_dict
from tensormill.errors import Error, InputError
from tensormill.pipeline import stages
from tensormill.pipeline.cancellation import Cancellation, Cancelled
from tensormill.pipeline.children import Child, Limits, Pool
from tensormill.pipeline.failures import Crash, Interrupted, failed
from tensormill.serving import logs
from tensormill.serving.logs import log
from tensormill.store.blobs import LostBlob
from tensormill.v1.stages_pb2 import ChildCall, Outcome
from tensormill.v1.workers_pb2 import Announcement, Lease
from tensormill_workers import devices

# Seconds of an outage to sit out within a lease. A longer one ends the lease anyway.
PATIENCE = 10.0
# This is also how soon a cancel is noticed.
_RENEW_SECONDS = 0.5
_REFUSED_FOR_GOOD = ("unauthenticated", "forbidden", "input")


class Worker:
    def __init__(self, connection: Connection, name: str, child_limits: Limits) -> None:
        self._connection = connection
        self._announcement = Announcement(
            key=secrets.token_hex(16),
            name=limits.fitted_name(name),
            devices=devices.discover(is_confined=child_limits.confinement is not None),
        )
        running = [stage.name for stage in stages.BY_NAME.values() if stage.runs_binaries]
        self._pool = Pool(child_limits, running)

    def serve(self) -> None:
        """Take work until the process is interrupted, or the gateway refuses it."""
        offered = (name for device in self._announcement.devices for name in device.targets)
        log.info("offering %s to %s", ", ".join(offered), self._connection.url)
        try:
            while True:
                self._pool.warm()
                if (lease := self._next_lease()).id:
                    with logs.about(lease.call.job):
                        self._work(lease)
        finally:
            self._pool.close()
            goodbye = self._connection.stream(
                "POST", "/v1/workers:leave", json=to_dict(self._announcement), timeout=2
            )
            with suppress(Error), goodbye:
                pass

    def _next_lease(self) -> Lease:
        waiting = False
        while True:
            try:
                lease = self._connection.call(
                    "POST", "/v1/leases", Lease, self._announcement, timeout=15
                )
            except Error as error:
                if error._kind in _REFUSED_FOR_GOOD:
                    raise
                if not waiting:
                    log.warning("%s; trying again until it answers", str(error).splitlines()[0])
                waiting = True
                time.sleep(1)
                continue
            if waiting:
                log.info("the gateway answers again")
            return lease

    def _work(self, lease: Lease) -> None:
        log.info("%s started", lease.call.stage)
        try:
            with self._renewing(lease) as cancellation:
                outcome = self._outcome(lease, cancellation)
                self._connection.call("POST", f"/v1/leases/{lease.id}:finish", Empty, outcome)
            log.info("%s %s", lease.call.stage, "failed" if outcome.failure.message else "ended")
        except Cancelled:
            log.info("%s stopped, since it is no longer wanted", lease.call.stage)
        except Error as error:
            log.warning("cannot give the result back: %s", str(error).splitlines()[0])

    def _outcome(self, lease: Lease, cancellation: Cancellation) -> Outcome:
        try:
            lock_file = devices.lock_file()  # first, since a child can open only what is there
            with self._pool.child(lease.call.team) as child, cancellation.stopping(child.kill):
                return self._answer(lease, child, lock_file)
        except Error as error:  # the child's own failures are in its outcome
            if error._kind == "lost":
                return failed(LostBlob("the blob store has lost a file that the device needs"))
            if error._kind == "too-large":
                return failed(Error(f"the outputs cannot be sent back: {error}"))
            if isinstance(error, Outage | InputError):
                return failed(Interrupted(f"a worker could not move a blob: {error}"))
            return failed(error)
        except OSError as error:
            cause = f"the worker {self._announcement.name!r} cannot keep its files: {error}"
            return failed(Crash(cause, "free some space there, or set its TMPDIR"))

    def _answer(self, lease: Lease, child: Child, lock_file: str) -> Outcome:
        call, path = lease.call, f"/v1/leases/{lease.id}/blobs"
        stage = stages.BY_NAME.get(call.stage)
        if stage is None or not stage.runs_binaries:
            raise Interrupted(f"a worker is of an earlier release, with no stage {call.stage!r}")
        with child.scratch() as blobs:
            for blob in blobs_in(stage.request.FromString(call.request)):
                with blobs.path(blob.sha256).open("w+b") as file:
                    self._connection.download(f"{path}/{blob.sha256}", blob, file)
            asked = ChildCall(call=call, blob_folder=str(blobs.folder), lock_file=lock_file)
            outcome = child.call(asked)
            for blob in blobs_in(stage.reply.FromString(outcome.reply)):
                with blobs.path(blob.sha256).open("rb") as file:
                    self._connection.upload(f"{path}/{blob.sha256}", file, blob.size)
        return outcome

    @contextmanager
    def _renewing(self, lease: Lease) -> Iterator[Cancellation]:
        cancellation, done = Cancellation(), threading.Event()

        def renew() -> None:
            while not done.wait(_RENEW_SECONDS):
                try:
                    self._connection.call("POST", f"/v1/leases/{lease.id}:renew", Empty, timeout=5)
                except Error:
                    cancellation.cancel()
                    return

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield cancellation
        finally:
            done.set()
