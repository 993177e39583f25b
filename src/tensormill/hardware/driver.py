"""This module runs a `tpu` binary on the chip's logic, through a link."""

import hashlib
import struct
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from tensormill.hardware import protocol
from tensormill.hardware.links import Link
from tensormill.hardware.protocol import Register
from tensormill.runtime.engine import LayerObserver
from tensormill.runtime.tpu import isa
from tensormill.runtime.tpu.binary import encode
from tensormill.runtime.tpu.isa import Fault
from tensormill.runtime.tpu.simulator import Simulator
from tensormill.tensors import Array, ceil_div, dtype_named
from tensormill.v1.npu_pb2 import TpuHeader

# A run has hung once it takes this many times its modelled cycles.
_PATIENCE = 50


class Driver:
    """A driver lays out the DRAM: the constants, each entry's instructions, and then the tensors.

    It takes the entries as simulators, which have checked them, and uses none of their results.
    """

    def __init__(self, entries: Sequence[Simulator], constants: Array) -> None:
        self._entries, self._constants = entries, constants
        self._code, address = bytearray(), ceil_div(constants.size, 4) * 4
        self._code_address = address
        # By entry: the address of each instruction, and of the end.
        self._addresses = []
        for entry in entries:
            encoded = [*map(encode, entry.stream)]
            self._addresses.append([*accumulate(map(len, encoded), initial=address)])
            self._code += b"".join(encoded)
            address = self._addresses[-1][-1]
        self._tensors = address
        (digest := hashlib.sha256(constants.data)).update(self._code)
        self._tag = struct.unpack_from("<II", digest.digest())
        for entry in entries:
            if address + entry.entry.dram_bytes > entry.chip.dram.mib << 20:
                raise Fault("the binary needs more DRAM than the chip has")

    def run(
        self, link: Link, number: int, inputs: Sequence[Array], observe: LayerObserver | None = None
    ) -> tuple[list[Array], int]:
        """Return an entry's outputs and the cycles that the chip counted.

        For `observe`, the chip stops after each result that is in DRAM, which takes some more.
        """
        entry, cycles, first = self._entries[number].entry, 0, 0
        self._wait(link, 1 << 32)  # for a run that was interrupted
        is_loaded = link.get(Register.TAG_LOW, 2) == self._tag
        # Until this run has ended well, a damaged write may have landed anywhere.
        link.set(Register.TAG_LOW, 0, 0)
        if not is_loaded:
            link.write(0, self._constants.data)
            link.write(self._code_address, memoryview(self._code))
        for tensor, array in zip(entry.inputs, inputs, strict=True):
            self._put(link, tensor, array)
        for result in entry.results if observe else ():
            if observe and result.tensor.memory == isa.DRAM:
                cycles += self._execute(link, number, first, first := result.after)
                before = (array := self._get(link, result.tensor)).tobytes()
                observe(result.layer, array.ctypes.data)
                if array.tobytes() != before:
                    self._put(link, result.tensor, array)
        cycles += self._execute(link, number, first, entry.instructions)
        outputs = [self._get(link, tensor) for tensor in entry.outputs]
        link.set(Register.TAG_LOW, *self._tag)
        return outputs, cycles

    def _execute(self, link: Link, number: int, first: int, end: int) -> int:
        addresses = self._addresses[number][first], self._addresses[number][end], self._tensors
        order = protocol.RESUME if first else protocol.START
        link.set(Register.PROGRAM, *(address // 4 for address in addresses))
        link.set(Register.CONTROL, order)  # once the addresses are known to have come whole
        status, cycles = self._wait(link, _PATIENCE * self._entries[number].cycles)
        if status & protocol.FAULT:
            raise link.failure("met an instruction that it lacks")
        return cycles

    def _wait(self, link: Link, most: int) -> tuple[int, int]:
        """Return the status and the cycles, once the chip is idle."""
        status, cycles = protocol.BUSY, 0
        while status & protocol.BUSY:
            if cycles > most:
                raise link.failure(f"has not finished after {cycles:,} cycles")
            status, counter = link.get(Register.CONTROL, 2)
            cycles += (counter - cycles) % (1 << 32)
        return status, cycles

    def _put(self, link: Link, tensor: TpuHeader.Tensor, array: Array) -> None:
        link.write(self._tensors + tensor.address, array.tobytes())

    def _get(self, link: Link, tensor: TpuHeader.Tensor) -> Array:
        array = np.empty(tensor.shape, dtype_named(tensor.dtype))
        content = link.read(self._tensors + tensor.address, array.nbytes)
        array[...] = np.frombuffer(content, array.dtype).reshape(array.shape)
        return array
