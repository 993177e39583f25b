"""A job gives what local compilation does, by every route."""

import hashlib
import io
import json

import numpy as np
import onnx
import pytest
from google.protobuf.field_mask_pb2 import FieldMask

import tensormill
from cluster import cached, disputed_net, new_net
from forking import cli
from support import DIGITS, DIGITS_SAMPLES, ROOT, Net, bundle_bytes, loaded, parsed, saved, verdicts
from tensormill.v1 import jobs_pb2 as pb

X86, ARM = "cpu:x86-64", "cpu:aarch64"
INPUTS = ROOT / "examples" / "digits-input.npz"


def finished(service, response):
    assert response.status_code == 202, response.text
    job = service.http.get(response.headers["Location"], params={"wait": 100}).json()
    assert job["state"] == "SUCCEEDED", job
    return job


def upload_over_grpc(service, data):
    starts = range(0, len(data), 500)
    parts = (pb.UploadBlobRequest(data=data[start : start + 500]) for start in starts)
    return service.stub.UploadBlob(parts).sha256


def test_the_bundle_is_the_same_locally_over_rest_and_over_grpc(service, redis, tmp_path):
    model = new_net().model().SerializeToString()
    local = bundle_bytes(tensormill.compile(model, X86), tmp_path)

    job = finished(service, service.http.post("/v1/jobs", files={"model": model}))
    assert (job["spec"]["target"], cached(job)) == (X86, [])
    assert service.http.get(f"/v1/jobs/{job['id']}/bundle").content == local

    redis.client.flushall()
    spec = pb.JobSpec(model=upload_over_grpc(service, model))
    id = service.stub.SubmitJob(pb.SubmitJobRequest(spec=spec)).id
    events = list(service.stub.WatchJob(pb.WatchJobRequest(id=id)))
    assert (events[0].state, events[-1].state) == (pb.Job.QUEUED, pb.Job.SUCCEEDED)
    report = service.stub.GetReport(pb.JobId(id=id))
    assert (report.ran_on, any(stage.cached for stage in report.stages)) == ("hardware", False)
    assert b"".join(part.data for part in service.stub.DownloadBundle(pb.JobId(id=id))) == local

    assert bundle_bytes(service.client.submit(model, X86).wait(), tmp_path) == local


def test_every_option_reaches_the_build(service, tmp_path):
    options = {
        "inputs": {"image": np.ones((3, 1, 8, 8), np.float32)},
        "output_names": ["/5/Relu_output_0"],
        "winograd": False,
    }
    local, remote = tensormill.compile(DIGITS, **options), service.client.submit(DIGITS, **options)
    assert bundle_bytes(remote.wait(), tmp_path) == bundle_bytes(local, tmp_path)
    for key in local.report.keys() - {"stages", "layers", "latency_seconds", "sizes"}:
        assert remote.wait().report[key] == local.report[key]
    first = remote.rerun(verify=False, preprocess={"mean": [0.5]})
    assert first.rerun(preprocess={"resize": 9}).status()["spec"]["preprocess"]["mean"] == [0.5]
    unchecked = remote.rerun(verify=False, inputs=None, shapes={"image": (2, 1, 8, 8)}).wait()
    assert verdicts(unchecked) == ["not-made"] * 3
    assert loaded(unchecked).outputs[0].shape[0] == 2


def test_external_data_comes_along(service, tmp_path):
    net = Net()
    net.op("MatMul", net.random(2, 1200), net.normal(1200, 700))  # several chunks
    (tmp_path / "data").mkdir()
    path = saved(net.model(), tmp_path / "m.onnx", save_as_external_data=True, location="data/w é")
    build = service.client.submit(path, X86).wait()
    net.assert_gives(loaded(build).run(net.inputs))

    parts = {"model": path.read_bytes()}
    job = service.client.job(service.http.post("/v1/jobs", files=parts).json()["id"])
    with pytest.raises(tensormill.InputError, match="external_data part"):
        job.wait()
    parts["external_data"] = ("data/w é", (tmp_path / "data/w é").read_bytes())
    job = finished(service, service.http.post("/v1/jobs", files=parts))
    assert job["bundle"]["sha256"] == hashlib.sha256(bundle_bytes(build, tmp_path)).hexdigest()


