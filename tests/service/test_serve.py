"""`tensormill serve` with nothing else installed."""

import signal
import socket

import psutil
import pytest

import tensormill
from cluster import cached, is_working, new_net
from forking import cli
from processes import eventually, free_port, is_alive
from support import DIGITS, verdicts


def child_of(gateway, word):
    children = psutil.Process(gateway.pid).children()
    (found,) = (
        child for child in children if word in (child.as_dict(["cmdline"])["cmdline"] or ())
    )
    return found


def test_it_compiles_the_example_restarts_its_parts_and_stops_cleanly(cluster):
    gateway = cluster.gateway("--submit", DIGITS).ready()
    report = gateway.http.get(gateway.wait_for(r"Report +(\S+)")[1]).json()
    assert report["ran_on"] == "hardware"
    assert len(cached(gateway.client.submit(DIGITS).wait().report)) == 4
    mapped = " ".join(part.path for part in psutil.Process(gateway.pid).memory_maps())
    assert not any(name in mapped for name in ("mlir", "onnxruntime"))

    second = cli("serve", "--port", 0, "--data-dir", cluster.folder / "data")
    assert (second.returncode, "another `tensormill serve`" in second.stderr) == (1, True)

    # Both are found first, since one that is killed could vanish in the middle of a search.
    for child in [child_of(gateway, part) for part in ("optimizer", "worker")]:
        child.kill()
    assert verdicts(gateway.client.submit(new_net().model()).wait(120)) == ["passed"] * 3

    with cluster.processor_taken():
        job = gateway.client.submit(new_net().model())
        eventually(lambda: any(map(is_working, child_of(gateway, "worker").children())))
        events = job.events()
        next(events)
        everything = gateway.descendants()
        assert gateway.stop(signal.SIGINT) == 0
        assert not any(map(is_alive, everything))
        assert not list(cluster.folder.glob("tensormill-*")), "temporary files were left"
    gateway.start_again()
    assert [event["state"] for event in events][-1] == "SUCCEEDED"
    assert job.wait().report["ran_on"] == "hardware"


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        (["--database", "mysql://host/name"], 2, "not a Postgres address"),
        (
            ["--database", "postgresql://u:hunter2@127.0.0.1:{free}/x"],
            1,
            "cannot open the database",
        ),
        (["--redis", "127.0.0.1:{free}"], 2, "not a Redis address"),
        (["--blobs", "gs://bucket"], 2, "s3://bucket/prefix"),
        (["--blobs", "s3:/bucket"], 2, "s3://bucket/prefix"),
        (["--stage", "frontend"], 2, "SERVICE=HOST:PORT"),
        (["--tls-cert", DIGITS, "--tls-key", DIGITS], 2, "cannot use the certificate"),
        (["--retention-days", "nan"], 2, "above 0"),
        (["--submit", "absent.onnx"], 2, "absent.onnx"),
        (["--port", "{taken}"], 1, "Address already in use"),
        (["--grpc-port", "{taken}"], 1, "cannot listen for gRPC"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(tmp_path, flags, code, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = [str(x).format(taken=taken.getsockname()[1], free=free_port()) for x in flags]
        done = cli(
            "serve", *["--port", 0] * ("--port" not in flags), "--data-dir", tmp_path, *flags
        )
    assert (done.returncode, cause in done.stderr) == (code, True), done.stderr
    assert "Traceback" not in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize("url", ["ftp://host", "http://", "http://host:port", "http://host:99999"])
def test_the_client_refuses_what_is_no_address(url):
    with pytest.raises(tensormill.InputError, match="not the address of a service"):
        tensormill.Client(url)


def test_a_service_that_is_not_there_is_an_error_at_once(tmp_path):
    done = cli("compile", DIGITS, "-o", tmp_path / "x", "--server", f"127.0.0.1:{free_port()}")
    assert (done.returncode, "cannot reach" in done.stderr) == (1, True)
