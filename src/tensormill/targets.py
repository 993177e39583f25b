"""What a target is, and how targets are found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points

from tensormill.errors import UnsupportedError

# How far a target is tested, if the project has had no device for it.
NEVER_RUN = "compiled, never run"


@dataclass(frozen=True)
class Int8Rules:
    """What a chip's integer products allow. Weights are always symmetric."""

    # A scale for each output channel of the weights.
    per_channel: bool = True
    # A zero point other than the middle, for activations.
    asymmetric: bool = True


@dataclass(frozen=True)
class Target:
    """The description of a chip. It is data, so reading it needs no MLIR."""

    name: str
    summary: str
    precisions: tuple[str, ...]
    vector_bits: int
    vector_registers: int
    # As `uname -m` prints it, and the instruction sets as Linux names them.
    machine: str
    features: tuple[str, ...]
    # How far the project's tests verify it.
    tested: str
    int8: Int8Rules = field(default=Int8Rules(), kw_only=True)
    # Whether an f16 product needs its activations in f16 too, and not only its weights.
    multiplies_halves: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Device:
    """Something on this machine that runs binaries."""

    name: str
    # Of one family. The fastest comes last.
    targets: Sequence[str]
    # As the report has it.
    ran_on: str = "hardware"
    # Its version, which can change a result or a timing.
    driver: str = ""


@dataclass(frozen=True)
class Family:
    """What a package gives as a `tensormill.targets` entry point, named for the family."""

    targets: Sequence[Target]
    # The target that the family's bare name stands for.
    default: Callable[[], Target]
    # What the bare name stands for in a service, which cannot see the caller's machine.
    common: str
    # "module:attribute" of the back end, which only the codegen stage imports.
    backend: str
    # And that of the `Engine`, which runs a bundle.
    engine: str
    devices: Callable[[], Sequence[Device]]


@cache
def families() -> dict[str, Family]:
    points = sorted(entry_points(group="tensormill.targets"), key=lambda point: point.name)
    return {point.name: point.load() for point in points}


def all_targets() -> list[Target]:
    return [target for family in families().values() for target in family.targets]


def family_of(target: Target) -> Family:
    return families()[target.name.partition(":")[0]]


def device_for(name: str) -> Device | None:
    """The first on this machine that runs the target."""
    return next((x for x in family_of(resolve(name)).devices() if name in x.targets), None)


def resolve(name: str, precision: str = "f32") -> Target:
    known = {target.name: target for target in all_targets()}
    if not isinstance(name, str) or name not in (*known, *families()):
        raise UnsupportedError(
            f"there is no target {name!r}", f"choose from {', '.join([*families(), *known])}"
        )
    target = known.get(name) or families()[name].default()
    if precision not in target.precisions:
        raise UnsupportedError(
            f"target {target.name} has no precision {precision!r}",
            f"choose from {', '.join(target.precisions)}",
        )
    return target
