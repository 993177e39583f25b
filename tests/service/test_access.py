"""Tokens, teams and TLS."""

import hashlib
import json

import grpc
import pytest
import trustme
from google.protobuf.empty_pb2 import Empty
from grpc import StatusCode as Code

import tensormill
from cluster import cached, grpc_failure, new_net, wait_for_workers
from custom_operator import model, scaled_halves
from forking import cli
from processes import eventually
from support import verdicts
from tensormill.v1 import jobs_pb2 as pb
from tensormill.v1.jobs_pb2_grpc import JobsStub


@pytest.fixture(scope="module")
def tokens(module_cluster):
    return {
        "red": module_cluster.token("--team", "red"),
        "blue": module_cluster.token("--team", "blue"),
        "red worker": module_cluster.token("--team", "red", "--role", "worker"),
    }


@pytest.fixture(scope="module")
def service(module_cluster, stages, tokens):
    return module_cluster.gateway("--no-worker", stages=stages).ready()


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def test_every_route_needs_a_token_of_its_own_role(service, tokens):
    paths = service.http.get("/openapi.json").json()["paths"]
    public = []
    for path, operations in paths.items():
        for method, operation in operations.items():
            url = path.format(id="0" * 20, sha256="0" * 64)
            if operation.get("security") == []:
                public.append(path)
                assert service.http.request(method, url).status_code == 200
                continue
            other = tokens["red" if operation["tags"] == ["for workers"] else "red worker"]
            headers = [{}, bearer("tm_wrong"), {"authorization": tokens["red"]}, bearer(other)]
            statuses = [service.http.request(method, url, headers=h).status_code for h in headers]
            assert statuses == [401, 401, 401, 403], (method, path)
    assert public == ["/healthz", "/readyz", "/metrics"]


def test_every_grpc_call_needs_a_users_token(service, tokens):
    for method in pb.DESCRIPTOR.services_by_name["Jobs"].methods:
        call = service.channel.stream_stream(f"/tensormill.v1.Jobs/{method.name}")
        assert grpc_failure(call, iter([b""]))[0] == Code.UNAUTHENTICATED
        metadata = bearer(tokens["red worker"]).items()
        assert grpc_failure(call, iter([b""]), metadata=metadata)[0] == Code.PERMISSION_DENIED


def test_a_team_sees_only_its_own_jobs_blobs_cache_and_workers(service, cluster, tokens):
    red, blue = (tensormill.Client(service.url, tokens[team]) for team in ("red", "blue"))
    cluster.worker(service, "red's", "--token", tokens["red worker"])
    wait_for_workers(red, "red's")
    model = new_net().model()
    job = red.submit(model, idempotency_key="shared")
    assert job.wait().report["ran_on"] == "hardware"

    assert list(blue.jobs()) == blue.workers() == []
    for route in "GET ", "GET /report", "GET /bundle", "GET /events", "DELETE ", "POST :cancel":
        method, suffix = route.split(" ")
        url = f"/v1/jobs/{job.id}{suffix}"
        assert service.http.request(method, url, headers=bearer(tokens["blue"])).status_code == 404
    with pytest.raises(tensormill.InputError, match="there is no job"):
        blue.job(job.id).rerun()
    digest = job.status()["spec"]["model"]
    assert service.http.head(f"/v1/blobs/{digest}", headers=bearer(tokens["red"])).is_success
    assert not service.http.head(f"/v1/blobs/{digest}", headers=bearer(tokens["blue"])).is_success
    naming = service.http.post("/v1/jobs", json={"model": digest}, headers=bearer(tokens["blue"]))
    assert naming.json()["error_kind"] == "missing-blob"

    report = blue.submit(model, idempotency_key="shared").wait().report
    assert (cached(report), report["ran_on"]) == ([], "not-run")


def test_a_lease_opens_only_its_own_blobs(service, tokens):
    red, headers = tensormill.Client(service.url, tokens["red"]), bearer(tokens["red worker"])
    job = red.submit(new_net().model(), "cpu:aarch64", wait_for_device=True)
    worker = {"key": "k" * 16, "devices": [{"targets": ["cpu:aarch64"]}]}
    lease = eventually(
        lambda: service.http.post("/v1/leases", json=worker, headers=headers).json()["id"]
    )
    source = f"/v1/leases/{lease}/blobs/{job.status()['spec']['model']}"
    assert service.http.get(source, headers=headers).status_code == 404
    assert service.http.post(f"/v1/leases/{lease}:renew", headers=headers).status_code == 204
    job.cancel()
    assert service.http.post(f"/v1/leases/{lease}:renew", headers=headers).status_code == 404
    service.http.post("/v1/workers:leave", json=worker, headers=headers)


