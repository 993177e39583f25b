"""The `tensormill` command."""

import os
import signal
import sys
from importlib.metadata import entry_points

import typer

from tensormill.cli import display, jobs, toolchain
from tensormill.cli.commands import app
from tensormill.errors import Error
from tensormill.versions import require_compiler


def main() -> None:
    # Leaving by an exception removes partial files and stops the child processes.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:  # so that nohup still works
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        _run()
    except Error as error:
        display.error(error)
        sys.exit(error.exit_code)


def _add_commands() -> None:
    """The services' commands come as entry points, since the client has only some of them."""
    app.add_typer(jobs.app, name="jobs")
    app.add_typer(toolchain.app, name="toolchain")
    points = entry_points(group="tensormill.commands")
    for point in sorted(points, key=lambda point: point.name):
        if isinstance(command := point.load(), typer.Typer):
            app.add_typer(command, name=point.name)
        else:
            app.command(point.name)(command)
    if sys.argv[1:2] in (["serve"], ["stage"], ["tokens"]):
        require_compiler("run a service")


def _run() -> None:
    _add_commands()
    try:
        try:
            app(prog_name="tensormill")
        finally:
            sys.stdout.flush()
    except OSError as error:
        # Python would try the write again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise Error(f"cannot write the results: {error}", "check where they go") from None