def test_a_form_can_bring_inputs_and_a_spec_as_windows_saves_it(service):
    spec = json.dumps({"name": "mine", "target": "cpu:x86-64-v2"}).encode("utf-16")
    parts = {"spec": spec, "model": DIGITS.read_bytes(), "inputs": INPUTS.read_bytes()}
    job = finished(service, service.http.post("/v1/jobs", files=parts))
    report = service.http.get(f"/v1/jobs/{job['id']}/report").json()
    assert job["spec"]["name"] == "mine"
    assert (report["target"], report["sample"]) == ("cpu:x86-64-v2", "given")


def test_a_known_file_is_not_uploaded_again(service):
    def uploads():
        lines = service.http.get("/metrics").text.splitlines()
        return [line for line in lines if "count" in line and 'route="upload_blob"' in line]

    model = new_net().model()
    before = uploads()
    service.client.submit(model).wait()
    assert (after := uploads()) != before
    assert len(cached(service.client.submit(model).wait().report)) == 4
    with pytest.raises(tensormill.UnsupportedError, match="no target 'gpu'"):
        service.client.submit(new_net().model(), "gpu")
    assert uploads() == after


@pytest.mark.thorough
def test_a_language_model_is_exported_here_and_compiled_there(service, tmp_path):
    from repositories import repository  # which imports PyTorch

    repository(tmp_path, num_key_value_heads=2)
    build = service.client.submit(tmp_path, precision="w8", max_divergence=0.01, race=False).wait()
    assert 0 < build.report["language"]["divergence"] < 0.01
    assert loaded(build).session().feed([3, 4]).shape == (258,)


def test_a_rerun_starts_from_the_optimized_module(service):
    first = service.client.submit(new_net().model(), name="first", verify=True)
    first.wait()
    again = first.rerun(target=ARM)
    report = again.wait().report
    assert (report["target"], cached(report)) == (ARM, ["import", "optimize"])
    assert (again.status()["parent"], again.status()["spec"]["name"]) == (first.id, "first")

    request = pb.RerunJobRequest(id=again.id, spec=pb.JobSpec(name="ignored", winograd=False))
    request.update_mask.CopyFrom(FieldMask(paths=["target", "winograd"]))
    spec = service.stub.RerunJob(request).spec
    assert (spec.target, spec.winograd, spec.name) == (X86, False, "first")


def test_with_no_worker_for_the_target_the_job_succeeds_as_not_run(service):
    job = service.client.submit(new_net().model(), ARM)
    report = job.wait().report
    assert (report["ran_on"], report["device"]) == ("not-run", "")
    assert report["comparisons"][2]["detail"] == f"the service has no worker that runs {ARM}"
    with pytest.raises(tensormill.InputError, match=f"no worker that runs {ARM}"):
        job.run({})


def test_ranges_go_over_rest_and_a_run_takes_any_size_in_them(service):
    model = parsed("(float[n, m] x) => (y) { y = Softmax(x) }")
    spec = json.dumps({"shapes": {"x": [2, "1..99"]}})
    posted = service.http.post(
        "/v1/jobs", files={"model": model.SerializeToString()}, data={"spec": spec}
    )
    assert finished(service, posted)["spec"]["shapes"] == {"x": [2, "1..99"]}
    job = service.client.job(posted.json()["id"])
    assert job.run({"x": np.zeros((2, 4), "f")})["y"].tolist() == [[0.25] * 4] * 2
    with pytest.raises(tensormill.InputError, match=r"axis 1 \(m\) cannot be 100"):
        job.run({"x": np.zeros((2, 100), "f")})


def test_a_finished_bundle_runs_on_the_callers_inputs(service):
    net = new_net()
    job = service.client.submit(net.model())
    net.assert_gives(job.run(net.inputs))
    with pytest.raises(tensormill.InputError, match="has shape 1x24, but this build takes 2x24"):
        job.run({"input0": net.inputs["input0"][:1]})

    np.savez(archive := io.BytesIO(), **net.inputs)
    files = {"inputs": archive.getvalue()}
    run = finished(service, service.http.post(f"/v1/jobs/{job.id}:run", files=files))
    assert (run["kind"], run["parent"]) == ("RUN", job.id)
    assert run["latency_seconds"] > 0 and run["device"]
    outputs = service.http.get(f"/v1/jobs/{run['id']}/outputs").content
    net.assert_gives(np.load(io.BytesIO(outputs)))

    request = pb.RunJobRequest(id=job.id, spec=pb.RunSpec(inputs=run["spec"]["inputs"]))
    id = service.stub.RunJob(request).id
    service.stub.GetJob(pb.GetJobRequest(id=id, wait=100))
    assert b"".join(c.data for c in service.stub.DownloadOutputs(pb.JobId(id=id))) == outputs


