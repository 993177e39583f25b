"""This module puts the commands together, runs one, and turns its errors into exit codes."""

import copy
import os
import signal
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from tensormill.cli import display, hardware, jobs, toolchain
from tensormill.cli.commands import app
from tensormill.common.plugins import plugins
from tensormill.common.versions import require_compiler
from tensormill.errors import Error, InputError


class _Command(TyperCommand):
    """This command refuses a flag that is given two values, where Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        collecting = copy.copy(self)
        collecting.params = [copy.copy(param) for param in self.params]
        single = [x for x in collecting.params if isinstance(x, TyperOption) and not x.multiple]
        for option in single:
            option.multiple = True
        given = collecting.make_parser(ctx).parse_args(list(args))[0]
        for option in single:
            if len(values := list(dict.fromkeys(given.get(option.name or "", ())))) > 1:
                flag = option.opts[0]
                raise InputError(
                    f"{flag} and {option.secondary_opts[0]} are both given"
                    if option.secondary_opts
                    else f"{flag} is given twice, as {values[0]!r} and {values[1]!r}",
                    "leave one of them out",
                )
        return super().parse_args(ctx, args)


def add_commands() -> None:
    """Add every command. The services' come as entry points, since the client has only some."""
    app.command()(hardware.hardware)
    app.add_typer(jobs.app, name="jobs")
    app.add_typer(toolchain.app, name="toolchain")
    for point in plugins("commands").values():
        if isinstance(command := point.load(), typer.Typer):
            app.add_typer(command, name=point.name)
        else:
            app.command(point.name)(command)
    for group in app, *(info.typer_instance for info in app.registered_groups):
        for info in group.registered_commands if group else ():
            info.cls = _Command


def run() -> None:
    # Leaving by an exception removes partial files and stops the child processes.
    # A gateway's own process has none yet, and an exception in its imports would print a trace.
    for ending in () if sys.argv[-1] == "--supervised" else (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:  # so that nohup still works
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        if sys.argv[1:2] in (["serve"], ["stage"], ["tokens"]):
            require_compiler("run a service")
        _run_and_flush()
    except Error as error:
        display.error(error)
        sys.exit(error.exit_code)


def _run_and_flush() -> None:
    try:
        try:
            app(prog_name="tensormill")
        finally:
            sys.stdout.flush()
    except OSError as error:
        # Python would try the write again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise Error(f"cannot write the results: {error}", "check where they go") from None
