"""An imaginary accelerator, which multiplies matrices, adds, and takes maxima.

Every tensormill process imports this file, so it holds only the description.
"""

from tensormill.npus import Npu
from tensormill.targets import Device, Family

TOY = Npu(
    name="toy:one",
    summary="An imaginary matrix unit",
    precisions=("f32",),
    tested="on its simulator",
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
