"""The files in deploy/. No container is started: their commands run as plain processes."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
import yaml

import tensormill
from cluster import TENSORMILL, disputed_net, new_net
from forking import cli
from processes import Process, free_port, program
from support import ROOT, output_of, thorough, verdicts

DEPLOY = ROOT / "deploy"
MANIFESTS = sorted(DEPLOY.glob("kubernetes/*.yaml"))


def test_each_file_passes_its_own_checker():
    output_of(program("hadolint"), DEPLOY / "Dockerfile")
    output_of(program("actionlint"), DEPLOY / "github-actions.yaml")
    output_of(program("shellcheck"), *DEPLOY.glob("*.sh"))
    checked = output_of(program("kubernetes-validate"), "--strict", *MANIFESTS)
    assert checked.count("passed for resource") == 12


def from_compose(secrets):
    """By host name: a service's arguments, and its variables."""
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format=json"]
    given = {
        "STAGE_TOKEN": secrets["tensormill-stages"]["TENSORMILL_STAGE_TOKEN"],
        "WORKER_TOKEN": secrets["tensormill-worker"]["TENSORMILL_TOKEN"],
        "S3_SECRET": "replaced",
        "POSTGRES_PASSWORD": "replaced",
    }
    services = json.loads(output_of(*command, env=os.environ | given))["services"]
    stores = secrets["tensormill-stores"]
    return {
        name: (service["command"], {k: stores.get(k, v) for k, v in service["environment"].items()})
        for name, service in services.items()
        if service["image"].startswith("localhost/tensormill:")
    }


def from_kubernetes(secrets):
    every = [item for path in MANIFESTS for item in yaml.safe_load_all(path.read_text())]
    services = [item for item in every if item["kind"] == "Service"]
    found = {}
    for pod in (item["spec"]["template"] for item in every if item["kind"] == "Deployment"):
        labels, (container,) = pod["metadata"]["labels"].items(), pod["spec"]["containers"]
        hosts = (s["metadata"]["name"] for s in services if s["spec"]["selector"].items() <= labels)
        sources = [secrets[source["secretRef"]["name"]] for source in container["envFrom"]]
        variables = {name: value for source in sources for name, value in source.items()}
        found[next(hosts, container["name"])] = container["args"], variables
    return found


@pytest.mark.parametrize("read", thorough(from_compose, from_kubernetes))
def test_the_same_commands_as_plain_processes_compile_a_model(cluster, new_stores, read):
    stores = new_stores()
    user, worker = (
        cli("tokens", "create", "--role", role, env=os.environ | stores).stdout.strip()
        for role in ("user", "worker")
    )
    services = read(
        {
            "tensormill-stores": stores,
            "tensormill-stages": {"TENSORMILL_STAGE_TOKEN": "shared"},
            "tensormill-worker": {"TENSORMILL_TOKEN": worker},
        }
    )
    ports = {(host, port): free_port() for host in services for port in ("8470", "8471", "8480")}

    def on_loopback(own, argument):
        """Each host's ports become ports of this machine."""
        argument = argument.replace("0.0.0.0:", f"{own}:").replace("0.0.0.0", "127.0.0.1")
        argument = re.sub(r"(?<=port=)\d+", lambda m: str(ports[own, m[0]]), argument)
        return re.sub(r"([\w-]+):(\d+)$", lambda m: f"127.0.0.1:{ports[m[1], m[2]]}", argument)

    assert len(services) == 6
    for host, (arguments, variables) in services.items():
        command = [*TENSORMILL, *(on_loopback(host, argument) for argument in arguments)]
        variables |= {"TENSORMILL_DATA_DIR": str(cluster.folder / host)}
        process = cluster.keep(Process(command, cluster.folder, variables))
        if arguments[0] == "serve":
            gateway = process
    client = tensormill.Client(gateway.wait_for(r"ready at (\S+)")[1], user)
    assert (
        verdicts(client.submit(new_net().model(), wait_for_device=True).wait(120)) == ["passed"] * 3
    )
    assert not gateway.descendants()


def with_curl(folder, **options):
    for name in "curl", "jq":
        program(name)
    spec = json.dumps({"precision": "int8", "min_cosine": float(options["env"]["MIN_COSINE"])})
    command = [DEPLOY / "compile-with-curl.sh", "model.onnx", "model.mill", spec]
    command += ["-F", "calibration=@calibration.npz"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)


def as_the_workflow_does(folder, **options):
    steps = yaml.safe_load((DEPLOY / "github-actions.yaml").read_text())["jobs"]["compile"]["steps"]
    (script,) = (step["run"] for step in steps if "tensormill compile" in step.get("run", ""))
    command = ["bash", "-e", "-c", script]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)


@pytest.mark.parametrize("pipeline", [as_the_workflow_does, *thorough(with_curl)])
def test_a_pipeline_passes_only_with_a_checked_bundle(service, tmp_path, pipeline):
    path = f"{os.path.dirname(program('tensormill'))}:{os.environ['PATH']}"  # noqa: PTH120
    environment = os.environ | {"TENSORMILL_SERVER": service.url, "PATH": path, "no_proxy": "*"}
    environment["GITHUB_STEP_SUMMARY"] = str(summary := tmp_path / "summary.md")
    good = (net := new_net()).model().SerializeToString()
    (shipped := service.client.submit(good)).wait()
    environment |= {"BASELINE": shipped.id, "MAX_SLOWDOWN": "100"}
    np.savez(tmp_path / "calibration.npz", input0=net.normal(16, 24))
    for model, gate, code, cause in (
        (b"no model", "0.99", 2, "cannot be read as ONNX"),
        (disputed_net().model().SerializeToString(), "0.99", 1, "disagrees with its own engine"),
        (good, "1", 3, "and min_cosine is 1"),
        (good, "0.99", 0, ""),
    ):
        (tmp_path / "model.onnx").write_bytes(model)
        done = pipeline(tmp_path, env=environment | {"MIN_COSINE": gate})
        assert (done.returncode, cause in done.stderr) == (code, True), done.stderr
        assert (tmp_path / "model.mill").exists() == (code == 0)
        if pipeline is as_the_workflow_does:
            assert ("failed" if code else "| max_regression | 0.01") in summary.read_text()
    assert tensormill.load(tmp_path / "model.mill").target == "cpu:x86-64"
