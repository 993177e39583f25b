"""Race models from JAX, TFLite and XGBoost against their own engines, on one core.

It exits with 1 if a comparison does not pass, if an engine is faster, or if a Flax network is more
than 10% slower than the same one from ONNX.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import tensormill
from tensormill.checks import peer
from tensormill.common import timing
from tensormill.targets import host
from tensormill.tensors import Array

ROUNDS, LEAST_AGAINST_ONNX = 9, 1 / 1.1
Run = Callable[[], object]
# A name, our run, the other one's name and run, and the least speed-up.
Race = tuple[str, Run, str, Run, float]


def compiled(model: Any, **options: Any) -> Callable[[Array], Run]:
    build = tensormill.compile(model, **options)
    if any(x["verdict"] != "passed" for x in build.report["comparisons"]):
        sys.exit(f"a comparison did not pass: {build.report['comparisons']}")
    with tempfile.TemporaryDirectory() as folder:
        build.save(path := Path(folder, "model.mill"))
        loaded = tensormill.load(path, threads=1)
    return lambda x: partial(loaded.run, {loaded.inputs[0].name: x})


def flax_races() -> Iterator[Race]:
    import jax
    import torch

    import twin_networks as twins
    from architectures import resnet18

    rng = np.random.default_rng(0)
    image, ids = (
        rng.random((1, 224, 224, 3), np.float32),
        rng.integers(0, twins.WORDS, (1, twins.LENGTH)),
    )
    for name, network, x, twin, twins_x in (
        ("ResNet-18", twins.FlaxResNet(), image, resnet18(), image.transpose(0, 3, 1, 2)),
        (
            "transformer",
            twins.FlaxTransformer(),
            ids.astype(np.int32),
            twins.TorchTransformer(),
            ids,
        ),
    ):
        weights = network.init(jax.random.key(0), x)
        function = jax.jit(partial(network.apply, weights))
        shape = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *x.shape[1:]), x.dtype)
        ours = compiled(jax.export.export(function)(shape))(x)
        example, shapes = torch.tensor(twins_x), (range(1, 65), *twins_x.shape[1:])
        given = "input" if name == "ResNet-18" else "ids"
        from_onnx = compiled(twin.eval(), example_inputs=example, shapes={given: shapes})
        yield name, ours, "tensormill from ONNX", from_onnx(twins_x.copy()), LEAST_AGAINST_ONNX
        on_device = jax.device_put(x)
        yield name, ours, "jax.jit", lambda f=function, x=on_device: f(x).block_until_ready(), 1


def tflite_races(paths: list[Path]) -> Iterator[Race]:
    from ai_edge_litert.interpreter import Interpreter

    for path in paths:
        try:
            ours = compiled(path)
        except tensormill.UnsupportedError as error:
            print(f"| {path.stem} | refused: {str(error).splitlines()[0][:60]} |")
            continue
        engine = Interpreter(model_path=str(path), num_threads=1)
        engine.allocate_tensors()
        (given,), results = engine.get_input_details(), engine.get_output_details()
        x = np.random.default_rng(0).random(given["shape"])
        x = (x if given["dtype"] == np.float32 else x * 127).astype(given["dtype"])

        def theirs(
            engine: Any = engine, at: int = given["index"], x: Array = x, results: Any = results
        ) -> object:
            engine.set_tensor(at, x)
            engine.invoke()
            return [engine.get_tensor(result["index"]) for result in results]

        yield path.stem, ours(x), "LiteRT", theirs, 1


def tree_races() -> Iterator[Race]:
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    rng = np.random.default_rng(0)
    x = rng.standard_normal((20_000, 50), np.float32)
    y = np.sin(x[:, :10]).sum(1) + x[:, 10] * x[:, 11] + rng.standard_normal(len(x)) > 0
    trees = xgboost.XGBClassifier(n_estimators=500, max_depth=6).fit(x, y)
    model = onnxmltools.convert_xgboost(trees, initial_types=[("x", FloatTensorType([None, 50]))])
    ours, theirs = compiled(model), peer.start(model.SerializeToString(), 1)
    for batch in 1, 1000:
        rows = x[:batch]
        yield (
            f"500 trees, batch {batch}",
            ours(rows),
            "ONNX Runtime",
            partial(theirs, {"x": rows}),
            1,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help="flax, trees, or the path of a .tflite file")
    sources = parser.parse_args().sources
    # XLA has no setting for its threads.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(
        f"On {host.name()}\n\n| Model | ms | Against | ms | Speed-up |" + "\n" + "| --- " * 5 + "|"
    )
    kinds, is_met = {"flax": flax_races, "trees": tree_races}, True
    for source in sources:
        races = kinds[source]() if source in kinds else tflite_races([Path(source)])
        for name, ours, other, theirs, least in races:
            times = timing.race({"ours": ours, other: theirs}, ROUNDS).values()
            (mine, its), ratio = (1e3 * median(x) for x in times), timing.speedup(*times)
            print(f"| {name} | {mine:.3g} | {other} | {its:.3g} | {ratio:.2f} |", flush=True)
            is_met &= ratio >= least
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
