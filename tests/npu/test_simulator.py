"""The binary, and what the simulator catches in one that has been tampered with."""

import struct

import numpy as np
import pytest

import npus
import tensormill
from tensormill.runtime.tpu import isa
from tensormill.runtime.tpu.binary import Binary
from tensormill.runtime.tpu.isa import Fault
from tensormill.runtime.tpu.simulator import Simulator

# Large enough to be sliced on the chip below.
SIZE = 20


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    target = npus.chip_file(folder, "quad", cores=2, local__kib=24, weights__kib=16)
    return npus.built(npus.two_convolutions(SIZE), folder, target)[1]


def simulator(bundle, change=list):
    binary = npus.binary_of(bundle)
    constants = np.frombuffer(npus.member(bundle, "constants.bin"), np.uint8)
    return Simulator(Binary(binary.header, [change(binary.streams[0])]), 0, constants)


def changing(opcode, index=0, **fields):
    """One operand of the first such instruction."""

    def change(stream):
        at = next(n for n, each in enumerate(stream) if each.opcode == opcode)
        operands = list(stream[at].operands)
        operands[index] = operands[index]._replace(**fields)
        return [*stream[:at], stream[at]._replace(operands=tuple(operands)), *stream[at + 1 :]]

    return change


@pytest.mark.thorough
def test_dropping_a_sync_is_caught_unless_others_imply_it(bundle):
    stream = npus.binary_of(bundle).streams[0]
    syncs = [n for n, each in enumerate(stream) if each.opcode == "sync"]
    caught, kinds = 0, set()
    for at in (tried := syncs[:: len(syncs) // 25]):
        try:
            simulator(bundle, lambda stream, at=at: stream[:at] + stream[at + 1 :])
        except Fault as fault:
            assert "a sync is missing" in str(fault)
            caught += 1
            kinds.add("it reads" in str(fault))
    assert caught > 0.85 * len(tried) and kinds == {True, False}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (changing("dma", address=1 << 20), "out of the bounds of"),
        (changing("dma", 1, strides=(-(1 << 20),) * 4, shape=(2,) * 4), "out of the bounds of"),
        (changing("matrix", 2, address=8), "address 8 in weights is not aligned to 64"),
        (changing("requantize", 1, address=2), "not aligned to 4"),
        (changing("matrix", 1, memory=isa.DRAM, address=0), "cannot reach that memory"),
        (changing("dma", memory=isa.CONSTANTS, address=0), "writes to a constant"),
        (changing("dma", memory=99), "a memory that the chip lacks"),
        (lambda stream: [stream[0]._replace(core=2)], "an engine that the chip lacks"),
        (lambda stream: [x for x in stream if x.opcode == "sync"], "does not come before it"),
    ],
)
def test_a_broken_rule_stops_the_simulator(bundle, change, words):
    with pytest.raises(Fault, match=words):
        simulator(bundle, change)


def test_the_result_comes_from_the_instructions(bundle):
    inputs = list(npus.two_convolutions(SIZE).inputs.values())
    (expected,) = simulator(bundle).run(inputs)
    (actual,) = simulator(bundle, changing("matrix", 2, strides=(0, 0, 0))).run(inputs)
    assert not np.array_equal(actual, expected)


def test_an_engine_does_one_thing_at_a_time_and_engines_overlap(bundle):
    run = simulator(bundle)
    queues = np.array([-1 if x.opcode == "sync" else x.queue for x in run.stream])
    busy = []
    for queue in set(queues) - {-1}:
        starts, ends = run.times[queues == queue, :2].T
        assert (starts[1:] >= ends[:-1]).all()
        busy.append((ends - starts).sum())
    assert max(busy) <= run.cycles < sum(busy) / 2


def test_the_binary_decodes_to_itself_and_disassembles(bundle):
    data = npus.member(bundle, "model.tpu")
    binary = Binary.decode(data)
    assert binary.encode() == data
    lines = [x for x in binary.disassemble() if not x.startswith(("entry", "  ;"))]
    assert len(lines) == len(binary.streams[0])
    dialect = npus.member(bundle, "stages/tpu.mlir").decode()
    for name in "dma", "matrix", "requantize", "sync":
        count = sum(x.opcode == name for x in binary.streams[0])
        assert 0 < count == dialect.count(f'"tpu.{name}"') == sum(f" {name} " in x for x in lines)


def test_a_cut_or_newer_binary_is_refused(bundle):
    data = npus.member(bundle, "model.tpu")
    for damaged in data[:-5], data[:7], b"\0" + data[1:]:
        with pytest.raises(ValueError, match="tpu binary"):
            Binary.decode(damaged)
    with pytest.raises(tensormill.InputError, match="format 3"):
        Binary.decode(data[:4] + struct.pack("<I", 3) + data[8:])
