"""What the vendors' own tools make of the code."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import gpu as benchmark
import gpus
import tensormill
from compiling import build_here
from gpu_binaries import CUDA, assembly, spills
from gpu_loops import loads_of_products
from gpu_tilings import adopt
from support import DIGITS, Net, i64, thorough
from tensormill import tile
from tensormill.runtime.gpu.modules import CALLS
from tensormill.targets.gpus import GPUS
from tensormill_codegen.targets.gpu import backend

# By the kind of matrix unit and the precision.
INSTRUCTIONS = {
    "mma": {"f16": "m16n8k16.row.col.f32.f16", "bf16": "f32.bf16.bf16", "int8": "s32.s8.s8"},
    "mfma": {
        "f16": "v_mfma_f32_16x16x16_?f16",
        "bf16": "v_mfma_f32_\\w+bf16",
        "int8": "v_mfma_i32",
    },
    "wmma": {"f16": "v_wmma_f32_16x16x16_f16", "bf16": "x16_bf16", "int8": "v_wmma_i32"},
}

WITH_UNITS = [x for x in GPUS if x.matrix_unit]


def mixed_network():
    net = Net()
    x = net.op(
        "Relu", net.op("Conv", net.random(1, 64, 56, 56), net.normal(64, 64, 3, 3), pads=[1] * 4)
    )
    x = net.op("Transpose", net.op("Reshape", x, i64([49, 64, 64])), perm=[0, 2, 1])
    x = net.op("LayerNormalization", net.op("MatMul", x, net.normal(64, 64)), net.normal(64))
    scores = net.op("Softmax", net.op("MatMul", x, net.op("Transpose", x, perm=[0, 2, 1])))
    net.op("Floor", net.op("Sqrt", net.op("Sin", net.op("MatMul", scores, x))))
    return net


@pytest.mark.parametrize(
    "gpu", [*WITH_UNITS[::3], *thorough(*WITH_UNITS[1::3], *WITH_UNITS[2::3])], ids=lambda x: x.name
)
def test_the_code_is_accepted_with_no_spills_and_uses_the_matrix_unit(gpu, tmp_path):
    build = tensormill.compile(mixed_network().model(), gpu.name, "f16", verify=False)
    build.save(path := tmp_path / "m.mill")
    found = spills(path)
    assert {"product", "attention"} <= {name.partition("_")[0] for name in found}
    assert not any(found.values()), found
    wanted = "wgmma.mma_async" if gpu.has_warpgroups else INSTRUCTIONS[gpu.matrix_unit]["f16"]
    assert re.search(wanted, assembly(path))
    loads = loads_of_products(assembly(path))
    assert loads and all(x.wide and not x.narrow for x in loads.values()), loads


@pytest.mark.parametrize("precision", ["bf16", "int8"])
@pytest.mark.parametrize("target", ["cuda:sm_80", "rocm:gfx90a", "rocm:gfx942", "rocm:gfx1100"])
def test_bf16_and_int8_assemble_for_the_matrix_unit(target, precision, tmp_path):
    net = Net()
    net.op("Conv", net.random(1, 3, 32, 32), net.normal(64, 3, 3, 3))
    options = {"calibration": [net.inputs]} if precision == "int8" else {}
    build = tensormill.compile(net.model(), target, precision, verify=False, **options)
    build.save(path := tmp_path / "m.mill")
    (unit,) = (gpu.matrix_unit for gpu in GPUS if gpu.name == target)
    assert re.search(INSTRUCTIONS[unit][precision], assembly(path))
    assert not any(spills(path).values())
    assert [x.narrow for x in loads_of_products(assembly(path)).values()] == [0]


@pytest.mark.parametrize("target", ["cuda:sm_80", "rocm:gfx942"])
@pytest.mark.parametrize("depth", [33, 1001])
def test_the_count_of_loads_sees_factors_that_are_not_aligned(target, depth, tmp_path):
    net = Net()
    net.op("MatMul", net.random(64, depth), net.normal(depth, 64))
    tensormill.compile(net.model(), target, "f16", verify=False).save(path := tmp_path / "m.mill")
    (loads,) = loads_of_products(assembly(path)).values()
    assert loads.narrow


def test_a_users_tile_that_is_too_wide_for_wgmma_assembles(tmp_path):
    factor = tile.Tensor((256, 256), "f16")

    @tile.kernel
    def wide(a, b):
        out, total = tile.output(a.shape, "f32"), tile.fragment(a.shape)
        tile.grid(1, threads=512)
        tile.gemm(tile.shared(a[:, :16]), tile.shared(b[:16]), total)
        out[...] = total
        return out

    build = tensormill.compile(wide.trace(factor, factor), "cuda:sm_90a", verify=False)
    build.save(tmp_path / "m.mill")
    assert spills(tmp_path / "m.mill")


def test_a_build_reproduces(cache, tmp_path, monkeypatch):
    for target in "cuda:sm_90", "rocm:gfx942", "vulkan":
        for n in range(2):
            monkeypatch.setenv("TENSORMILL_CACHE_DIR", str(cache / str(n)))
            tensormill.compile(DIGITS, target, verify=False).save(tmp_path / f"{n}.mill")
        assert (tmp_path / "0.mill").read_bytes() == (tmp_path / "1.mill").read_bytes()


def test_the_drivers_calls_are_those_of_cudas_header():
    header = (CUDA / "include" / "cuda.h").read_text()
    for name, _, arguments in CALLS.values():
        if name:
            plain = name.removesuffix("_v2").replace("InstantiateWithFlags", "Instantiate")
            (declared, *_) = re.findall(rf"CUresult CUDAAPI {plain} ?\((.*?)\);", header, re.S)
            assert len(arguments) == (declared != "void") + declared.count(","), name
            assert name == plain or re.search(rf"#define {plain} .*{name}", header), name


@pytest.mark.thorough
def test_the_kit_runs_on_vulkan_and_notices_a_wrong_output(tmp_path):
    gpus.require_vulkan()
    benchmark.copy_runtime(tmp_path)
    benchmark.add_examples(tmp_path, "vulkan", "f16")
    case = dict(np.load(spoilt := tmp_path / "cases" / "vector_add-f16.npz"))
    next(x for name, x in case.items() if name.startswith("output/"))[500] += 1
    np.savez(spoilt, **case)
    command = [sys.executable, tmp_path / "run.py", tmp_path / "results.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "3 of 4 bundles are right" in done.stdout, done.stderr
    assert re.search("vector_add-f16: .* has 1 wrong", done.stdout)


def test_a_kits_faster_tilings_become_the_defaults(tmp_path, monkeypatch):
    net = Net()
    net.op("MatMul", net.random(64, 64), net.normal(64, 64))
    before = build_here(net, tmp_path, "vulkan", verify=False)[0]
    ((key, candidates),) = before.candidates.items()

    def timed(number, seconds, *faults):
        tilings = {key: {"tiling": candidates.names[number], "seconds": seconds}}
        return {"target": "vulkan", "workload": "w", "tilings": tilings, "faults": faults}

    (defaults := tmp_path / "defaults.json").write_text("{}")
    results = {"w": timed(0, 1), "w-1": timed(1, 0.99), "w-2": timed(2, 0.1, "y has 1 wrong")}
    (file := tmp_path / "results.json").write_text(json.dumps(results))
    assert adopt(file, defaults) == 0
    file.write_text(json.dumps(results | {"w-3": timed(3, 0.8), "w-4": timed(4, 0.9)}))
    assert adopt(file, defaults) == 1
    monkeypatch.setattr(backend, "MEASURED", defaults)
    after = build_here(net, tmp_path, "vulkan", verify=False)[0]
    assert after.choices[key] == after.candidates[key].names[0] == candidates.names[3]
