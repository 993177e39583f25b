"""An imaginary accelerator, which multiplies matrices, adds, and takes maxima.

Every tensormill process imports this file, so it holds only the description.
"""

from tensormill.npus import SPLITTING_OPTIONS, Npu
from tensormill.targets import Device, Family
from tensormill.targets.options import Option

WIDEST = Option("widest", 4096, "The longest row that the toy takes.")
TOY = Npu(
    name="toy:one",
    summary="An imaginary matrix unit",
    precisions=("f32",),
    tested="on its simulator",
    options=(*SPLITTING_OPTIONS, WIDEST),
)
SIMULATOR = Device("the toy simulator", [TOY.name], ran_on="simulator", has_clock=False)
FAMILY = Family(
    [TOY],
    default=lambda: TOY,
    common=TOY.name,
    backend="tensormill_toy.backend:lower_graphs",
    engine="tensormill_toy.engine:ToyEngine",
    devices=lambda: [SIMULATOR],
)
