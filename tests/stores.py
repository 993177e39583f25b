"""Real Redis, Postgres and S3 servers, on loopback."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import redis
from obstore.store import S3Store

from processes import Process, eventually, free_port, program


class Redis:
    def __init__(self, folder):
        self.port, self._folder = free_port(), folder
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, socket_timeout=5)
        self.start()

    def start(self):
        flags = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", self._folder]
        self.process = Process([program("redis-server"), *flags], self._folder)
        self.process.wait_for("Ready to accept connections")

    def stop(self):
        self.process.stop()


class Postgres:
    """It refuses to run as root, so then it runs as nobody."""

    def __init__(self):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        self._bin = Path(program("initdb", *debian)).resolve().parent
        self._user = {"user": "nobody"} if os.getuid() == 0 else {}
        self._folder, self.port = Path(tempfile.mkdtemp(prefix="postgres-")), free_port()
        if self._user:
            shutil.chown(self._folder, "nobody")
        initdb = [self._bin / "initdb", "-D", "data", "-U", "tester", "-A", "trust", "-N"]
        initdb += ["-E", "UTF8", "--locale=C"]
        subprocess.run(initdb, cwd=self._folder, check=True, capture_output=True, **self._user)
        self.start()

    def start(self):
        command = [self._bin / "postgres", "-D", "data", "-p", self.port, "-k", ""]
        command += ["-c", "listen_addresses=127.0.0.1"]
        self.process = Process(command, self._folder, cwd=self._folder, **self._user)
        self.process.wait_for("ready to accept connections")

    def kill(self):
        main = psutil.Process(self.process.pid)
        main.suspend()  # so that it starts no more
        everything = [main, *main.children()]
        for process in everything:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.popen.wait()
        eventually(lambda: not any(process.is_running() for process in everything))

    def url(self, database):
        return f"postgresql://tester@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def stop(self):
        self.process.stop(signal.SIGQUIT)
        shutil.rmtree(self._folder)


class S3:
    """SeaweedFS. `environment` leads to it, and keeps a client from looking anywhere else."""

    bucket = "tensormill"

    def __init__(self, folder):
        self._folder = folder
        parts = ("master", "volume", "filer", "s3")
        self._ports = {
            f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")
        }
        self.master = "127.0.0.1:{}.{}".format(*list(self._ports.values())[:2])
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "tensormill",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_REGION": "us-east-1",
        }
        # By name, the keys of roles that may each do one thing.
        self.roles = {
            name: {"AWS_ACCESS_KEY_ID": name, "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
            for name in ("reader", "writer", "lister")
        }
        identities = [
            {
                "name": keys["AWS_ACCESS_KEY_ID"],
                "credentials": [
                    {
                        "accessKey": keys["AWS_ACCESS_KEY_ID"],
                        "secretKey": keys["AWS_SECRET_ACCESS_KEY"],
                    }
                ],
                "actions": [action],
            }
            for keys, action in zip(
                [*self.roles.values(), self.environment], ("Read", "Write", "List", "Admin")
            )
        ]
        (folder / "roles.json").write_text(json.dumps({"identities": identities}))
        self.start()
        subprocess.run(
            [program("weed"), "shell", f"-master={self.master}"],
            input=f"s3.bucket.create -name {self.bucket}".encode(),
            env=os.environ | {"TMPDIR": str(folder)},
            capture_output=True,
            check=True,
            timeout=60,
        )

    def start(self):
        flags = ["-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={self._folder}"]
        flags += ["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.minFreeSpace=0"]
        flags += ["-volume.max=100", "-master.volumeSizeLimitMB=1024", "-master.raftHashicorp"]
        flags += ["-s3.config=roles.json"]
        flags += [f"-{name}={port}" for name, port in self._ports.items()]
        command = [program("weed"), "server", *flags]
        environment = self.environment | {"TMPDIR": str(self._folder)}
        self.process = Process(command, self._folder, environment, cwd=self._folder)
        self.process.wait_for("Start Seaweed S3 API Server")

    def objects(self, prefix):
        settings = {name.lower(): value for name, value in self.environment.items()}
        store = S3Store(self.bucket, client_options={"allow_http": True}, **settings)
        return [entry["path"] for entry in store.list(prefix).collect()]

    def stop(self):
        self.process.kill()
        for port in self._ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()
