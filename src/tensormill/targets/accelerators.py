"""These are the NPU families that come with tensormill."""

from collections.abc import Sequence
from functools import partial

from tensormill.errors import InputError, one_value_each
from tensormill.npus import SPLITTING_OPTIONS, Npu
from tensormill.targets import Device, Family, Int8Rules, chips, toolchains
from tensormill.targets.options import Option
from tensormill.v1.npu_pb2 import Chip


def _parse_pins(flags: list[str], earlier: dict[str, str]) -> dict[str, str]:
    def pin(flag: str) -> tuple[str, str]:
        layer, _, memory = flag.rpartition("=")
        if not (layer and memory):
            raise InputError(f"--pin is {flag!r}", "write a layer and a memory, as in relu1=dram")
        return layer, memory.strip()

    return one_value_each("--pin", map(pin, flags))


def _check_share(share: float) -> None:
    if not 0.05 <= float(share) <= 1:
        raise InputError(f"memory_share is {float(share):g}", "give a share from 0.05 to 1")


PINS: Option[dict[str, str]] = Option(
    "pins",
    {},
    "Keep a layer's result in a tpu's memory.",
    repeated_flag="pin",
    metavar="LAYER=MEMORY",
    parse=_parse_pins,
    spell=lambda pins: map("=".join, sorted(pins.items())),
)
MEMORY_SHARE = Option(
    "memory_share", 0.7, "How much of a tpu's memory a group of layers may need.", _check_share
)
GROUPING = Option("grouping", True, "Keep the results between layers on a tpu's core.")
DOUBLE_BUFFERING = Option("double_buffering", True, "Move a tpu's next tile while it computes.")
_PLANNING = (*SPLITTING_OPTIONS, PINS, MEMORY_SHARE, GROUPING, DOUBLE_BUFFERING)


def tpu(name: str, chip: Chip) -> Npu:
    """Describe a `tpu` chip as a target.

    f32 is always on offer, since the CPU takes the products that the array cannot.
    """
    matrix, rules = chip.matrix, chip.quantization
    return Npu(
        name=name,
        summary=f"{chip.cores} core(s), each with a {matrix.rows}x{matrix.columns} array",
        precisions=tuple(x for x in chips.MATRIX_TYPES if x == "f32" or x in matrix.cycles),
        tested="on its simulator",
        options=_PLANNING,
        chip=chip,
        int8=Int8Rules(rules.per_channel, rules.asymmetric, rules.equalize, rules.multiplier_bits),
        multiplies_f16=True,
        promotes_to=next(
            (precision for precision in ("f16", "bf16") if precision in matrix.cycles), "f32"
        ),
    )


_TPUS = [
    *(tpu(f"tpu:{x}", chips.read_chip(chips.SHIPPED / f"{x}.toml")) for x in ("edge", "quad")),
    Npu(
        name="tpu:custom",
        summary="your own chip, as tpu:FILE.toml",
        precisions=chips.MATRIX_TYPES,
        tested="on its simulator",
        options=_PLANNING,
    ),
]
SIMULATOR = Device("tensormill's tpu simulator", [x.name for x in _TPUS], "simulator")
TPU = Family(
    _TPUS,
    default=lambda: _TPUS[0],
    common=_TPUS[0].name,
    backend="tensormill_codegen.targets.tpu.backend:lower_graphs",
    engine="tensormill.runtime.tpu.engine:TpuEngine",
    devices=lambda: [SIMULATOR],
    described=partial(tpu, _TPUS[-1].name),
)


def _vendor(family: str, targets: Sequence[Npu], simulator: str, engine: str) -> Family:
    def devices() -> list[Device]:
        version = toolchains.TOOLCHAINS[family].installed()
        names = [target.name for target in targets]
        return [Device(simulator, names, "vendor-simulator", version, False)] if version else []

    package = family.partition("-")[0]
    return Family(
        targets,
        default=lambda: targets[0],
        common=targets[0].name,
        backend=f"tensormill_codegen.targets.{package}.backend:lower_graphs",
        engine=f"tensormill.runtime.{package}:{engine}",
        devices=devices,
        toolchain=family,
    )


SOPHGO = _vendor(
    "sophgo",
    [
        Npu(
            name="sophgo:bm1684x",
            summary="Sophgo BM1684X",
            precisions=("f32", "f16", "int8"),
            tested="on the vendor's simulator",
            vendor_quantizes=True,
        )
    ],
    "Sophgo's BM1684X simulator",
    "SophgoEngine",
)
ETHOS_U = _vendor(
    "ethos-u",
    [
        Npu(
            name=f"ethos-u:{chip}",
            summary=f"Arm Ethos-{chip.upper()}",
            precisions=("f32", "int8"),
            tested="TOSA on Arm's reference model; command stream never run",
            int8=Int8Rules(equalize=False, multiplier_bits=32, signed=True),
            caveat="no simulator of Vela's command stream is packaged, so that has not been run:"
            " what is checked is the TOSA that Vela was given",
        )
        for chip in ("u55-128", "u55-256", "u65-256", "u65-512", "u85-256", "u85-1024")
    ],
    "Arm's TOSA reference model",
    "EthosEngine",
)

_ASCEND = Npu(
    name="ascend:910b",
    summary="Huawei Ascend 910B, for tile kernels",
    precisions=("f32",),
    tested="on our model of the chip; no device binary made",
    chip=chips.read_chip(chips.SHIPPED / "ascend-910b.toml"),
    caveat="the kernels run on tensormill's own model of this chip, which is not the vendor's and"
    " gives no timings. A device binary needs Huawei's CANN, and has not been made",
    unchecked="the results are right on tensormill's model of the chip, but the AscendNPU IR that"
    " is exported for the chip is another lowering, whose values have not been computed",
)
ASCEND_MODEL = Device(
    "tensormill's model of an Ascend 910B", [_ASCEND.name], "simulator", "", False
)
ASCEND = Family(
    [_ASCEND],
    default=lambda: _ASCEND,
    common=_ASCEND.name,
    backend="tensormill_codegen.targets.ascend.backend:lower_graphs",
    engine="tensormill.runtime.tpu.engine:AscendEngine",
    devices=lambda: [ASCEND_MODEL],
)
