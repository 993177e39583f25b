"""What the vendors' own tools make of the code."""

import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import gpu as benchmark
import gpus
import tensormill
from gpu_binaries import CUDA, MATRIX_INSTRUCTIONS, spills
from support import DIGITS, Net, i64
from tensormill import tile
from tensormill.runtime.gpu.modules import CALLS
from tensormill.targets.gpus import GPUS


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


@pytest.mark.parametrize("gpu", [x for x in GPUS if x.matrix_unit], ids=lambda x: x.name)
def test_the_code_is_accepted_with_no_spills_and_uses_the_matrix_unit(gpu, tmp_path):
    build = tensormill.compile(mixed_network().model(), gpu.name, "f16", verify=False)
    build.save(path := tmp_path / "m.mill")
    found = spills(path)
    assert {"product", "attention"} <= {name.partition("_")[0] for name in found}
    assert not any(found.values()), found
    with zipfile.ZipFile(path) as archive:
        (listing,) = (name for name in archive.namelist() if "assembly" in name)
        assert (
            MATRIX_INSTRUCTIONS["wgmma" if gpu.has_warpgroups else gpu.matrix_unit]
            in archive.read(listing).decode()
        )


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
