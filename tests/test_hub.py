"""Addresses and caches of Hugging Face, against a stand-in for its hub on loopback."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support import DIGITS, Net, fresh_cli, saved
from tensormill import InputError
from tensormill.inputs.sources import model_files

FILES = ["/owner/repo/resolve/main/m.onnx", "/datasets/owner/repo/resolve/refs%2Fpr%2F3/a/m.onnx"]


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if self.path in FILES else 503 if "down" in self.path else 404)
        self.send_header("X-Repo-Commit", "1" * 40)
        self.send_header("ETag", '"2"')
        self.send_header("Content-Length", DIGITS.stat().st_size * (self.path in FILES))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(DIGITS.read_bytes() * (self.path in FILES))


@pytest.fixture(scope="module")
def hub():
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("address", "code"),
    [
        ("hf://models/owner/repo/m.onnx", 0),
        ("hf://datasets/owner/repo@refs/pr/3/a/m.onnx", 0),
        ("hf://owner/absent/m.onnx", 2),
        pytest.param("hf://owner/down/m.onnx", 1, marks=pytest.mark.thorough),  # it retries
    ],
)
def test_addresses_and_their_exit_codes(hub, tmp_path, address, code):
    settings = {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
    done = fresh_cli("check", address, env=os.environ | settings)
    assert done.returncode == code, done.stderr


def cached(cache):
    """A snapshot whose model links to its own repository's blobs, and whose data to another's."""
    repo, other = cache / "models--owner--repo", cache / "models--owner--other"
    files = repo / "snapshots" / ("0" * 40) / "onnx"
    for folder in files, repo / "refs", repo / "blobs", other / "blobs":
        folder.mkdir(parents=True)
    (repo / "refs" / "main").write_text("0" * 40)
    net = Net()
    net.op("MatMul", net.random(2, 30), net.normal(30, 20))
    saved(net.model(), files / "model.onnx", save_as_external_data=True, location="weights")
    for file, home in zip(sorted(files.iterdir()), (repo, other)):
        file.symlink_to(file.rename(home / "blobs" / "0"))
    return files


def test_a_model_with_external_data_comes_through_the_cache(tmp_path):
    files = cached(tmp_path / "hub")
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    for model in "hf://owner/repo/onnx/model.onnx", files / "model.onnx":
        done = fresh_cli("compile", model, "-o", tmp_path / "out.mill", env=offline)
        assert done.stdout.count("passed") == 3
    done = fresh_cli("check", "hf://owner/third/model.onnx", env=offline)
    assert (done.returncode, "cannot download" in done.stderr) == (1, True)


def test_a_link_out_of_the_cache_is_refused(tmp_path):
    files = cached(tmp_path / "hub")
    (tmp_path / "blobs").mkdir()
    outside = (files / "weights").resolve().rename(tmp_path / "blobs" / "0")
    (files / "weights").unlink()
    (files / "weights").symlink_to(outside)
    with pytest.raises(InputError, match="not inside the model's folder"):
        model_files(files / "model.onnx")
