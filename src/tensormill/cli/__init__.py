"""This is the `tensormill` command. It imports little, so that it is ready for Ctrl-C at once."""

import gc
import os
import signal
import sys

_INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    # There is nothing to clean up yet, and an exception in an import can come out as any other.
    if (usual := signal.getsignal(signal.SIGINT)) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: os._exit(_INTERRUPTED))
    gc.disable()  # imports make little garbage, and looking for it adds a fifth
    from tensormill.cli import running

    running.add_commands()
    gc.freeze()
    gc.enable()
    try:
        signal.signal(signal.SIGINT, usual)
        running.run()
    except (KeyboardInterrupt, ImportError) as error:
        # An extension module that is interrupted while it loads says that it has failed to.
        if not any(isinstance(x, KeyboardInterrupt) for x in (error, error.__context__)):
            raise
        sys.exit(_INTERRUPTED)
