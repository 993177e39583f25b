import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tensormill.targets import toolchains

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell starts a background job with this ignored, which the tests' processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# As in a stage's process, since many tests compile in this one.
gc.set_threshold(100_000)
# For the processes that run the tests. BLAS's threads spin while they wait for a busy core.
os.environ.update(dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "1"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        installed = toolchains.folder()
        for name in [name for name in os.environ if name.startswith("TENSORMILL_")]:
            patch.delenv(name)
        patch.setenv(toolchains.VARIABLE, str(installed))
        patch.setenv("TENSORMILL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache for this test alone."""
    monkeypatch.setenv("TENSORMILL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def kit(request, monkeypatch):
    if folder := request.config.getoption("--kit"):
        import kit_cases

        kit_cases.record(folder, request.node.name, monkeypatch)


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="a skipped test fails")
    parser.addoption("--record", action="store_true", help="rewrite the record of conformance")
    parser.addoption("--graphs", type=int, default=12, help="how many random graphs to compile")
    parser.addoption("--kit", type=Path, help="add what the tests run on a GPU to this GPU kit")
    parser.addoption("--thorough", action="store_true", help="also run the slowest cases")
    parser.addoption("--slice", default="0/1", help="I/N: of the slowest cases, every Nth from I")


def pytest_collection_modifyitems(config, items):
    slow = [item for item in items if item.get_closest_marker("thorough")]
    first, step = map(int, config.getoption("--slice").split("/"))
    left_out = set(slow) - set(slow[first::step] if config.getoption("--thorough") else ())
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=list(left_out))


def pytest_collection_finish():
    gc.freeze()  # what the tests have imported


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and item.config.getoption("--fail-on-skip"):
        report.outcome = "failed"
    return report
