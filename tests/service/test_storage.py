"""Retention, damage, full disks, and moving the blobs."""

import hashlib
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

import tensormill
from cluster import TENSORMILL, cached, new_net, wait_until_in
from processes import eventually, program
from support import Net, loaded, verdicts
from tensormill_gateway.stores import placement, tables
from tensormill_gateway.stores.blobs import Blobs
from tensormill_gateway.stores.database import Database
from tensormill_gateway.stores.objects import Folder


def stored(cluster):
    """The files of the blobs, by digest."""
    files = [path for path in cluster.folder.glob("data/blobs/v1/*/*") if path.name != "marker"]
    return {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in files}


@pytest.mark.thorough
def test_retention_takes_ended_jobs_and_never_a_running_jobs_blobs(cluster, stages):
    gateway = cluster.gateway("--retention-days", 10 / 86400, stages=stages).ready()
    client, net = gateway.client, new_net()
    ended = client.submit(net.model())
    ended.wait()
    bundle = stored(cluster)[ended.status()["bundle"]["sha256"]]
    with stages["codegen:cpu"].frozen():
        running = ended.rerun(winograd=False)  # on blobs that the first job made
        wait_until_in(running, "codegen")
        eventually(lambda: [job["id"] for job in client.jobs()] == [running.id])
        eventually(lambda: not [*cluster.folder.glob("data/cache/v1/*")])
        eventually(lambda: not bundle.exists())
    assert verdicts(running.wait()) == ["passed"] * 3
    assert running.status()["interruptions"] == 0
    eventually(
        lambda: [path.name for path in cluster.folder.glob("data/blobs/v1/*/*")] == ["marker"]
    )
    assert list(client.jobs()) == []
    assert verdicts(client.submit(net.model()).wait()) == ["passed"] * 3


def test_a_damaged_blob_is_never_served_and_is_made_again(cluster, stages):
    client, net = cluster.gateway(stages=stages).ready().client, new_net()
    job = client.submit(net.model())
    job.wait()
    model, bundle = job.status()["spec"]["model"], job.status()["bundle"]["sha256"]
    for digest, path in stored(cluster).items():
        if digest != model:
            path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(tensormill.Error, match="lost or damaged that file") as raised:
        job.wait()
    assert raised.value.exit_code == 1
    again = job.rerun()
    net.assert_gives(loaded(again.wait()).run(net.inputs))
    assert again.status()["bundle"]["sha256"] == bundle

    stored(cluster)[bundle].unlink()
    for entry in cluster.folder.glob("data/cache/v1/*"):
        if b"hardware" in entry.read_bytes():  # so that it is a worker that misses the bundle
            entry.unlink()
    assert "codegen" not in cached(job.rerun().wait().report)

    stored(cluster)[model].unlink()
    with pytest.raises(tensormill.Error, match="submit it again"):
        job.rerun(verify=False).wait()
    assert client.submit(net.model(), verify=False).wait()

    for path in stored(cluster).values():
        path.write_bytes(path.read_bytes()[:-9])
    net.assert_gives(loaded((last := client.submit(net.model())).wait()).run(net.inputs))
    assert last.status()["interruptions"] == 1


@pytest.mark.thorough
def test_blobs_move_to_s3_with_the_flag_and_a_wrong_store_is_refused(cluster, stages, s3):
    gateway = cluster.gateway(stages=stages, environment=s3.environment).ready()
    job = gateway.client.submit((net := new_net()).model())
    job.wait()
    gateway.stop()
    gateway.start_again("--blobs", f"s3://{s3.bucket}/moved")
    assert not stored(cluster)
    net.assert_gives(loaded(job.wait()).run(net.inputs))
    assert cached(job.rerun(target="cpu:aarch64").wait().report) == ["import", "optimize"]
    gateway.stop()
    wrong = cluster.gateway(stages=stages)
    wrong.wait_for("this database's blobs are not in")
    assert wrong.popen.wait(30) == 2


def test_gateways_on_one_database_must_share_their_blobs(cluster, stages, postgres):
    flags = ["--no-worker", "--database", postgres.new_database(), "--blobs"]
    both = [cluster.gateway(*flags, cluster.folder / name, stages=stages) for name in "ab"]
    endings = {gateway.wait_for("is ready|blobs are not in")[0] for gateway in both}
    assert endings == {"is ready", "blobs are not in"}


