"""`Npu` describes a chip that runs what it can of a model, and leaves the rest to the CPU.

Targets in other packages import it from here.
"""

from dataclasses import dataclass, field
from typing import Any

from tensormill.targets import Target
from tensormill.targets.cpus import HOST, WINOGRAD
from tensormill.targets.options import Option
from tensormill.v1.npu_pb2 import Chip

ON_CPU: Option[list[str]] = Option(
    "on_cpu",
    [],
    "Keep a layer, pattern or operator off the NPU.",
    metavar="LAYER",
    parse=lambda flags, earlier: flags,
    spell=list,
)
FALLBACK = Option("fallback", True, "Let the CPU run the nodes that an NPU cannot.")
SPLITTING_OPTIONS = (WINOGRAD, HOST, ON_CPU, FALLBACK)


@dataclass(frozen=True, kw_only=True)
class Npu(Target):
    chip: Chip | None = field(default=None, hash=False)
    is_simulated: bool = True
    options: tuple[Option[Any], ...] = SPLITTING_OPTIONS
