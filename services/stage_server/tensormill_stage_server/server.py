"""This module runs the gRPC server around a stage, with health checks and reflection."""

import time
from concurrent.futures import ThreadPoolExecutor

from tensormill.serving import rpc  # isort: skip (it sets gRPC's variables)

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from tensormill.serving.logs import log
from tensormill.serving.network import Certificate
from tensormill.v1 import stage_server_pb2, stage_server_pb2_grpc
from tensormill_stage_server.stages import Stages

# A call that waits for a slot holds a thread, and health checks must still find one.
_THREADS = 512
_NAME = stage_server_pb2.DESCRIPTOR.services_by_name["Stages"].full_name


def serve(stages: Stages, address: str, certificate: Certificate | None, age: float) -> None:
    """Serve the stages until the process is interrupted."""
    # gRPC looks a name up again only when a connection ends. Calls under way go on to their end.
    ageing = ("grpc.max_connection_age_ms", max(round(age * 1000), 100))
    settings = [*rpc.KEEPALIVE, *rpc.OWN_PORT, *rpc.LARGE_MESSAGES, ageing]
    with ThreadPoolExecutor(_THREADS) as threads:
        server = grpc.server(threads, options=settings)
        stage_server_pb2_grpc.add_StagesServicer_to_server(stages, server)
        checks = health.HealthServicer()
        checks.set(_NAME, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        names = [_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, server)
        port = rpc.listen(server, address, certificate)
        try:
            stages.pool.warm()
            server.start()
            if not address.startswith("unix:"):
                log.info("listening on %s:%d", address.rpartition(":")[0], port)
            while True:
                time.sleep(1)  # a signal that another thread took is handled on waking
        finally:
            server.stop(grace=None).wait()  # the gateway takes the calls under way elsewhere
            stages.pool.close()
