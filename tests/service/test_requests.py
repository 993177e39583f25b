"""Paging and retries, and what is malformed, oversized or interrupted."""

import hashlib
import json
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from google.protobuf.empty_pb2 import Empty
from grpc import StatusCode as Code
from grpc_health.v1 import health_pb2, health_pb2_grpc

import tensormill
from cluster import grpc_failure, new_net, reflected
from processes import eventually, program
from support import DIGITS, saved
from tensormill.v1 import jobs_pb2 as pb

UNKNOWN = "0" * 64
LIMIT = 3_000_000


@pytest.fixture(scope="module")
def service(module_cluster, stages, any_stores):
    flags = ["--max-upload-gb", LIMIT / 1e9, "--max-queued-jobs", 40]
    return module_cluster.gateway(*flags, stages=stages, environment=any_stores).ready()


@pytest.fixture(scope="module")
def digits(service):
    """A job that has succeeded."""
    job = service.client.submit(DIGITS, "cpu")
    job.wait()
    return job.status()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def refusal(response):
    cause, next_step = response.json()["error"].split("\n  ", 1)
    assert cause and next_step
    return response.status_code, response.json()["error_kind"]


def test_pages_and_filters(service, digits):
    first = service.client.job(digits["id"])
    names = ["Page 100%", "page 1000", "PAGE \0 ' OR 1=1 --", "page_4", "pages"]
    jobs = [first.rerun(name=name, verify=False) for name in names]
    jobs.append(failed := first.rerun(name="page ß", target="cpu:riscv64", input_names=["no"]))
    with pytest.raises(tensormill.InputError):
        failed.wait()

    seen, query = [], {"name": "page", "page_size": 2}
    while query.get("page_token") != "":
        page = service.http.get("/v1/jobs", params=query).json()
        seen.append([job["id"] for job in page["jobs"]])
        query["page_token"] = page["next_page_token"]
        first.rerun(name="a newer page", verify=False).cancel()
    ids = [job.id for job in reversed(jobs)]
    assert seen == [ids[:2], ids[2:4], ids[4:]]

    def named(**filters):
        return [job["spec"]["name"] for job in service.client.jobs(**filters)]

    assert named(name="100%") == ["Page 100%"]
    assert named(name="e_") == ["page_4"]
    assert named(name="\0 ' or") == [names[2]]
    assert named(name="SS") == named(target="cpu:riscv64") == ["page ß"]
    assert named(states="failed", target="cpu", name="page") == ["page ß"]
    assert named(target="cp") == []
    request = pb.ListJobsRequest(states=[pb.Job.FAILED], name="page")
    assert [job.id for job in service.stub.ListJobs(request).jobs] == [failed.id]