def unsupported_model():
    return parsed("(float[3] x) => (y) { y = StringNormalizer(x) }")


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (DIGITS.read_bytes()[:5000], []),
        (b"version https://git-lfs.github.com/spec/v1\n", []),
        (unsupported_model().SerializeToString(), []),
        (DIGITS.read_bytes(), ["--shape", "nothing=1"]),
        (DIGITS.read_bytes(), ["--precision", "f8"]),
        (DIGITS.read_bytes(), ["--target", "cpu:z80"]),
    ],
    ids=["cut short", "pointer", "unsupported", "shape", "precision", "target"],
)
def test_bad_input_gives_the_same_error_and_exit_code_as_locally(service, tmp_path, content, flags):
    (tmp_path / "m.onnx").write_bytes(content)
    arguments = ["compile", tmp_path / "m.onnx", "-o", tmp_path / "m.mill", *flags]
    here, there = cli(*arguments), service.cli(*arguments)
    assert (here.returncode, there.returncode) == (2, 2)
    assert here.stderr.partition("error:")[2] == there.stderr.partition("error:")[2] != ""
    assert not (tmp_path / "m.mill").exists()


@pytest.mark.parametrize(
    ("parts", "kind", "cause"),
    [
        ({"model": b"PK\x03\x04 a checkpoint"}, "input", "a zip archive"),
        ({"model": ("empty.onnx", b"")}, "input", "is empty"),
        ({"model": unsupported_model().SerializeToString()}, "unsupported", "StringNormalizer"),
        ({"model": DIGITS.read_bytes(), "inputs": b"12345678{ nonsense"}, "input", "not an .npz"),
    ],
    ids=["zip", "empty", "unsupported", "inputs"],
)
def test_bad_input_fails_at_once_with_no_retry(service, parts, kind, cause):
    job = service.client.job(service.http.post("/v1/jobs", files=parts).json()["id"])
    messages = [event["message"].partition(":")[0] for event in job.events()]
    assert messages == ["queued", "started", "import started", "failed"]
    status = job.status()
    assert (status["error_kind"], status["exit_code"]) == (kind, 2)
    assert cause in status["error"] and "/tmp" not in status["error"]


def test_a_failed_comparison_raises_with_its_report_and_leaves_no_bundle(service):
    net = disputed_net()
    with pytest.raises(tensormill.MismatchError) as here:
        tensormill.compile(net.model(), inputs=net.inputs)
    job = service.client.submit(net.model(), inputs=net.inputs)
    with pytest.raises(tensormill.MismatchError) as there:
        job.wait()
    assert str(there.value) == str(here.value)
    assert "by up to 25;" in str(there.value)
    assert there.value.report["comparisons"] == here.value.report["comparisons"]
    assert service.http.get(f"/v1/jobs/{job.id}/bundle").status_code == 409


def test_the_commands(service, tmp_path):
    def run(*arguments, code=0):
        done = service.cli(*arguments, cwd=tmp_path)
        assert done.returncode == code, done.stderr
        return done.stdout

    onnx.save(onnx.load(DIGITS), tmp_path / "with \x1b[31m.onnx")
    report = json.loads(run("compile", "with \x1b[31m.onnx", "-o", "a.mill", "--json"))
    assert report["ran_on"] == "hardware"
    (job,) = json.loads(run("jobs", "list", "--name", "WITH ", "--state", "succeeded", "--json"))
    assert "with \\x1b[31m.onnx" in run("jobs", "list")
    assert "SUCCEEDED" in run("jobs", "show", job["id"])
    assert "SUCCEEDED" in run("jobs", "cancel", job["id"])
    run("jobs", "download", job["id"], "-o", "b.mill")
    assert (tmp_path / "a.mill").read_bytes() == (tmp_path / "b.mill").read_bytes()
    assert ARM in run("jobs", "rerun", job["id"], "--target", ARM, "-o", "c.mill")
    run("jobs", "run", job["id"], "--inputs", INPUTS, "-o", "out.npz")
    expected = tensormill.load(tmp_path / "a.mill").run(dict(np.load(INPUTS)))
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["logits"], expected["logits"])
    run("jobs", "delete", job["id"])
    run("jobs", "show", job["id"], code=2)


