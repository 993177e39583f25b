"""This module starts everything in order, and stops it again."""

import gc
from contextlib import ExitStack

from tensormill.inputs.sources import model_files
from tensormill.serving.lifetime import until_stopped
from tensormill_gateway.data_folder import sole_user_of
from tensormill_gateway.local import LocalParts
from tensormill_gateway.settings import Settings
from tensormill_gateway.sockets import bound


def serve(settings: Settings, model: str | None) -> None:
    if model:
        model_files(model)  # so that a wrong path is refused now
    with until_stopped(), ExitStack() as stack:
        if settings.database is None:
            stack.enter_context(sole_user_of(settings.data_dir))
        public = stack.enter_context(bound(settings.host, settings.port))
        local = LocalParts(settings)
        stack.callback(local.stop)

        # These imports take seconds, in which the stage servers can start.
        gc.disable()  # they make little garbage, and looking for it adds a quarter
        from tensormill_gateway.assembly import assemble
        from tensormill_gateway.listening import listen

        gc.freeze()
        gc.enable()
        listen(assemble(settings, local), settings, local, public, model)
