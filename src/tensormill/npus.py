"""`Npu` describes a chip that runs what it can of a model, and leaves the rest to the CPU.

Targets in other packages import it from here.
"""

from dataclasses import dataclass, field

from tensormill.targets import Target
from tensormill.v1.npu_pb2 import Chip

SPLITTING_OPTIONS = ("host", "on_cpu", "fallback")


@dataclass(frozen=True, kw_only=True)
class Npu(Target):
    chip: Chip | None = field(default=None, hash=False)
    is_simulated: bool = True
    options: tuple[str, ...] = SPLITTING_OPTIONS
