"""This module defines `tensormill toolchain`."""

from typing import Annotated

import typer

from tensormill.cli import display
from tensormill.cli.options import JsonOption
from tensormill.errors import InputError
from tensormill.targets import toolchains

app = typer.Typer(no_args_is_help=True, help="Install the vendors' tools that some targets need.")
_NAMES = f"One of {', '.join(toolchains.TOOLCHAINS)}."


def _named(name: str) -> toolchains.Toolchain:
    if not (toolchain := toolchains.TOOLCHAINS.get(name.partition(":")[0])):
        raise InputError(
            f"there is no toolchain {name!r}", f"choose from {', '.join(toolchains.TOOLCHAINS)}"
        )
    return toolchain


@app.command()
def path(name: Annotated[str, typer.Argument(help=_NAMES)]) -> None:
    """Print the folder that has a toolchain's programs."""
    if not (toolchain := _named(name)).installed():
        raise InputError(
            f"{toolchain.name} is not installed", toolchain.advice.removesuffix(" there")
        )
    typer.echo(toolchain.home / "bin")


@app.command()
def install(
    name: Annotated[str, typer.Argument(help=_NAMES)],
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The Python to make its environment with.")
    ] = None,
) -> None:
    """Download a vendor's pinned tools into an environment of their own."""
    toolchain = _named(name)
    with display.progress(f"installing {toolchain.summary}"):
        toolchain.install(python)
    display.table(f"{toolchain.name} is in {toolchain.home}", [[pin] for pin in toolchain.pins])


@app.command("list")
def list_toolchains(json: JsonOption = False) -> None:
    """Show which are installed."""
    rows = [
        {"name": x.name, "summary": x.summary, "installed": bool(x.installed()), "pins": x.pins}
        for x in toolchains.TOOLCHAINS.values()
    ]
    if json:
        display.json(rows)
    else:
        states = ("not installed", "installed")
        display.table("", ((x["name"], x["summary"], states[bool(x["installed"])]) for x in rows))
