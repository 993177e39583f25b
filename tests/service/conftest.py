import secrets
from contextlib import closing, suppress

import pytest

from browsing import chromium, tab
from cluster import SERVICES, Cluster
from stores import S3, Postgres, Redis
from support import DIGITS, DIGITS_SAMPLES


@pytest.fixture(scope="package")
def redis(tmp_path_factory):
    yield (server := Redis(tmp_path_factory.mktemp("redis")))
    server.stop()


@pytest.fixture(scope="package")
def postgres():
    yield (server := Postgres())
    server.stop()


@pytest.fixture(scope="package")
def s3(tmp_path_factory):
    yield (server := S3(tmp_path_factory.mktemp("s3")))
    server.stop()


@pytest.fixture(scope="package")
def stages(tmp_path_factory):
    """Stage servers for any test's gateway. With one slot, each has exactly one child."""
    with closing(Cluster(tmp_path_factory.mktemp("stages"))) as cluster:
        servers = {service: cluster.stage(service, "--slots", 1) for service in SERVICES}
        for server in servers.values():
            server.wait_for("listening")
        yield servers


@pytest.fixture
def cluster(tmp_path):
    with closing(Cluster(tmp_path)) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def new_stores(redis, postgres, s3):
    """Gives the variables of a new service on Redis, Postgres and S3."""
    return lambda: (
        s3.environment
        | {
            "TENSORMILL_REDIS": redis.url,
            "TENSORMILL_DATABASE": postgres.new_database(),
            "TENSORMILL_BLOBS": f"s3://{s3.bucket}/{secrets.token_hex(4)}",
        }
    )


@pytest.fixture(scope="module")
def any_stores(request):
    """A new service's variables: for the outside stores, or without those, the embedded ones."""
    with suppress(pytest.skip.Exception):
        return request.getfixturevalue("new_stores")()
    return {}


@pytest.fixture(scope="package")
def every_target(tmp_path_factory):
    """A code generator for the targets other than CPUs."""
    with closing(Cluster(tmp_path_factory.mktemp("codegen"))) as cluster:
        yield {"codegen": cluster.stage("codegen")}


@pytest.fixture(scope="module")
def service(module_cluster, stages, every_target, any_stores):
    """A gateway with its own worker."""
    return module_cluster.gateway(stages=stages | every_target, environment=any_stores).ready()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, service):
    with tab(browser, service.url) as page:
        yield page


@pytest.fixture(scope="module")
def quantized(service):
    job = service.client.submit(
        DIGITS, "cpu", "int8", calibration=DIGITS_SAMPLES, min_agreement=0.9
    )
    job.wait()
    return job
