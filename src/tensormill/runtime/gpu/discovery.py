"""This module finds a GPU for a target. As a program, it lists this machine's as lines of JSON."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from tensormill.errors import Error
from tensormill.runtime.gpu import cuda, hip, vulkan
from tensormill.runtime.gpu.drivers import Driver, Unavailable
from tensormill.targets.gpus import GPUS

_DRIVERS: dict[str, Callable[[str], Driver]] = {
    "cuda": cuda.Cuda,
    "rocm": hip.Hip,
    "vulkan": vulkan.Vulkan,
}


def open_driver(target: str) -> Driver:
    """Open a driver on the first device that runs the target."""
    return _DRIVERS[target.partition(":")[0]](target)


def main() -> None:
    covered: set[str] = set()
    for gpu in GPUS:
        with suppress(Unavailable, Error):  # one vendor's fault must not hide another's devices
            if gpu.name not in covered:
                device = open_driver(gpu.name).device
                own = [name for name in device.targets if name not in covered]
                covered.update(own)
                print(json.dumps(asdict(device) | {"targets": own}), flush=True)


if __name__ == "__main__":
    main()
