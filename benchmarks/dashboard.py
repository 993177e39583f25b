"""Time the dashboard's pages. It exits with 1 if a figure is over its budget.

The service has 10,000 jobs, each with a copy of ViT-base's report. It runs on SQLite and files,
unless TENSORMILL_DATABASE and TENSORMILL_BLOBS name empty stores for it.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

import tensormill
from figures import Figure, show, timed
from service import serving
from tensormill.v1.jobs_pb2 import Job
from tensormill_gateway.stores import searching
from tensormill_gateway.stores.database import Database
from tensormill_gateway.stores.tables import jobs

JOBS, LOADS = 10_000, 7
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


def multiply(folder: Path) -> None:
    """Copy the one job, with other names, states and precisions."""
    database = Database(os.environ.get("TENSORMILL_DATABASE"), folder / "data")
    row = dict(database.rows(jobs.select())[0]._mapping)
    job = Job.FromString(row["job"])
    for number in range(1, JOBS):
        job.id, job.spec.name = f"{number:020x}", f"model-{number}.onnx"
        job.state = Job.SUCCEEDED if number % 10 else Job.FAILED
        job.spec.precision = "int8" if number % 3 else "f32"
        row |= {"id": job.id, "state": job.state, **searching.columns_of(job)}
        row |= {"job": job.SerializeToString(), "request_key": None}
        database.write(jobs.insert().values(row))


def measure(models: Path, folder: Path) -> Iterator[Figure]:
    with serving(folder) as service, sync_playwright() as playwright:
        (job := tensormill.Client(service.url).submit(models / "vit-base.onnx")).wait()
        multiply(folder)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, home = browser.new_page(base_url=service.url), f"/jobs/{job.id}"

        def load(address: str) -> None:
            answer = page.goto(address)
            assert answer and answer.ok, address

        def slowest(*addresses: str) -> float:
            times = ([timed(partial(load, address)) for _ in range(LOADS)] for address in addresses)
            return max(map(median, times)) * 1e3

        load("/")
        assert f"of {JOBS:,} jobs" in page.inner_text("main")
        yield Figure("The list, first or last page, ms", slowest("/", f"/?before={26:020x}"), 500)
        filtered = "/?name=nothing", "/?state=failed&precision=f32&target=cpu", "/?name=-99"
        yield Figure("The list, filtered, ms", slowest(*filtered), 500)
        reports = home, f"{home}/accuracy", f"{home}/speed"
        yield Figure("ViT-base: overview, accuracy or speed, ms", slowest(*reports), 1000)
        views = (f"{home}/graph?{x}" for x in ("", "colour=error", "layer=50"))
        first = max(timed(partial(load, address)) for address in views) * 1e3
        yield Figure("ViT-base: its graph, folded or not, the first time, ms", first, 1000)
        layer = f"{home}/layers/50", f"{home}/layers?q=linear", f"{home}/history"
        yield Figure(
            "ViT-base: a layer, a search for one, or its history, ms", slowest(*layer), 1000
        )
        stages = "import", "optimize", "schedule", "kernels", "assembly"
        searches = "", "&q=mul", "&layer=50"
        listings = [f"{home}/ir?stage={stage}{q}" for stage in stages for q in searches]
        yield Figure("ViT-base: any stage's IR, or a search of it, ms", slowest(*listings), 1000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that export_models.py filled")
    sys.exit(show(partial(measure, parser.parse_args().models)))
