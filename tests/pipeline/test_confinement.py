"""A confined process is tried on files, sockets and a process that the test makes."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tensormill.pipeline.children import Limits, Pool
from tensormill.pipeline.confinement import obstacle

TRIAL = """
import ctypes, fcntl, json, os, resource, signal, socket, subprocess, sys
from pathlib import Path
from tensormill.pipeline.confinement import Confinement, confine

top, port, other = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
own, secret = top / "own", top / "secret"
confine(own, Confinement(hidden=(str(top / "code" / "package" / "data"),)))
def call(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), name)
found = {}
for line in json.loads(sys.argv[4]):
    try:
        eval(line)
        found[line] = "done"
    except (PermissionError, subprocess.CalledProcessError):
        found[line] = "refused"
print(json.dumps(found))
"""
DONE = [
    "(own / 'a').mkdir() or (own / 'file').write_text('x') and (own / 'file').rename(own / 'a/b')",
    "__import__('package'), __import__('onnx')",
    "subprocess.run([sys.executable, '-c', 'import numpy'], check=True)",
    "secret.chmod(0o777)",  # to no effect
]
REFUSED = [
    "secret.read_text()",
    "secret.write_text('x')",
    "secret.unlink()",
    "os.truncate(secret, 0)",
    "(top / 'new').touch()",
    "os.listdir(top)",
    "(top / 'code' / 'notes.txt').read_text()",
    "(top / 'code' / 'package' / 'data' / 'blob').read_text()",
    "(top / 'code' / 'package' / '__init__.py').write_text('x')",
    "(own / 'link').symlink_to(secret)",
    "subprocess.run(['cat', secret], check=True)",
    "socket.create_connection(('127.0.0.1', port))",
    "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', port))",
    "socket.socket(socket.AF_UNIX).connect(str(top / 'stream'))",
    "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', str(top / 'packets'))",
    "os.kill(other, signal.SIGCONT)",
    "call('tgkill', other, other, signal.SIGCONT)",
    "signal.pidfd_send_signal(os.pidfd_open(other), signal.SIGCONT)",
    "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, other)",
    "resource.prlimit(other, resource.RLIMIT_CORE, (0, 0))",
    "open(f'/proc/{other}/cmdline')",
    "open(f'/proc/{other}/mem')",
]


@pytest.mark.skipif(bool(obstacle()), reason=f"this machine cannot confine: {obstacle()}")
def test_a_confined_process_has_its_folder_and_the_software_and_nothing_else(tmp_path):
    for name in "secret", "code/notes.txt", "code/package/data/blob", "code/package/__init__.py":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("1")
    (tmp_path / "own").mkdir()
    mode = (tmp_path / "secret").stat().st_mode
    with ExitStack() as stack:
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        stack.enter_context(socket.create_server(str(tmp_path / "stream"), family=socket.AF_UNIX))
        packets = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        packets.bind(str(tmp_path / "packets"))
        other = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        arguments = map(str, [tmp_path, port, other.pid, json.dumps(DONE + REFUSED)])
        printed = subprocess.check_output(
            [sys.executable, "-c", TRIAL, *arguments],
            env=os.environ | {"PYTHONPATH": str(tmp_path / "code")},
        )
    assert json.loads(printed) == dict.fromkeys(DONE, "done") | dict.fromkeys(REFUSED, "refused")
    assert (tmp_path / "secret").stat().st_mode == mode


def test_a_child_has_one_teams_work_and_goes_with_its_folder():
    def child_of(team):
        with pool.child(team) as child:
            return child

    (pool := Pool(Limits())).warm()
    try:
        red, blue = child_of("red"), child_of("blue")
        assert red is not blue
        assert (child_of("red"), child_of("blue")) == (red, blue)
        shutil.rmtree(red.folder)
        assert child_of("red") not in (red, blue)
    finally:
        pool.close()
