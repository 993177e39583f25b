"""A model that is worse than the one shipped fails its gate, by every route."""

import json

import pytest

import tensormill
from cluster import new_net
from releases import LABELLED, WORSE
from support import DIGITS, saved
from tensormill.v1 import jobs_pb2 as pb


@pytest.fixture(scope="module")
def shipped(service):
    (job := service.client.submit(DIGITS, "cpu")).wait()
    return job


def by_command(service, model, options, folder):
    flags = [x for name, value in options.items() for x in (f"--{name.replace('_', '-')}", value)]
    path, output = saved(model, folder / "new.onnx"), folder / "new.mill"
    done = service.cli("compile", path, "-o", output, "--validation", LABELLED, "--json", *flags)
    assert not output.exists()
    return done.returncode, [x["name"] for x in json.loads(done.stdout)["gates"] if not x["passed"]]


def by_rest(service, model, options, _):
    files = {"model": model.SerializeToString(), "validation": LABELLED.read_bytes()}
    place = service.http.post("/v1/jobs", data={"spec": json.dumps(options)}, files=files)
    job = service.http.get(place.headers["Location"], params={"wait": 100}).json()
    gates = service.http.get(f"/v1/jobs/{job['id']}/report").json()["gates"]
    return job["exit_code"], [x["name"] for x in gates if not x["passed"]]


def by_grpc(service, model, options, _):
    model, validation = (
        service.stub.UploadBlob(
            pb.UploadBlobRequest(data=data[i : i + 2**20]) for i in range(0, len(data), 2**20)
        ).sha256
        for data in (model.SerializeToString(), LABELLED.read_bytes())
    )
    spec = pb.JobSpec(model=model, validation=validation, **options)
    id = service.stub.SubmitJob(pb.SubmitJobRequest(spec=spec)).id
    assert list(service.stub.WatchJob(pb.WatchJobRequest(id=id)))[-1].state == pb.Job.FAILED
    gates = service.stub.GetReport(pb.JobId(id=id)).gates
    return service.client.job(id).status()["exit_code"], [x.name for x in gates if not x.passed]


@pytest.mark.parametrize(
    ("gate", "route"),
    [
        pytest.param(gate, route, marks=[pytest.mark.thorough] * bool(n or m))
        for n, gate in enumerate(WORSE)
        for m, route in enumerate([by_command, by_rest, by_grpc])
    ],
)
def test_a_worse_model_fails_its_gate(service, shipped, tmp_path, gate, route):
    make, limit = WORSE[gate]
    target = shipped.status()["spec"]["target"]  # so that the routes share their builds
    options = {"target": target, "baseline": shipped.id, "max_regression": 0.01, gate: limit}
    assert route(service, make(), options, tmp_path) == (3, [gate])


def test_a_job_keeps_its_baseline_and_a_missing_one_is_refused(service):
    (old := service.client.submit(model := new_net().model())).wait()
    new = service.client.submit(model, baseline=old, require_checked=True)
    old.delete()
    assert new.wait().report["baseline"]["slowdown"] > 0
    assert new.rerun(max_size_mb=9).wait().report["baseline"]["slowdown"] > 0
    with pytest.raises(tensormill.Error, match="the baseline cannot be used: there is no job"):
        service.client.submit(model, baseline=old.id)


def test_with_no_worker_a_gate_that_needs_one_is_missed(service, shipped):
    for gate in {"require_checked": True}, {"max_latency_ms": 1e6}:
        with pytest.raises(tensormill.AccuracyError, match="--wait-for-device"):
            shipped.rerun(target="cpu:aarch64", **gate).wait()
