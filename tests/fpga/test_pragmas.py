"""The schedule primitives for an FPGA, and the checks that C simulation cannot make."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npus
import tensormill
from support import assert_close, loaded
from tensormill import tile
from tensormill.tensors import F32
from tensormill.tile import indices, program
from tensormill_codegen.targets.hls.memories import BRAM, Memory, Pressure
from tensormill_codegen.targets.hls.pipelines import distance

IMAGE = np.random.default_rng(0).standard_normal((12, 14)).astype(np.float32)


@tile.kernel
def blur(x, stage="reuse", step=1, banks=None, ii=1):
    i, j = tile.Axis((x.shape[0] - 3) // step + 1, "i"), tile.Axis(x.shape[1] - 2, "j")
    schedule = tile.Schedule(
        (i, j), sum(x[i * step + a, j + b] for a in range(3) for b in range(3))
    )
    schedule.pipeline(j, ii)
    if stage:
        getattr(schedule, stage)(x, at=i)
    for each in banks or ():
        schedule.partition(x, *each)
    return schedule.build()


@tile.kernel
def matmul(a, b, pipelined="j"):
    i, j, k = tile.Axis(a.shape[0], "i"), tile.Axis(b.shape[1], "j"), tile.Axis(b.shape[0], "k")
    schedule = tile.Schedule((i, j), a[i, k] * b[k, j], reduce=[k])
    outer, lane = schedule.split(j, 2)
    schedule.reorder(*(k, outer, lane) if pipelined == "j" else (outer, k, lane))
    schedule.pipeline(outer if pipelined == "j" else k)
    schedule.local(a, at=i)
    schedule.local(b)
    return schedule.build()


def built(kernel, target, *arrays, **settings):
    build = tensormill.compile(kernel.trace(*arrays, **settings), target)
    model = loaded(build)
    return build, model.run({x.name: array for x, array in zip(model.inputs, arrays)})["output"]


@pytest.mark.parametrize("target", ["cpu", "hls"])
@pytest.mark.parametrize(("stage", "step"), [("reuse", 1), ("reuse", 2), ("local", 3)])
def test_buffers_change_no_result(target, stage, step):
    _, found = built(blur, target, IMAGE, stage=stage, step=step, banks=[(0,), (1, 3)])
    assert_close(found, np.lib.stride_tricks.sliding_window_view(IMAGE, (3, 3)).sum((2, 3))[::step])


def test_a_line_buffer_is_partitioned_and_reads_each_element_once(tmp_path):
    reused, copied = (built(blur, "hls", IMAGE, stage=x)[0] for x in ("reuse", "local"))
    assert reused.report["fpga_estimate"]["cycles"] < copied.report["fpga_estimate"]["cycles"]
    reused.save(tmp_path / "m.mill")
    source = npus.member(tmp_path / "m.mill", "project/model.cpp").decode()
    assert "shared[3][14];" in source and "variable=shared type=cyclic factor=3 dim=2" in source


def test_a_sum_is_pipelined_across_its_columns():
    wide = np.tile(IMAGE.T, 2)[:, :23]
    assert_close(built(matmul, "hls", IMAGE, wide)[1], IMAGE @ wide)


@pytest.mark.parametrize(
    ("kernel", "settings", "words"),
    [
        (blur, {"stage": ""}, "ii=1 is below the 9 .* 9 accesses to one AXI port"),
        (blur, {"banks": [(0,)]}, "ii=1 is below the 2 .* 3 accesses to one block RAM"),
        (blur, {"banks": [(1, 2, "block")]}, "ii=1 is below the 5 "),
        (blur, {"banks": [(1, 20)]}, "cannot have 20 banks"),
        (blur, {"banks": [(1, 2, "random")]}, "no 'random' partition"),
        (blur, {"step": 3}, "use local"),
        (blur, {"stage": "", "banks": [(0,)]}, "no such buffer"),
        (matmul, {"pipelined": "k"}, r"ii=1 is below the \d .* is needed 1 iteration"),
    ],
)
def test_what_cannot_be_met_is_refused_with_its_line(kernel, settings, words):
    with pytest.raises(tensormill.InputError, match=rf"(?s)test_pragmas.py:\d+: .*{words}"):
        built(kernel, "hls", *[IMAGE, IMAGE.T][: 1 + (kernel is matmul)], **settings)


def test_a_wider_interval_needs_fewer_banks():
    assert built(blur, "hls", IMAGE, banks=[(0,)], ii=2)[1].shape == (10, 12)


COUNTERS = outer, inner, lane = [program.Counter(n) for n in (3, 4, 3)]
# Steps for the counters, a constant, and a modulus.
INDICES = st.tuples(
    st.tuples(*[st.integers(0, 12)] * 3), st.integers(0, 5), st.sampled_from([6, 8, 96])
)


def access(buffer, steps, offset, modulus):
    flat = indices.dot(COUNTERS, steps, offset)
    return program.Load(
        buffer, (indices.simplified(tensormill.ir.top.Rem(flat, flat.lift(modulus))),)
    )


def addresses(index, i, j):
    steps, offset, modulus = index
    return {(np.dot(steps, (i, j, n)) + offset) % modulus for n in range(lane.count)}


@settings(max_examples=300)
@given(
    st.lists(INDICES, min_size=1, max_size=3),
    st.sampled_from(["cyclic", "block"]),
    st.integers(1, 8),
)
def test_no_round_has_more_accesses_to_a_bank_than_are_counted(every, kind, factor):
    buffer = program.Buffer(program.SHARED, F32, (96,))
    pressure = Pressure(Memory(BRAM, buffer, {0: program.Banks(kind, factor)}))
    for index in every:
        pressure.add(access(buffer, *index), [lane], writes=False)
    for i, j in product(range(outer.count), range(inner.count)):
        used = set().union(*(addresses(index, i, j) for index in every))
        banks = Counter(x % factor if kind == "cyclic" else x // -(96 // -factor) for x in used)
        assert max(banks.values()) <= pressure.most <= lane.count * len(every)


@settings(max_examples=300)
@given(INDICES, st.one_of(st.none(), INDICES))
def test_no_dependence_is_nearer_than_its_pragma_says(written, read):
    buffer, read = program.Buffer(program.SHARED, F32, (96,)), read or written
    store = program.Store((), access(buffer, *written), access(buffer, *read))
    claimed = distance([(store, [lane])], buffer, [outer, inner]) or outer.count * inner.count
    rounds = list(product(range(outer.count), range(inner.count)))
    for n, first in enumerate(rounds):
        for later in rounds[n + 1 : n + claimed]:
            assert not addresses(written, *first) & (
                addresses(read, *later) | addresses(written, *later)
            )
