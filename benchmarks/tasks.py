"""Count each layer's tasks, and print how evenly they would keep so many threads busy.

Nothing is run, so it needs no such machine. It takes a step's tasks to be equally long. A layer
counts as the least even of its steps that multiply.
"""

import argparse
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tensormill import targets
from tensormill.common.files import read_npz
from tensormill.inputs.sources import store_model
from tensormill.ir import serial, sizes, work
from tensormill.store.arrays import put_arrays
from tensormill.store.blobs import BlobStore
from tensormill.targets.cpus import Cpu
from tensormill.tensors import ceil_div
from tensormill.v1 import stages_pb2 as pb
from tensormill_codegen.lowering import lower
from tensormill_codegen.program import Item, Layer, Loop, Step
from tensormill_codegen.slots import Slots
from tensormill_codegen.targets.cpu.backend import emit
from tensormill_codegen.targets.cpu.kernels.attention import Attention
from tensormill_codegen.targets.cpu.kernels.base import THREADS
from tensormill_codegen.targets.cpu.kernels.chain import Chain
from tensormill_codegen.targets.cpu.kernels.gemm import Gemm
from tensormill_codegen.targets.cpu.kernels.units import UnitGemm
from tensormill_codegen.targets.cpu.kernels.window import Window
from tensormill_codegen.targets.cpu.kernels.winograd import FusedWinograd, ProductOfTaps
from tensormill_codegen.targets.cpu.lowering import Lowering
from tensormill_codegen.targets.cpu.steps import Emitted
from tensormill_codegen.tuning import Tuning
from tensormill_frontend.stage import import_model
from tensormill_optimizer.stage import optimize

MULTIPLYING = Gemm | Window | Chain | Attention | FusedWinograd | ProductOfTaps | UnitGemm
# Layers below this are listed.
EVEN = 0.75


def taken(items: Sequence[Item], known: Mapping[sizes.Symbol, int]) -> Iterator[Item]:
    for item in items:
        if not isinstance(item, Loop):
            yield item
        elif sizes.value_of(item.limit, known):
            yield from taken(item.body, known)


def layers(model: Path, cpu: Cpu, threads: int) -> Iterator[tuple[Layer, list[int]]]:
    """Yield each layer, with the tasks of each of its steps."""
    with tempfile.TemporaryDirectory() as folder:
        blobs = BlobStore(Path(folder))
        inputs = put_arrays(blobs, read_npz(model.with_suffix(".inputs.npz")))
        imported = import_model(
            pb.ImportRequest(model=store_model(model, blobs), inputs=inputs), blobs
        )
        optimized = optimize(
            pb.OptimizeRequest(module=imported.module, nodes=imported.nodes), blobs
        )
        graphs = [serial.load(optimized.module, blobs)]
        program = lower(graphs, Lowering(cpu, Tuning({}), graphs))
    emitted: dict[str, Emitted] = {}
    items, steps = [*taken(program.entries[0].steps, {THREADS: threads})], list[Step]()
    emit(
        [*{x.function.name: x.function for x in items if isinstance(x, Step)}.values()],
        cpu,
        Slots(),
        emitted,
    )
    for item in items:
        if isinstance(item, Step):
            steps.append(item)
        elif isinstance(item, Layer):
            main = [x.function for x in steps if isinstance(x.function.kernel, MULTIPLYING)]
            yield item, [sizes.value_of(emitted[x.name].tasks, {THREADS: threads}) for x in main]
            steps = []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder of NAME.onnx and NAME.inputs.npz")
    parser.add_argument("names", nargs="*", help="by default, all")
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--target", default="cpu:x86-64-v4")
    args = parser.parse_args()
    cpu = targets.resolve(args.target)
    assert isinstance(cpu, Cpu)
    every = (path.name.removesuffix(".inputs.npz") for path in args.models.glob("*.inputs.npz"))
    print("| Model | Layers with products | At least 75% even | By their work |")
    print("| --- " * 4 + "|")
    for name in args.names or sorted(every):
        found = []
        for layer, counts in layers(args.models / f"{name}.onnx", cpu, args.threads):
            if macs := sum(map(work.macs, layer.ops)):
                shares = (n / args.threads / ceil_div(n, args.threads) for n in counts)
                found.append((share := min(shares), macs))
                if share < EVEN:
                    print(f"  {layer.main.layer} by {layer.method} has {counts} tasks")
        whole = sum(macs for _, macs in found) / sum(macs / share for share, macs in found)
        even = sum(share >= EVEN for share, _ in found)
        print(f"| {name} | {len(found)} | {even} | {whole:.0%} |", flush=True)


if __name__ == "__main__":
    main()
