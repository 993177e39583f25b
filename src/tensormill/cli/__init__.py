"""This is the `tensormill` command. It imports little, so that it is ready for Ctrl-C at once."""

import os
import signal
import sys

_INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    # There is nothing to clean up yet, and an exception in an import can come out as any other.
    if (usual := signal.getsignal(signal.SIGINT)) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: os._exit(_INTERRUPTED))
    from tensormill.cli import running

    running.add_commands()
    try:
        signal.signal(signal.SIGINT, usual)
        running.run()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
