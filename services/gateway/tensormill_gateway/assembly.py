"""This module opens the stores, and connects the gateway's parts to each other."""

import threading
from dataclasses import dataclass

from tensormill.errors import InputError
from tensormill.serving.network import is_loopback
from tensormill.serving.options import check_confinement
from tensormill_gateway.local import LocalParts
from tensormill_gateway.running.attempt import Resources
from tensormill_gateway.running.checks import Checks
from tensormill_gateway.running.keeper import Keeper
from tensormill_gateway.running.queue import JobQueue
from tensormill_gateway.running.runner import Runner
from tensormill_gateway.running.stage_servers import StageServer
from tensormill_gateway.service import Service
from tensormill_gateway.settings import Settings
from tensormill_gateway.signals import Signals
from tensormill_gateway.stores import moving, placement
from tensormill_gateway.stores.blobs import Blobs
from tensormill_gateway.stores.database import Database
from tensormill_gateway.stores.entries import FolderEntries, RedisEntries
from tensormill_gateway.stores.jobs import Jobs
from tensormill_gateway.stores.metrics import Metrics
from tensormill_gateway.stores.objects import Folder, open_objects
from tensormill_gateway.stores.tokens import Role, Tokens
from tensormill_gateway.stores.workers import Workers

# How long an upload waits for the job that is to use it.
_GRACE_SECONDS = 3600


@dataclass(frozen=True)
class Gateway:
    service: Service
    queue: JobQueue
    runner: Runner
    keeper: Keeper

    def start_jobs(self, concurrency: int) -> None:
        self.keeper.enrol()
        self.queue.start(self.runner.run, concurrency)
        self.keeper.start()
        for server in self.runner.resources.servers.values():
            threading.Thread(target=server.log_if_down, daemon=True).start()

    def stop_jobs(self) -> None:
        self.keeper.stop()
        self.queue.stop()
        self.keeper.resign()


def assemble(settings: Settings, local: LocalParts) -> Gateway:
    database = Database(settings.database, settings.data_dir)
    if settings.database:
        moving.adopt(database, settings.data_dir)
    tokens = _tokens(database, settings.host)
    if local.addresses or settings.local_worker:
        check_confinement(is_required=tokens.needed() and not settings.allows_unconfined)
    retention = settings.retention_seconds
    default = Folder(settings.data_dir / "blobs")
    objects = open_objects(settings.blobs) if settings.blobs else default
    prefix = placement.settle(database, objects, default)
    entries = (
        RedisEntries(settings.redis, retention)
        if settings.redis
        else FolderEntries(settings.data_dir / "cache" / "v1", retention)
    )

    signals, queue = Signals(), JobQueue(database)
    blobs = Blobs(database, objects, prefix, min(_GRACE_SECONDS, retention))
    jobs = Jobs(database, blobs, queue, signals, Metrics(database), settings.max_queued_jobs)
    workers = Workers(database, signals)
    servers = {
        name: StageServer(name, address, settings.stage_token, settings.stage_ca)
        for name, address in settings.stages.items()
    } | {
        name: StageServer(name, address, local.stage_token, None)
        for name, address in local.addresses.items()
    }
    runner = Runner(jobs, Resources(servers, workers, entries, database.settings["cache_secret"]))
    keeper = Keeper(runner, queue, retention, entries.expire)
    service = Service(
        jobs, workers, tokens, Checks(jobs, runner.resources), settings.max_upload_bytes
    )
    return Gateway(service, queue, runner, keeper)


def _tokens(database: Database, host: str) -> Tokens:
    tokens = Tokens(database, always=not is_loopback(host))
    if not is_loopback(host) and not any(
        t.role != Role.WORKER and not t.revoked for t in tokens.all()
    ):
        raise InputError(
            f"the service has no user's token, so it will not listen on {host or 'every address'}",
            "make one with `tensormill tokens create`, with the same --data-dir or --database",
        )
    tokens.needed()
    return tokens
