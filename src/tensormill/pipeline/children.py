"""This module manages the child processes in which stages run.

MLIR aborts on a failed assertion and generated code can crash. Neither may take the
caller's process with it. Idle children are kept, since importing the compiler is slow.
"""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from tensormill.pipeline import frames
from tensormill.pipeline.confinement import Confinement
from tensormill.pipeline.failures import Crash, TimeLimit
from tensormill.pipeline.stages import DEFAULT_TEAM
from tensormill.store.blobs import BlobStore
from tensormill.targets import fpga_chips, toolchains
from tensormill.v1.stages_pb2 import ChildCall, Failure, Outcome

# NumPy's bits vary with the number of BLAS threads.
_ENVIRONMENT = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# A child reads users' files with native code, so it is given no credentials.
_SECRETS = ("TENSORMILL_", "AWS_", "PG", "HF_TOKEN")
# A confined child may run a stranger's code, so it gets only what Python and the drivers read.
_NEEDED = (
    *("PATH", "PYTHON", "LANG", "LC_", "TZ", "LD_LIBRARY_PATH", "XDG_RUNTIME_DIR", "TENSORMILL_"),
    *("CUDA_", "NVIDIA_", "HIP_", "ROCM_", "ROCR_", "HSA_", "VK_", "MESA_", "LP_", "WGPU_"),
    # These choose NumPy's kernels, and so a calibration's last bits.
    *("OPENBLAS_", "NPY_"),
)
# How many idle children a pool keeps for teams besides the busiest.
_FOR_OTHER_TEAMS = 4


@dataclass(frozen=True)
class Limits:
    """These limit each call. None is no limit."""

    memory_bytes: int | None = None
    seconds: float | None = None
    niceness: int = 0
    confinement: Confinement | None = None


def environment_without_secrets() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_SECRETS)}
    kept |= _device_settings()
    kept[toolchains.VARIABLE] = str(toolchains.folder())
    return kept | {"PYTHONPATH": os.pathsep.join(path for path in sys.path if path)}


def _device_settings() -> dict[str, str]:
    return {name: os.environ[name] for name in fpga_chips.VARIABLES if name in os.environ}


class Child:
    def __init__(self, limits: Limits, preload: Sequence[str]) -> None:
        self._limits = limits
        # After a fault of our own it is not used again. CUDA, for one, then fails every call.
        self.is_spoiled = False
        # Whose work it has been given, if any.
        self.team: str | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        # Its temporary files go with it, even when it is killed.
        self.folder = Path(tempfile.mkdtemp(prefix=f"tensormill-{os.getpid()}-"))
        self._files, self._settings = self._identify_files(), _device_settings()
        arguments = self.folder, json.dumps(limits.confinement, default=asdict), *preload
        environment = environment_without_secrets()
        if limits.confinement:
            environment = {name: x for name, x in environment.items() if name.startswith(_NEEDED)}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tensormill.pipeline.child", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment | _ENVIRONMENT,
            start_new_session=True,  # so that Ctrl-C reaches the caller alone
        )
        with suppress(ProcessLookupError, PermissionError):  # gone, or limited further already
            if limits.memory_bytes:
                resource.prlimit(self.process.pid, resource.RLIMIT_DATA, (limits.memory_bytes,) * 2)
        with suppress(OSError):
            if limits.niceness:
                os.setpriority(os.PRIO_PROCESS, self.process.pid, limits.niceness)
                # Linux may share the processor among sessions first, and the child is its own.
                Path(f"/proc/{self.process.pid}/autogroup").write_text(str(limits.niceness))

    def is_fit(self) -> bool:
        """Return whether it is alive, with the present settings and all the files that it needs.

        A cleaner may have taken those that it is confined to.
        """
        is_current = (self._files, self._settings) == (self._identify_files(), _device_settings())
        return self.process.poll() is None and is_current

    def _identify_files(self) -> list[int]:
        rules = self._limits.confinement or Confinement()
        paths = self.folder, *map(Path, rules.readable)
        return [path.stat().st_ino for path in paths if path.exists()]

    def call(self, call: ChildCall) -> Outcome:
        """Make a call. Raise `Crash` or `TimeLimit` if the process ends before it answers."""
        assert self.process.stdin and self.process.stdout
        with self._time_limit(call.call.stage):
            with suppress(BrokenPipeError):
                frames.send(self.process.stdin, call.SerializeToString())
            frame = frames.receive(self.process.stdout)
        if frame is None:
            raise self._crash(call.call.stage)
        outcome = Outcome.FromString(frame)
        self.is_spoiled = outcome.HasField("failure") and outcome.failure.kind == Failure.INTERNAL
        return outcome

    @contextmanager
    def scratch(self) -> Iterator[BlobStore]:
        """Yield a store for one call's blobs.

        It goes with the child even if this process is killed.
        """
        try:
            yield BlobStore(self.folder / "blobs")
        finally:
            shutil.rmtree(self.folder / "blobs", ignore_errors=True)

    def kill(self) -> None:
        """Kill the child, from any thread."""
        with suppress(ProcessLookupError):
            if self.process.returncode is None:
                os.killpg(self.process.pid, signal.SIGKILL)  # with any compiler that it started

    def stop(self) -> None:
        self.kill()
        with suppress(BrokenPipeError), self.process:
            self._log.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def _time_limit(self, stage: str) -> Iterator[None]:
        if (seconds := self._limits.seconds) is None:
            yield
            return
        passed = threading.Event()

        def expire() -> None:
            passed.set()
            self.kill()

        timer = threading.Timer(seconds, expire)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
        if passed.is_set():
            raise TimeLimit(
                f"the {stage} stage was stopped at its time limit of {seconds:g} s",
                "try smaller input shapes, or have the service's --time-limit raised",
            )

    def _crash(self, stage: str) -> Crash:
        self.kill()  # what it started may live on
        status = self.process.wait()
        if status == -signal.SIGKILL:
            return Crash(
                f"the {stage} stage was killed",
                "the machine may be out of memory: free some, or try smaller input shapes",
            )
        how = signal.strsignal(-status) if status < 0 else f"exit code {status}"
        if self._limits.memory_bytes:
            how = f"{how}, under a memory limit of {self._limits.memory_bytes / 1e9:.3g} GB"
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 2000, 0))
        return Crash(
            f"the {stage} stage crashed ({how})",
            "please report it with the model. If it was a comparison that crashed, --no-verify"
            f" gets past it\n{self._log.read().decode(errors='replace')}".strip(),
        )


