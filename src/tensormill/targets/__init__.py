"""This package defines what a target is, and how targets are found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tensormill.common.plugins import plugins
from tensormill.errors import InputError, UnsupportedError
from tensormill.targets import chips
from tensormill.targets.options import Option
from tensormill.v1.npu_pb2 import Chip

# How far a target is tested, if the project has had no device for it.
NEVER_RUN = "compiled, never run"
_CUSTOM = "custom"


@dataclass(frozen=True)
class Int8Rules:
    """These rules say what a chip's integer products allow. Weights are always symmetric."""

    # A scale for each output channel of the weights.
    per_channel: bool = True
    # A zero point other than the middle, for activations.
    asymmetric: bool = True
    # A scale for each channel of an activation.
    equalize: bool = True
    # The width of a requantization's multiplier. Zero means that it is a float.
    multiplier_bits: int = 0
    # Activations as int8, and not uint8.
    signed: bool = False


@dataclass(frozen=True, kw_only=True)
class Target:
    """A target describes a chip. It is data, so reading it needs no MLIR."""

    name: str
    summary: str
    precisions: tuple[str, ...]
    # How far the project's tests verify it.
    tested: str
    vector_bits: int = 0
    vector_registers: int = 0
    int8: Int8Rules = Int8Rules()
    # Whether a half-precision product needs its activations so too, and not only its weights.
    multiplies_f16: bool = False
    # Whether such activations stay in half precision between layers, for residuals and attention.
    keeps_f16: bool = False
    # Whether a bf16 build does as `multiplies_f16` says, and keeps that for residuals.
    multiplies_bf16: bool = False
    # The precision of the products that an int8 build leaves in float.
    promotes_to: str = "f32"
    # Whether its back end takes the float module, with each tensor's range.
    vendor_quantizes: bool = False
    # Whether its back end takes open sizes and loops. Others get a graph that is specialized.
    takes_open_sizes: bool = False
    # Whether it takes open sizes at least where the inputs' axes decide them all.
    takes_open_axes: bool = False
    # Without float64, it needs the shapes fixed that such values come from, so that they fold away.
    has_doubles: bool = True
    # What every report for it must say.
    caveat: str = ""
    # Why a run that agrees with the IR does not vouch for what the chip would be given, if so.
    unchecked: str = ""
    # Whether all that runs its binaries is a simulator, whose time is no peer's to compare with.
    is_simulated: bool = False
    options: tuple[Option[Any], ...] = ()


@dataclass(frozen=True)
class Device:
    """A device is something on this machine that runs binaries."""

    name: str
    # Of one family. The fastest comes last.
    targets: Sequence[str]
    # As the report has it.
    ran_on: str = "hardware"
    # Its version, which can change a result or a timing.
    driver: str = ""
    # Whether it can say how long the chip takes.
    has_clock: bool = True

    @property
    def is_simulator(self) -> bool:
        return self.ran_on.endswith("simulator")


@dataclass(frozen=True)
class Family:
    """A package gives a family of targets as a `tensormill.targets` entry point of that name."""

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
    # Makes its target "custom" from a user's description, if it has that one.
    described: Callable[[Chip], Target] | None = None
    # What `tensormill toolchain install` calls the vendor's tools, if it needs any.
    toolchain: str = ""
    # Stands in for `default`, where the bare name's target depends on the precision.
    by_precision: Callable[[str], Target] | None = None

    def default_for(self, precision: str) -> Target:
        return self.by_precision(precision) if self.by_precision else self.default()


@cache
def families() -> dict[str, Family]:
    return {name: point.load() for name, point in plugins("targets").items()}


def all_targets() -> list[Target]:
    return [target for family in families().values() for target in family.targets]


def family_of(target: Target) -> Family:
    return families()[target.name.partition(":")[0]]


def is_custom(name: str) -> bool:
    return name.endswith(f":{_CUSTOM}")


def device_for(name: str) -> Device | None:
    """Return the first device on this machine that runs the target."""
    return next((x for x in family_of(resolve(name)).devices() if name in x.targets), None)


def read_described(name: str) -> tuple[str, Chip | None]:
    """Return the custom target and the chip for `family:FILE.toml`, and else the name itself."""
    family, _, path = name.partition(":") if isinstance(name, str) else ("", "", "")
    if family in families() and families()[family].described and path.lower().endswith(".toml"):
        return f"{family}:{_CUSTOM}", chips.read_chip(Path(path).expanduser())
    return name, None


def resolve(name: str, precision: str = "f32", chip: Chip | None = None) -> Target:
    """Return the target of a name, for a precision.

    A custom target is only a name without its chip, which is then empty or None.
    """
    known = {target.name: target for target in all_targets()}
    if isinstance(name, str) and name.lower().endswith(".toml") and ":" not in name:
        raise InputError(f"there is no target {name!r}", f"for a chip file, write tpu:{name}")
    if not isinstance(name, str) or name not in (*known, *families()):
        raise UnsupportedError(
            f"there is no target {name!r}", f"choose from {', '.join([*families(), *known])}"
        )
    target = known.get(name) or families()[name].default_for(precision)
    if chip is not None and is_custom(name):
        if not (chip.ByteSize() and (described := family_of(target).described)):
            raise InputError(
                f"{name} needs a chip's description",
                f"name its file as {name.replace(_CUSTOM, 'FILE.toml')}, or over REST, give 'chip'",
            )
        target = described(chips.checked(chip))
    if precision not in target.precisions:
        raise UnsupportedError(
            f"target {target.name} has no precision {precision!r}",
            f"choose from {', '.join(target.precisions)}",
        )
    return target