def on_a_small_disk(folder):
    """The command, in a namespace where the folder is a disk of 100 MB."""
    folder.mkdir()
    script = 'mount -t tmpfs -o size=100m small "$0" && exec "$@"'
    command = [program("unshare"), "-rm", "sh", "-c", script, folder]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow user namespaces, in which to mount a small disk")
    return [*command, *TENSORMILL]


def fill(process, folder):
    """Gives the file that takes what was left."""
    filler = Path(f"/proc/{process.pid}/root{folder}/filler")
    with pytest.raises(OSError, match="No space"), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))
    return filler


def large_net(width=2500):
    net = Net()
    net.op("MatMul", net.random(1, width), net.normal(width, width))
    return net


def test_a_full_disk_fails_the_job_clearly_and_the_service_goes_on(cluster, stages):
    data = cluster.folder / "data"
    gateway = cluster.gateway(stages=stages, command=on_a_small_disk(data)).ready()
    with stages["frontend"].frozen():
        job = gateway.client.submit(large_net().model())
        wait_until_in(job, "import")
        filler = fill(gateway, data)
    with pytest.raises(tensormill.Error, match=r"the disk of the service's .* is full") as raised:
        job.wait(120)
    assert raised.value.exit_code == 1
    assert gateway.http.post("/v1/jobs", files={"model": bytes(30 << 20)}).status_code == 507
    filler.unlink()
    assert verdicts(gateway.client.submit(new_net().model()).wait(120)) == ["passed"] * 3


def test_a_stage_servers_full_disk_fails_the_job_clearly(cluster, stages):
    scratch = cluster.folder / "scratch"
    command = ["env", f"TMPDIR={scratch}", *on_a_small_disk(scratch)]
    frontend = cluster.stage("frontend", command=command)
    client = cluster.gateway(stages=stages | {"frontend": frontend}).ready().client
    frontend.wait_for("listening")
    filler = fill(frontend, scratch)
    job = client.submit(large_net().model())
    with pytest.raises(tensormill.Error, match=r"import stage's server .* No space left on device"):
        job.wait(120)
    filler.unlink()
    assert verdicts(client.submit(new_net().model()).wait(120)) == ["passed"] * 3


@pytest.mark.thorough
def test_on_a_disk_that_stays_full_jobs_end_deletes_work_and_health_says_so(cluster, stages):
    def stays_full():
        for number in range(2):  # the ballast's space goes too
            fill(gateway, data).rename(disk / f"filler-{secrets.token_hex(4)}")
            if not number:
                (disk / "ballast").unlink(missing_ok=True)

    data = cluster.folder / "data"
    gateway = cluster.gateway("--concurrent-jobs", 1, stages=stages, command=on_a_small_disk(data))
    client, disk = gateway.ready().client, Path(f"/proc/{gateway.pid}/root{data}")
    small, large = client.submit(new_net().model()), client.submit(large_net(1000).model())
    small.wait(), large.wait()
    with stages["frontend"].frozen():
        running, queued, unwanted = (client.submit(new_net().model()) for _ in range(3))
        wait_until_in(running, "import")
        stays_full()
        health = gateway.http.get("/healthz")
        assert (health.status_code, "is full" in health.text) == (503, True)
        assert gateway.http.get("/readyz").status_code == 200
        unwanted.cancel()
        for job in running, queued:
            stays_full()
            with pytest.raises(
                tensormill.Error, match="the disk of the service's database is full"
            ):
                job.wait(120)
    for job in running, queued, unwanted, small, large:
        stays_full()
        job.delete()
    assert gateway.http.get("/healthz").status_code == 200
    assert verdicts(client.submit(new_net().model()).wait(120)) == ["passed"] * 3


def test_making_room_spares_a_blob_that_a_job_is_just_taking(postgres, tmp_path):
    database, folder = Database(postgres.new_database(), tmp_path), Folder(tmp_path / "blobs")
    blobs = Blobs(database, folder, placement.settle(database, folder, folder), 3600)
    blobs.space.note_that_it_ran_out()
    with closing(blobs.upload("team")) as upload:
        upload.write(b"content")
        digest = upload.finish().sha256
    (row,) = database.rows(tables.blobs.select())
    waiting = sa.text("SELECT 1 FROM pg_locks WHERE NOT granted")
    with ThreadPoolExecutor() as threads, database.transaction() as connection:
        assert blobs.find_in(connection, "team", digest, "job")
        clearing = threads.submit(blobs.make_room, [row.location])
        eventually(lambda: database.rows(waiting))
    clearing.result()
    assert blobs.find("team", digest)
