"""The lane model's inline PTX, as NVIDIA's "Parallel Thread Execution ISA" describes it."""

import re

import numpy as np

from lane_memory import SEVERAL, Pointer

# By a matrix descriptor's mode, the bytes in a row of the swizzle.
SWIZZLE_BYTES = {1: 128, 2: 64, 3: 32}


def widened(halves, is_bfloat):
    """Return float32 for 16-bit elements, which are held as float16 whichever kind they are."""
    if not is_bfloat:
        return halves.astype(np.float32)
    return (np.ascontiguousarray(halves).view(np.uint16).astype(np.uint32) << 16).view(np.float32)


class Ptx:
    """What is asynchronous takes effect only when it is waited for."""

    def __init__(self, launch):
        self.launch, self.groups, self.uncommitted, self.products = launch, [], [], None

    def finish(self):
        assert not any([*self.groups, self.uncommitted, self.products]), "work is left in flight"

    def run(self, op, given, active):
        text = op.attributes["asm_string"].value
        name, shared = text.split()[0].rstrip(";"), self.launch.shared
        if name.startswith(("cp.async.ca", "cp.async.cg")):
            return self.copy(int(re.search(r"\], (\d+)[,;]", text)[1]), active, *given)
        assert active.all(), f"{name} is in a branch"
        if name.startswith("ldmatrix"):
            return [self.load_matrix(*given, ".trans" in name)]
        match name:
            case "cp.async.commit_group":
                self.groups.append(self.uncommitted)
                self.uncommitted = []
            case "cp.async.wait_group":
                while len(self.groups) > int(text.split()[1].rstrip(";")):
                    for target, data, taking, key in self.groups.pop(0):
                        shared.in_flight[key] = False
                        target.write(data, taking)
            case "fence.proxy.async.shared::cta":
                shared.unfenced[:] = False
            case "griddepcontrol.wait":
                for memory in self.launch.arguments:
                    memory.is_ready = True
            case "wgmma.fence.sync.aligned":
                return [self.start_products(op, text.splitlines()[1:], given)]
            case "wgmma.wait_group.sync.aligned":
                sums, self.products = self.products, None
                return [sums]
            case _:
                assert name == "griddepcontrol.launch_dependents", name
        return []

    def copy(self, size, active, address, source, taken=None):
        data = source.read(size, active if taken is None else active & (taken == size))
        target = Pointer(self.launch.shared, address.astype(int))
        target.memory.in_flight[key := target.touch(size, active, True)] = True
        self.uncommitted.append((target, data, active, key))
        return []

    def read_together(self, owners, at, size):
        """Read bytes for more threads than one, so that any thread's write is a hazard."""
        shared = self.launch.shared
        key = shared.touch(owners, at, size, np.full(len(at), SEVERAL), False)
        return shared.bytes[key], key

    def load_matrix(self, address, is_turned):
        """Each 8 lanes give a matrix's rows. Lane n gets row n / 4, from column 2 (n % 4)."""
        rows = self.read_together(self.launch.block, address.astype(int), 16)[0]
        matrices = rows.view(np.float16).reshape(-1, 4, 8, 8)
        pairs = (matrices.swapaxes(2, 3) if is_turned else matrices).reshape(-1, 4, 32, 2)
        return [[pairs[:, n, :, half].ravel() for half in (0, 1)] for n in range(4)]

    def described(self, descriptor, count, is_turned):
        """Return each warpgroup's `count` by 16 matrix, by the table of canonical layouts."""
        each = descriptor.reshape(-1, 128)
        assert (each == each[:, :1]).all(), "a warpgroup's descriptors differ"
        fields = each[:, 0, None, None]
        start, leading, stride = ((fields >> n & 0x3FFF).astype(int) << 4 for n in (0, 16, 32))
        (width,) = {SWIZZLE_BYTES[int(mode)] for mode in fields.ravel() >> 62}
        outer, k = np.arange(count)[:, None], np.arange(16)
        if is_turned:
            at = 2 * outer % width + 2 * outer // width * leading + k % 8 * width + k // 8 * stride
        else:
            at = outer % 8 * width + outer // 8 * stride + 2 * k
        at = at + start
        at ^= (at >> 7) % (width // 16) << 4
        owners = np.repeat(self.launch.block[::128], count * 16)
        data, key = self.read_together(owners, at.ravel(), 2)
        assert not self.launch.shared.unfenced[key].any(), "wgmma reads what is not fenced"
        return data.view(np.float16).reshape(-1, count, 16)

    def start_products(self, op, lines, given):
        assert self.products is None and lines.pop().strip() == "wgmma.commit_group.sync.aligned;"
        count = op.attributes["constraints"].value.count("=")
        values, lane = [*given[:count], *given], np.arange(128)

        def place(n):
            """Return where each lane's element `n` of A or D is."""
            row = lane // 32 * 16 + lane % 32 // 4 + n // 2 % 2 * 8
            return slice(None), row, n // 4 * 8 + lane % 4 * 2 + n % 2

        for line in lines:
            shape = re.search(r"m64n(\d+)k16.f32.(b?f16).\2 ", line)
            columns, is_bfloat = int(shape[1]), shape[2] == "bf16"
            numbers = [int(n) for n in re.findall(r"\$(\d+)", line)]
            sums, (*left, right) = numbers[: columns // 2], numbers[columns // 2 :]
            flags = [int(n) for n in re.findall(r", (\d)", line)]
            assert flags[:3] == [1, 1, 1] and len(flags) == 4 + (len(left) == 1)
            if len(left) == 1:
                a = self.described(values[left[0]], 64, flags[3])
            else:
                a = np.zeros((len(given[0]) // 128, 64, 16), np.float16)
                for n, half in enumerate(half for pair in left for half in values[pair]):
                    a[place(n)] = half.reshape(-1, 128)
            b = self.described(values[right], columns, flags[-1]).swapaxes(1, 2)
            product = widened(a, is_bfloat) @ widened(b, is_bfloat)
            for n, register in enumerate(sums):
                values[register] = values[register] + product[place(n)].ravel()
        self.products = values[:count]
        return [np.full_like(x, np.nan) for x in self.products]