def test_tokens_are_stored_hashed_and_can_be_revoked(service, module_cluster):
    data = module_cluster.folder / "data"
    token = module_cluster.token("--label", "for a while")
    stored = b"".join(path.read_bytes() for path in data.glob("*.sqlite*"))
    assert token.encode() not in stored
    assert hashlib.sha256(token.encode()).hexdigest().encode() in stored
    assert service.cli("jobs", "list", "--token", token + "\r\n").returncode == 0

    listed = json.loads(cli("tokens", "list", "--json", "--data-dir", data).stdout)
    (id,) = (entry["id"] for entry in listed if entry["label"] == "for a while")
    assert cli("tokens", "revoke", id, "--data-dir", data).returncode == 0
    for command in ["jobs", "list"], ["worker"]:
        refused = service.cli(*command, "--token", token)
        assert (refused.returncode, "revoked" in refused.stderr) == (2, True)


def test_tokens_in_a_folder_that_no_service_uses_do_not_pass_in_silence(tmp_path):
    flags = ["--data-dir", tmp_path / "typo"]
    assert (cli("tokens", "list", *flags).returncode, (tmp_path / "typo").exists()) == (2, False)
    assert "warning: no service has used" in cli("tokens", "create", *flags).stderr


def test_it_will_not_listen_beyond_loopback_without_tokens(tmp_path):
    done = cli("serve", "--host", "0.0.0.0", "--port", 0, "--data-dir", tmp_path)
    assert (done.returncode, "tensormill tokens create" in done.stderr) == (2, True)
    done = cli("stage", "frontend", "--listen", "0.0.0.0:0")
    assert (done.returncode, "TENSORMILL_STAGE_TOKEN" in done.stderr) == (2, True)


@pytest.mark.thorough
def test_tls_on_every_connection(cluster, tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = ["--tls-cert", pem, "--tls-key", pem]
    stages = {"optimizer": cluster.stage("optimizer", *tls)}
    gateway = cluster.gateway(*tls, "--stage-ca-file", ca, stages=stages).ready()
    assert gateway.url.startswith("https://")

    client = tensormill.Client(gateway.url, ca_file=ca)
    assert client.submit(new_net().model()).wait().report["ran_on"] == "hardware"
    cluster.worker(gateway, "remote", "--ca-file", ca)
    wait_for_workers(client, "remote")
    with pytest.raises(tensormill.Error, match="--ca-file"):
        gateway.client.workers()
    with pytest.raises(tensormill.Error, match="cannot reach"):
        tensormill.Client(gateway.url.replace("https", "http")).workers()

    credentials = grpc.ssl_channel_credentials(ca.read_bytes())
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(gateway.grpc_address, credentials, options) as channel:
        assert len(JobsStub(channel).ListWorkers(Empty()).workers) == 2
    assert grpc_failure(gateway.stub.ListWorkers, Empty())[0] == Code.UNAVAILABLE


def test_kernels_need_an_authors_token(service, tokens, module_cluster):
    author = tensormill.Client(
        service.url, module_cluster.token("--team", "red", "--role", "author")
    )
    user, kernels = (
        tensormill.Client(service.url, tokens["red"]),
        {"example::Halves": scaled_halves},
    )
    options = {"shapes": {"x": (2, 8)}, "kernels": kernels}
    job = author.submit(model(), **options)
    assert verdicts(user.job(job.id).wait(120))[1] == "passed"
    for attempt in lambda: user.submit(model(), **options), user.job(job.id).rerun:
        with pytest.raises(tensormill.InputError, match="needs an author's token"):
            attempt()
    spec = pb.JobSpec(**{name: job.status()["spec"][name] for name in ("model", "kernels")})
    request, metadata = pb.SubmitJobRequest(spec=spec), bearer(tokens["red"]).items()
    assert (
        grpc_failure(service.stub.SubmitJob, request, metadata=metadata)[0]
        == Code.PERMISSION_DENIED
    )


def test_a_baseline_is_the_teams_own_job_or_an_authors_file(
    service, module_cluster, tokens, tmp_path
):
    red, blue = (tensormill.Client(service.url, tokens[team]) for team in ("red", "blue"))
    author = module_cluster.token("--team", "red", "--role", "author")
    (job := red.submit(model := new_net().model())).wait().save(tmp_path / "old.mill")
    with pytest.raises(tensormill.Error, match="there is no job"):
        blue.submit(model, baseline=job.id)
    with pytest.raises(tensormill.Error, match="needs an author's token"):
        red.submit(model, baseline=tmp_path / "old.mill")
    allowed = tensormill.Client(service.url, author).submit(model, baseline=tmp_path / "old.mill")
    assert allowed.wait().report["baseline"]["bundle_bytes"] == job.status()["bundle"]["size"]
    with pytest.raises(tensormill.Error, match="needs an author's token"):
        red.job(allowed.id).rerun()
