"""This module defines the commands for jobs on a service."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from tensormill.api import Build
from tensormill.cli import display
from tensormill.cli.compiling import Options, with_options
from tensormill.cli.delivery import Delivery
from tensormill.cli.options import (
    CaFileOption,
    JsonOption,
    ReportOption,
    SaveTableOption,
    ServerOption,
    SummaryOption,
    TokenOption,
    WaitForDeviceOption,
    check_output,
)
from tensormill.client.job import Job
from tensormill.client.service import Client
from tensormill.common.files import write_npz
from tensormill.errors import InputError

app = typer.Typer(no_args_is_help=True, help="List and manage the jobs on a service.")
JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]


def connect(server: str | None, token: str | None, ca_file: Path | None) -> Client:
    client = Client(server, token, ca_file=ca_file)
    client._connection.on_outage = display.warn
    return client


def follow(job: Job, owned: bool) -> Build:
    """Show a job's progress until it ends. Leaving early cancels it, if it is ours."""
    try:
        display.note(f"job {job.id} on {job._connection.url}")
        with display.progress("queued") as progress:
            for event in job._events():
                if event.delay:
                    display.note(event.message)
                elif event.HasField("timing"):
                    progress(event.timing.name, event.timing)
                elif event.stage:
                    progress(event.stage, None)
    except (KeyboardInterrupt, SystemExit):
        if owned and job._abandon():
            display.note(f"job {job.id} is cancelled")
        else:
            display.note(f"job {job.id} goes on: `tensormill jobs cancel {job.id}` stops it")
        raise
    return job.wait()


@app.command("list")
def list_jobs(
    state: Annotated[
        list[str] | None, typer.Option(help="Only jobs in this state. Repeatable.")
    ] = None,
    target: Annotated[str, typer.Option(help="Only jobs for this target or family.")] = "",
    name: Annotated[str, typer.Option(help="Only jobs whose name contains this.")] = "",
    precision: Annotated[str, typer.Option(help="Only jobs of this precision.")] = "",
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The most jobs to show.")] = 20,
    server: ServerOption = None,
    token: TokenOption = None,
    ca_file: CaFileOption = None,
    json: JsonOption = False,
) -> None:
    """List your team's jobs, newest first."""
    jobs = connect(server, token, ca_file).jobs(state or (), target, name, precision)
    (display.json if json else display.jobs)(list(islice(jobs, limit)))


@app.command()
def show(
    job: JobArgument,
    server: ServerOption = None,
    token: TokenOption = None,
    ca_file: CaFileOption = None,
    json: JsonOption = False,
) -> None:
    """Show a job's state, its stages and its error."""
    status = connect(server, token, ca_file).job(job).status()
    (display.json if json else display.job)(status)


@app.command()
def cancel(
    job: JobArgument,
    server: ServerOption = None,
    token: TokenOption = None,
    ca_file: CaFileOption = None,
    json: JsonOption = False,
) -> None:
    """Stop a job."""
    found = connect(server, token, ca_file).job(job)
    found.cancel()
    if (status := found.status())["state"] != "CANCELLED":
        display.note("the job had already ended")
    (display.json if json else display.job)(status)


@app.command()
def delete(
    job: JobArgument,
    server: ServerOption = None,
    token: TokenOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Remove a job that has ended, with its report and its bundle."""
    connect(server, token, ca_file).job(job).delete()


@app.command()
def download(
    job: JobArgument,
    output: Annotated[
        str, typer.Option("--output", "-o", help="The .mill file to write, or a run's .npz.")
    ],
    save_table: SaveTableOption = None,
    report: ReportOption = None,
    summary: SummaryOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    ca_file: CaFileOption = None,
    json: JsonOption = False,
) -> None:
    """Wait for a job and save its result. It exits as `compile` does."""
    (delivery := Delivery(output, save_table, report, summary, json)).check({})
    found = connect(server, token, ca_file).job(job)
    status = found.status()
    if status["kind"] == "COMPILE":
        spec = status["spec"]
        delivery.deliver(lambda: follow(found, owned=False), spec["name"], spec["verify"])
        return
    write_npz(output, results := found._outputs())
    if json:
        display.json(found.status())
    else:
        display.written(results, output)


@app.command()
@with_options
def rerun(
    job: JobArgument,
    output: Annotated[str, typer.Option("--output", "-o", help="The .mill file to write.")],
    options: Options,
    save_table: SaveTableOption = None,
    report: ReportOption = None,
    summary: SummaryOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    ca_file: CaFileOption = None,
    json: JsonOption = False,
) -> None:
    """Compile a job's model again. Options of `compile` that are not given stay as they were."""
    (delivery := Delivery(output, save_table, report, summary, json)).check(options)
    again = connect(server, token, ca_file).job(job).rerun(**options)
    spec = again.status()["spec"]
    delivery.deliver(lambda: follow(again, owned=True), spec["name"], spec["verify"])


@app.command()
def run(
    job: JobArgument,
    output: Annotated[str, typer.Option("--output", "-o", help="The .npz file to write.")],
    inputs: Annotated[
        Path | None, typer.Option(help="An .npz with an array for each input.")
    ] = None,
    wait_for_device: WaitForDeviceOption = False,
    server: ServerOption = None,
    token: TokenOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Run a job's bundle once, on one of the service's workers."""
    check_output(output, inputs)
    found = connect(server, token, ca_file).job(job)
    found._succeeded(None)
    if not inputs and found._report()["inputs"]:
        raise InputError("the model takes inputs", "give them with --inputs FILE.npz")
    write_npz(output, results := found.run(inputs or {}, wait_for_device=wait_for_device))
    display.written(results, output)
