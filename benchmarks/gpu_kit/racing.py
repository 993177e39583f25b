"""This module times a loaded bundle against PyTorch on the same workload."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from statistics import median
from typing import Any

import torch
import workloads
from torch.profiler import ProfilerActivity, profile

from tensormill.common import timing

_ROUNDS, _TRACED_RUNS = 5, 10


def kernel_times(run: Callable[[], object]) -> list[tuple[str, float]]:
    """Return each kernel's name, and the seconds by which it ends after the one before it."""
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        for _ in range(_TRACED_RUNS):
            run()
            torch.cuda.synchronize()
    on_device = (x for x in trace.events() if x.device_type == torch.autograd.DeviceType.CUDA)
    kernels = [x for x in on_device if not x.name.startswith(("Memcpy", "Memset"))]
    kernels.sort(key=lambda x: x.time_range.end)
    count, runs = len(kernels) // _TRACED_RUNS, []
    for start in range(0, count * _TRACED_RUNS, count or 1):
        spans = [x.time_range for x in kernels[start : start + count]]
        ends = [spans[0].start, *(span.end for span in spans)]
        runs.append([later - earlier for earlier, later in pairwise(ends)])
    return [(x.name, median(times) / 1e6) for x, times in zip(kernels, zip(*runs))]


class Rivals:
    """The rivals are PyTorch's ways to run a workload, with the output that it gives in float64."""

    def __init__(self, name: str, precision: str, compiled: bool) -> None:
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False  # which would not be float32
        module, self.inputs = workloads.seeded(name, precision)
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._dtype = torch.float16 if precision == "f16" else torch.float32
        exact = copy.deepcopy(module).to(self._device, torch.float64)
        self.expected = exact(*self._tensors(torch.float64)).cpu().numpy()
        module = module.to(self._device, self._dtype, memory_format=torch.channels_last)
        self._modules = {"eager": module}
        if compiled and not workloads.WORKLOADS[name].operator:
            self._modules["compiled"] = torch.compile(module, mode="reduce-overhead")
        for rival in [*self._modules.values()] * 3:
            self._from_host(rival)

    def _tensors(self, dtype: torch.dtype) -> list[torch.Tensor]:
        moved = (torch.from_numpy(x).to(self._device) for x in self.inputs.values())
        return [x.to(dtype) if x.is_floating_point() else x for x in moved]

    def _from_host(self, module: Any) -> torch.Tensor:
        return module(*self._tensors(self._dtype)).cpu()

    def _on_the_device(self) -> dict[str, torch.Tensor]:
        return {name: torch.from_numpy(x).cuda() for name, x in self.inputs.items()}

    def agrees_on_the_device(self, model: Any) -> bool:
        """Tell whether a run on CUDA tensors gives the same bits as one on the host's arrays."""
        (there,), (here,) = (model.run(x).values() for x in (self._on_the_device(), self.inputs))
        return bool(torch.from_dlpack(there).cpu().numpy().tobytes() == here.tobytes())

    def race(self, model: Any) -> dict[str, Any]:
        """Time runs on the host's arrays, and on CUDA, runs on tensors and the kernels alone."""
        engines = {name: partial(self._from_host, x) for name, x in self._modules.items()}
        seconds = {"host arrays": _medians({"ours": partial(model.run, self.inputs), **engines})}
        if not model.target.startswith("cuda"):
            return {"seconds": seconds}
        tensors = self._tensors(self._dtype)
        engines = {name: partial(x, *tensors) for name, x in self._modules.items()}
        engines["ours"] = partial(model.run, self._on_the_device())
        seconds["device tensors"] = _medians({n: partial(_awaited, x) for n, x in engines.items()})
        kernels = {name: kernel_times(run) for name, run in engines.items()}
        if all(kernels.values()):  # a machine may forbid profiling
            seconds["kernels"] = {name: sum(t for _, t in x) for name, x in kernels.items()}
        return {"seconds": seconds, "kernels": kernels}


def _awaited(run: Callable[[], object]) -> None:
    run()
    torch.cuda.synchronize()


def _medians(engines: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    return {name: median(times) for name, times in timing.race(engines, _ROUNDS).items()}