def test_a_repeated_request_makes_one_job(service):
    model = new_net().model().SerializeToString()

    def post(spec="{}"):
        parts = {"model": model, "spec": spec}
        return service.http.post("/v1/jobs", files=parts, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(8) as threads:
        (id,) = {answer.json()["id"] for answer in threads.map(lambda _: post(), range(8))}
    assert refusal(post('{"verify": false}')) == (409, "key-reused")
    again = pb.SubmitJobRequest(spec=pb.JobSpec(model=sha256(model), name="upload"))
    again.idempotency_key = "once"
    assert service.stub.SubmitJob(again).id == id
    again.spec.winograd = False
    assert grpc_failure(service.stub.SubmitJob, again) == (Code.ALREADY_EXISTS, "key-reused")


def test_events_resume_after_the_last_one_seen(service, digits):
    def sequences(**headers):
        response = service.http.get(f"/v1/jobs/{digits['id']}/events", headers=headers)
        assert response.headers["content-type"].startswith("text/event-stream")
        data = [x.removeprefix("data: ") for x in response.text.splitlines() if x[:5] == "data:"]
        return [json.loads(text)["sequence"] for text in data]

    every = sequences()
    assert every == list(range(1, len(every) + 1)) and len(every) > 12
    assert sequences(**{"Last-Event-ID": "11"}) == every[11:]
    assert sequences(**{"Last-Event-ID": str(every[-1])}) == []


def form(*parts, end=b"--x--\r\n"):
    body = b"".join(
        b'--x\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % part for part in parts
    )
    return {"content": body + end, "headers": {"Content-Type": "multipart/form-data; boundary=x"}}


@pytest.mark.parametrize(
    ("request_line", "details", "expected"),
    [
        ("POST /v1/jobs", {}, (400, "input")),
        ("POST /v1/jobs", {"content": b"{"}, (400, "input")),
        ("POST /v1/jobs", {"content": b"[" * 100_000}, (400, "input")),
        ("POST /v1/jobs", {"content": b'{"name": "\\ud800"}'}, (400, "input")),
        ("POST /v1/jobs", {"json": {"model": "/etc/hostname"}}, (400, "input")),
        ("POST /v1/jobs", {"json": {"model": UNKNOWN, "taget": "cpu"}}, (400, "input")),
        ("POST /v1/jobs", {"json": {"model": UNKNOWN, "verify": "no"}}, (400, "input")),
        ("POST /v1/jobs", {"json": {"model": UNKNOWN, "shapes": {"x": [-1]}}}, (400, "input")),
        ("POST /v1/jobs", {"json": {"model": UNKNOWN, "shapes": {"x": [2**70]}}}, (400, "input")),
        ("POST /v1/jobs", {"json": {"model": UNKNOWN, "target": "gpu"}}, (400, "unsupported")),
        ("POST /v1/jobs", {"json": {"model": UNKNOWN}}, (409, "missing-blob")),
        ("POST /v1/jobs", {"json": {"name": "x" * 2**20}}, (413, "too-large")),
        ("POST /v1/jobs", {"content": b"x", "headers": {"Content-Type": "a/b"}}, (415, "input")),
        ("POST /v1/jobs", form((b"spec", b"{}")), (400, "input")),
        ("POST /v1/jobs", form((b"modle", b"x")), (400, "input")),
        ("POST /v1/jobs", form((b"model", b"\x08"), (b"model", b"\x09")), (400, "input")),
        ("POST /v1/jobs", form((b"model", b"x"), end=b""), (400, "input")),
        ("POST /v1/jobs", form() | {"content": b"no form"}, (400, "input")),
        ("POST /v1/jobs", form((b"model", bytes(LIMIT))), (413, "too-large")),
        ("POST /v1/jobs", form((b"model", b"models/forgot the at.onnx")), (400, "input")),
        ("GET /v1/jobs?name=a&name=b", {}, (400, "input")),
        ("POST /v1/jobs?target=cpu:aarch64", form((b"model", b"\x08")), (400, "input")),
        ("GET /v1/jobs?status=FAILED", {}, (400, "input")),
        ("GET /v1/jobs?state=DONE", {}, (400, "input")),
        ("GET /v1/jobs?page_token=x", {}, (400, "input")),
        ("GET /v1/jobs/%00", {}, (404, "not-found")),
        ("GET /v1/jobs/x?wait=nan", {}, (400, "input")),
        ("GET /v1/jobs/x/events", {}, (404, "not-found")),
        ("GET /v1/nothing", {}, (404, "not-found")),
        ("PUT /v1/jobs", {}, (405, "input")),
        ("PUT /v1/blobs/x", {"content": b"x"}, (400, "input")),
        (f"PUT /v1/blobs/{UNKNOWN}", {"content": b"x"}, (400, "input")),
        (f"PUT /v1/blobs/{UNKNOWN}", {"content": [bytes(LIMIT), b"x"]}, (413, "too-large")),
        ("GET /v1/jobs", {"headers": {"Host": "rebound.example"}}, (403, "forbidden")),
        ("GET /healthz", {"headers": {"Host": "localhost.example:80"}}, (403, "forbidden")),
        ("POST /v1/jobs", {"headers": {"Origin": "https://page.example"}}, (403, "forbidden")),
        ("POST /v1/jobs", {"headers": {"Origin": "http://127.0.0.1:1"}}, (403, "forbidden")),
        ("POST /v1/jobs", {"headers": {"Origin": "null"}}, (403, "forbidden")),
    ],
)
def test_a_bad_request_over_rest(service, request_line, details, expected):
    assert refusal(service.http.request(*request_line.split(), **details)) == expected


def test_the_services_own_page_is_not_foreign(service):
    assert service.http.get("/v1/jobs", headers={"Origin": service.url}).status_code == 200
    assert service.http.get("/v1/jobs", headers={"Host": "[::1]:80"}).status_code == 200
    page = service.http.get("/docs").text
    assert "swagger" in page and "https://" not in page


def test_bad_requests_over_grpc(service, digits):
    stub, failure = service.stub, grpc_failure
    invalid = (Code.INVALID_ARGUMENT, "input")
    newer = pb.JobSpec.FromString(pb.JobSpec(model=UNKNOWN).SerializeToString() + b"\xf8\x07\x01")
    assert failure(service.channel.unary_unary("/tensormill.v1.Jobs/GetJob"), b"\xff") == invalid
    assert failure(stub.SubmitJob, pb.SubmitJobRequest()) == invalid
    assert failure(stub.SubmitJob, pb.SubmitJobRequest(spec=newer)) == invalid
    assert failure(stub.ListJobs, pb.ListJobsRequest(page_size=-1)) == invalid
    assert failure(stub.GetJob, pb.GetJobRequest(id=digits["id"], wait=float("nan"))) == invalid
    assert failure(stub.UploadBlob, iter([pb.UploadBlobRequest(sha256=UNKNOWN)])) == invalid
    missing = pb.SubmitJobRequest(spec=pb.JobSpec(model=UNKNOWN))
    assert failure(stub.SubmitJob, missing) == (Code.FAILED_PRECONDITION, "missing-blob")
    assert failure(stub.WatchJob, pb.WatchJobRequest(id="x")) == (Code.NOT_FOUND, "not-found")
    assert failure(stub.FindBlob, pb.FindBlobRequest(sha256=UNKNOWN))[0] == Code.NOT_FOUND
    assert failure(stub.DownloadOutputs, pb.JobId(id=digits["id"]))[0] == Code.FAILED_PRECONDITION
    too_much = iter([pb.UploadBlobRequest(data=bytes(2**20))] * 3)
    assert failure(stub.UploadBlob, too_much) == (Code.RESOURCE_EXHAUSTED, "too-large")


def test_grpc_has_health_checks_and_reflection(service):
    status = health_pb2_grpc.HealthStub(service.channel).Check(health_pb2.HealthCheckRequest())
    assert status.status == status.SERVING
    assert "SubmitJob" in reflected(service.channel, "tensormill.v1.Jobs")
    assert service.stub.ListWorkers(Empty()).workers[0].devices[0].targets
    assert "cpu:aarch64" in [target.name for target in service.stub.ListTargets(Empty()).targets]


@pytest.mark.parametrize("how", ["put", "form", "grpc"])
@pytest.mark.usefixtures("new_stores")
def test_an_interrupted_upload_leaves_nothing(service, any_stores, s3, how):
    def blobs():
        with psycopg.connect(any_stores["TENSORMILL_DATABASE"]) as connection:
            return {*connection.execute("SELECT location FROM tensormill_blobs")}

    for job in service.client.jobs(["QUEUED", "RUNNING"]):
        service.http.get(f"/v1/jobs/{job['id']}?wait=100")
    before, data = blobs(), how.encode() * 400_000
    if how == "grpc":
        broken = threading.Event()

        def parts():
            yield pb.UploadBlobRequest(data=data)
            broken.wait()

        call = service.stub.UploadBlob.future(parts())
        ((location,),) = eventually(lambda: blobs() - before)
        time.sleep(0.3)  # until the gateway waits for more, when a cancel looks like the end
        call.cancel()
        broken.set()
    else:
        line = f"PUT /v1/blobs/{sha256(data)}" if how == "put" else "POST /v1/jobs"
        head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {LIMIT}\r\n"
        head += "Content-Type: multipart/form-data; boundary=x\r\n\r\n"
        body = data if how == "put" else form((b"model", data), end=b"")["content"]
        with socket.create_connection(("127.0.0.1", service.http.base_url.port)) as connection:
            connection.sendall(head.encode() + body)
            ((location,),) = eventually(lambda: blobs() - before)
    eventually(lambda: blobs() == before)
    assert not [name for name in s3.objects("") if location in name]
    assert service.http.head(f"/v1/blobs/{sha256(data)}").status_code == 404


def test_the_queue_has_a_limit_and_only_ended_jobs_can_be_deleted(service, stages):
    with stages["frontend"].frozen():
        jobs = [service.client.submit(new_net().model())]
        with pytest.raises(tensormill.Error, match="has 40 unfinished jobs") as raised:
            while len(jobs) <= 40:
                jobs.append(jobs[0].rerun())
        assert raised.value.exit_code == 1
        path = f"/v1/jobs/{jobs[0].id}"
        assert refusal(service.http.post(f"{path}:rerun")) == (429, "queue-full")
        assert refusal(service.http.delete(path)) == (409, "wrong-state")
        assert refusal(service.http.get(f"{path}/report")) == (409, "wrong-state")
        for job in jobs:
            service.stub.CancelJob(pb.JobId(id=job.id))
    service.stub.DeleteJob(pb.JobId(id=jobs[0].id))
    assert refusal(service.http.get(path)) == (404, "not-found")


@pytest.mark.parametrize("thorough", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_schemathesis_finds_no_error_and_no_answer_outside_the_schema(
    service, digits, tmp_path, thorough
):
    """Half of its ids and digests are real ones, so that it gets past the look-ups."""
    job = service.client.job(digits["id"]).rerun()
    job.wait()
    (tmp_path / "schemathesis.toml").write_text(f"""
        [dictionaries]
        ids = {{ values = ["{job.id}"] }}
        digests = {{ values = ["{digits["spec"]["model"]}"] }}
        [parameters]
        "path.id" = {{ dictionary = "ids", probability = 0.5 }}
        "path.sha256" = {{ dictionary = "digests", probability = 0.5 }}
        "body.model" = {{ dictionary = "digests", probability = 0.5 }}
        "body.inputs" = {{ dictionary = "digests", probability = 0.5 }}
        "query.wait" = 0
        # These three take a spec, and to cover its fields one by one takes a minute.
        [[operations]]
        include-path-regex = ":rerun|check"
        phases.coverage.enabled = false
        [[operations]]
        include-name = "POST /v1/jobs"
        phases.coverage.enabled = {json.dumps(thorough)}
    """)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    checks += ",response_schema_conformance,unsupported_method"
    command = [program("schemathesis"), "run", f"{service.url}/openapi.json", "--checks", checks]
    command += [
        f"--max-examples={25 if thorough else 10}",
        "--seed=1",
        "--generation-database=none",
        "--no-color",
    ]
    command += ["--phases=coverage,fuzzing", "--suppress-health-check=all"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Selected: 24/24\n  Tested: 24" in done.stdout, done.stdout


def test_a_rerun_with_another_model_keeps_nothing_of_the_old_ones_files(service, tmp_path):
    stored = []
    for net in new_net(), new_net():
        (folder := tmp_path / str(len(stored))).mkdir()
        options = {"save_as_external_data": True, "location": "m.data"}
        net.op("Neg", net.leaves()[0], name=f"z{len(stored)}")
        job = service.client.submit(saved(net.model(), folder / "m.onnx", **options), verify=False)
        stored.append(job)
    changes = {"model": stored[1].status()["spec"]["model"]}
    again = service.http.post(f"/v1/jobs/{stored[0].id}:rerun", json=changes).json()
    assert not again["spec"].get("file_names")
    with pytest.raises(tensormill.InputError, match="did not come with the model"):
        service.client.job(again["id"]).wait()