def _remove_orphaned_folders() -> None:
    """Remove what killed callers' children left. One that is confined can only empty its folder."""
    for folder in Path(tempfile.gettempdir()).glob("tensormill-[0-9]*-*"):
        if not Path("/proc", folder.name.split("-")[1]).exists():
            with suppress(OSError):
                folder.rmdir()


class Pool:
    """A pool keeps idle children, which have imported the stages in `preload`.

    It keeps up to `size` for one team. A child that has had one team's work gets no other's.
    """

    def __init__(self, limits: Limits, preload: Sequence[str] = (), size: int = 1) -> None:
        self._limits, self._preload, self._size = limits, preload, size
        self.forget()

    def forget(self) -> None:
        """Drop the children in a forked process, since its parent owns them."""
        self._lock = threading.Lock()
        # The one that has been idle longest is first.
        self._idle: list[Child] = []

    def warm(self) -> None:
        """Have a child ready for the next call. Where there are teams, that is an unused one."""
        with self._lock:
            self._drop_unfit()
            teams = {child.team for child in self._idle}
            if self._size and None not in teams and teams not in ({""}, {DEFAULT_TEAM}):
                self._idle.append(Child(self._limits, self._preload))

    @contextmanager
    def child(self, team: str = "") -> Iterator[Child]:
        """Lend a child.

        It is stopped if the block raises, since it may be in the middle of a call.
        """
        child = self._take(team)
        child.team = team
        try:
            yield child
        except BaseException:
            child.stop()
            raise
        with self._lock:
            if sum(x.team == team for x in self._idle) < self._size and not child.is_spoiled:
                self._idle.append(child)
                if len(self._idle) <= self._size + _FOR_OTHER_TEAMS:
                    return
                child = self._idle.pop(0)
        child.stop()

    def close(self) -> None:
        with self._lock:
            self._size = 0
            while self._idle:
                self._idle.pop().stop()
        if self._limits.confinement:
            _remove_orphaned_folders()

    def _take(self, team: str) -> Child:
        with self._lock:
            self._drop_unfit()
            for child in (x for own in (team, None) for x in self._idle[::-1] if x.team == own):
                self._idle.remove(child)
                return child
        return Child(self._limits, self._preload)

    def _drop_unfit(self) -> None:
        for child in [x for x in self._idle if not x.is_fit()]:
            self._idle.remove(child)
            child.stop()