def test_logs_carry_the_job_id_and_metrics_count_it(service, stages):
    def succeeded():
        lines = service.http.get("/metrics").text.splitlines()
        return sum(float(x.split()[1]) for x in lines if 'ended_total{state="SUCCEEDED"}' in x)

    job, before = service.client.submit(new_net().model()), succeeded()
    job.wait()
    assert succeeded() > before
    assert "tensormill_workers 1.0" in service.http.get("/metrics").text
    service.wait_for(f"gateway job={job.id} succeeded")
    service.wait_for(f"worker job={job.id} evaluate ended")
    stages["optimizer"].wait_for(f"optimizer job={job.id} optimize ended")


def test_quantizing_is_the_same_and_a_rerun_does_not_calibrate_again(service, tmp_path):
    held_out = np.load(DIGITS_SAMPLES)
    np.savez(tmp_path / "cal.npz", image=held_out["image"][:20])
    data = {"calibration": tmp_path / "cal.npz", "validation": dict(held_out)}
    local = tensormill.compile(DIGITS, "cpu", "int8", **data, max_drop=0.01)
    job = service.client.submit(DIGITS, "cpu", "int8", **data, max_drop=0.01)
    assert bundle_bytes(job.wait(), tmp_path) == bundle_bytes(local, tmp_path)
    assert job.wait().report["accuracy"] == local.report["accuracy"]
    assert cached(job.rerun(method="mse").wait().report) == ["import", "optimize", "calibrate"]
    assert job.rerun(precision="f32", max_drop=None).wait().report["accuracy"]["agreement"] == 1

    flags = ["-o", tmp_path / "no.mill", "--min-cosine", 1, "--save-table", tmp_path / "t.csv"]
    assert service.cli("jobs", "rerun", job.id, *flags).returncode == 3
    assert (tmp_path / "t.csv").exists() and not (tmp_path / "no.mill").exists()

    spec = json.dumps({"target": local.report["target"], "precision": "int8", "min_cosine": 1})
    parts = {
        "model": DIGITS.read_bytes(),
        "spec": spec,
        "calibration": data["calibration"].read_bytes(),
    }
    missed = service.client.job(service.http.post("/v1/jobs", files=parts).json()["id"])
    with pytest.raises(tensormill.AccuracyError) as raised:
        missed.wait()
    assert raised.value.report["accuracy"]["measured_by"] == "binary"
    assert (missed.status()["error_kind"], missed.status()["exit_code"]) == ("accuracy", 3)
    parts["calibration"] = ("mine.zip", b"PK cut short")
    with pytest.raises(tensormill.InputError, match=r"calibration data 'mine\.zip' cannot be read"):
        service.client.job(service.http.post("/v1/jobs", files=parts).json()["id"]).wait()


@pytest.mark.thorough
def test_a_module_with_several_shapes_is_exported_here_and_checked_there(service):
    import torch

    module, x = torch.nn.Linear(4, 3), torch.ones(5, 4)
    job = service.client.submit(module, example_inputs=x, shapes={"input": [(2, 4), (5, 4)]})
    assert verdicts(job.wait()) == ["passed"] * 4
    np.testing.assert_allclose(job.run({"input": x})["output"], module(x).detach(), atol=1e-6)
    assert "input=2x4,5x4" in service.http.get(f"/jobs/{job.id}").text
    assert "Time by signature" in service.http.get(f"/jobs/{job.id}/speed").text
    again = job.rerun(shapes={"input": (3, 4)}, inputs={"input": x[:3]}).wait()
    assert (verdicts(again), again.report["signatures"]) == (["passed"] * 3, [])


def test_a_form_can_supply_an_operator(service):
    model = parsed("(float[3] x) => (y) { y = ours.Twice(x) }", "ours").SerializeToString()
    function = b'<domain: "ours", opset_import: ["" : 18]> Twice(x) => (y) { y = Add(x, x) }'
    job = finished(
        service, service.http.post("/v1/jobs", files={"model": model, "functions": function})
    )
    assert service.client.job(job["id"]).run({"x": np.ones(3, np.float32)})["y"].tolist() == [2] * 3
