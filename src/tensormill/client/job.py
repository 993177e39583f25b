"""This module defines `tensormill.Job`."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from google.protobuf.empty_pb2 import Empty

from tensormill import targets
from tensormill.api import Build
from tensormill.client.uploads import scratch_folder, uploading
from tensormill.common.files import read_npz
from tensormill.common.messages import from_dict, to_dict
from tensormill.errors import Error, InputError, ReportedError, of_kind
from tensormill.inputs import specs
from tensormill.inputs.specs import ENDED, Inputs
from tensormill.store.arrays import put_arrays
from tensormill.tensors import Tensors, numeric_arrays
from tensormill.v1 import jobs_pb2 as pb
from tensormill.v1.report_pb2 import Report

if TYPE_CHECKING:
    from tensormill.client.connection import Connection

# Proxies often give up on a request after a minute.
_POLL_SECONDS = 30.0


def target_for_service(target: str, precision: object) -> str:
    """`cpu` is the caller's processor. The service judges every other name."""
    family = targets.families().get(specs.text("target", target))
    return family.default_for(str(precision)).name if family else target


class Job:
    """This is a job on a service, from `Client.submit` or `Client.job`."""

    def __init__(self, connection: "Connection", id: str) -> None:
        if not specs.text("the job's id", id).strip(". ") or "/" in id:
            raise InputError(f"the job's id is {id!r}", "`tensormill jobs list` shows the ids")
        self._connection, self.id = connection, id.strip()
        self._path = f"/v1/jobs/{quote(self.id, safe='')}"

    def __repr__(self) -> str:
        return f"<tensormill.Job {self.id} on {self._connection.url}>"

    def status(self) -> dict[str, Any]:
        """Return the job as the REST API gives it, with `state` and `error`."""
        return to_dict(self._get())

    def events(self) -> Iterator[dict[str, Any]]:
        """Yield every event so far, and then each as it happens, until the job ends."""
        return map(to_dict, self._events())

    def wait(self, timeout: float | None = None) -> Build:
        """Return the build, once the job ends. A job that failed raises what `compile` would have.

        Raises:
            TimeoutError: It had not ended after `timeout` seconds. It goes on.
        """
        job = self._succeeded(timeout)
        report = self._report()
        with scratch_folder() as folder:
            with (folder / "bundle").open("w+b") as file:
                self._connection.download(f"{self._path}/bundle", job.bundle, file)
            return Build(folder / "bundle", report)

    def cancel(self) -> None:
        """Stop the job. One that has ended stays as it is."""
        self._connection.call("POST", f"{self._path}:cancel", pb.Job)

    def delete(self) -> None:
        """Remove a job that has ended, with its report and its bundle."""
        self._connection.call("DELETE", self._path, Empty)

    def rerun(self, *, idempotency_key: str | None = None, **options: Any) -> "Job":
        """Start a job on the same model. `options` are those of `Client.submit` to change."""
        if "target" in options:
            precision = options.get("precision") or self._get().spec.precision
            options["target"] = target_for_service(options["target"], precision)
        spec = specs.spec_of(options)
        if isinstance(options.get("kernels"), Mapping):
            raise InputError(
                "a re-run has no model to trace kernels for", "give a file from tile.save"
            )
        with uploading(self._connection) as uploads:
            specs.add_files(spec, options, uploads)
            given = to_dict(spec)
            implied = [key for key in ("file_names", "more_shapes", "chip") if given.get(key)]
            body = {
                key: given.get(key)
                for key in (*options, *implied)
                if key not in spec.target_options
            }
            # Of these tables, only the keys that are given change.
            keys = {x: options.get(x) or () for x in ("preprocess", "fpga")}
            for table, own in (keys | {"target_options": spec.target_options}).items():
                if own:
                    changes = {key: given[table].get(key) for key in own}
                    body[table] = self.status()["spec"].get(table, {}) | changes
            job = uploads.submit(f"{self._path}:rerun", body, idempotency_key)
        return Job(self._connection, job.id)

    def run(
        self, inputs: Inputs, *, wait_for_device: bool = False, timeout: float | None = None
    ) -> Tensors:
        """Run the job's bundle on a worker, and give the outputs by name.

        Args:
            inputs: Arrays by name, or an `.npz`.
            wait_for_device: With no worker for the target, wait for one and do not refuse.
            timeout: Seconds after which the run is cancelled, and `TimeoutError` is raised.
        """
        self._succeeded(timeout)
        with uploading(self._connection) as uploads:
            spec = pb.RunSpec(
                inputs=put_arrays(uploads, specs.input_arrays(inputs)).sha256,
                wait_for_device=bool(wait_for_device),
            )
            run = Job(self._connection, uploads.submit(f"{self._path}:run", to_dict(spec), None).id)
        try:
            return run._outputs(timeout)
        except (KeyboardInterrupt, SystemExit, TimeoutError):
            run._abandon()
            raise

    def _abandon(self) -> bool:
        """Cancel if that can be done at once, for a caller that is on its way out."""
        with suppress(Error), self._connection.stream("POST", f"{self._path}:cancel", timeout=3):
            return True
        return False

    def _get(self, wait: float = 0) -> pb.Job:
        return self._connection.call("GET", self._path, pb.Job, params={"wait": f"{wait:.3f}"})

    def _report(self) -> dict[str, Any]:
        return to_dict(self._connection.call("GET", f"{self._path}/report", Report))

    def _outputs(self, timeout: float | None = None) -> Tensors:
        job = self._succeeded(timeout)
        with scratch_folder() as folder:
            with (folder / "outputs").open("w+b") as file:
                self._connection.download(f"{self._path}/outputs", job.outputs, file)
            outputs = read_npz(folder / "outputs", "the outputs")
        return outputs | numeric_arrays(outputs)  # in the model's order

    def _succeeded(self, timeout: float | None) -> pb.Job:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            job = self._get(max(min(deadline - time.monotonic(), _POLL_SECONDS), 0))
            if job.state in ENDED:
                break
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {self.id} has not ended after {timeout} s")
        if job.state == pb.Job.SUCCEEDED:
            return job
        error = of_kind(job.error_kind, job.error)
        if isinstance(error, ReportedError):
            error.report = self._report()
        error.exit_code = job.exit_code  # which a later release may have more of
        raise error

    def _events(self) -> Iterator[pb.JobEvent]:
        from tensormill.client.connection import Outage

        last = 0
        while True:
            self._get()  # which sits out an outage
            try:
                query = {"after": last}
                with self._connection.stream("GET", f"{self._path}/events", params=query) as stream:
                    for data in _data_of_events(stream.iter_bytes()):
                        event = from_dict(pb.JobEvent, data, "an event", strict=False)
                        last = event.sequence
                        yield event
                        if event.state in ENDED:
                            return
            except Outage:
                pass
            time.sleep(0.2)


def _data_of_events(chunks: Iterator[bytes]) -> Iterator[Any]:
    pending = b""
    for chunk in chunks:
        *lines, pending = (pending + chunk).split(b"\n")
        yield from (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))
