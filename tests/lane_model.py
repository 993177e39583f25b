"""A model of a GPU, lane by lane. It runs the `gpu` dialect that becomes PTX or AMD code.

It fails on an access that is out of bounds or not aligned, and on a race in shared memory. What it
cannot check is LLVM's translation, and the chip.
"""

import operator
from itertools import chain

import numpy as np
from mlir import ir

from lane_memory import Memory, Pointer
from lane_ptx import Ptx, widened

TYPES = {"i1": bool, "index": np.int64} | {f"i{n}": f"u{n // 8}" for n in (8, 16, 32, 64)}
TYPES |= {f"f{n}": f"f{n // 8}" for n in (16, 32, 64)}


def mma(lane, i):
    """PTX ISA, "Matrix Fragments for mma.m16n8k16 with floating point type"."""
    group, place = lane >> 2, lane % 4
    a = group + (0 if i < 2 or 4 <= i < 6 else 8), place * 2 + (i & 1) + (8 if i >= 4 else 0)
    b = place * 2 + (i & 1) + (8 if i >= 2 else 0), group
    return a, b, (group + (8 if i >= 2 else 0), place * 2 + (i & 1))


def mfma(lane, item):
    """CDNA ISA, "General input layout" and "General output layout", for 16x16x16 in one block."""
    outer, k = lane % 16, 4 * (lane // 16) + item
    return (outer, k), (k, outer), (4 * (lane // 16) + item, lane % 16)


def wmma(lane, item):
    """RDNA 3 ISA, "Wave Matrix Multiply Accumulate", in wave32. Lanes 16 to 31 repeat A and B."""
    return (lane % 16, item), (item, lane % 16), (2 * item + lane // 16, lane % 16)


def mma_of_bytes(lane, i):
    """PTX ISA, "Matrix Fragments for mma.m16n8k32", for .s8."""
    group, place = lane >> 2, lane % 4
    a = group + (0 if i < 4 or 8 <= i < 12 else 8), place * 4 + (i & 3) + (16 if i >= 8 else 0)
    b = place * 4 + (i & 3) + (16 if i >= 4 else 0), group
    return a, b, mma(lane, i)[2]


def deep_mfma(lane, item):
    """CDNA 3 ISA, "General input layout", for 16x16x32 in one block."""
    outer, k = lane % 16, 8 * (lane // 16) + item
    return (outer, k), (k, outer), mfma(lane, item)[2]


# The layout, the lanes, the columns and the depth. There are 16 rows.
UNITS = {
    "llvm.nvvm.mma.m16n8k16.row.col.f32.f32": (mma, 32, 8, 16),
    "llvm.nvvm.mma.m16n8k16.row.col.bf16": (mma, 32, 8, 16),
    "llvm.nvvm.mma.m16n8k32.row.col.s8": (mma_of_bytes, 32, 8, 32),
    "llvm.amdgcn.mfma.f32.16x16x16f16": (mfma, 64, 16, 16),
    "llvm.amdgcn.mfma.f32.16x16x16bf16.1k": (mfma, 64, 16, 16),
    "llvm.amdgcn.mfma.i32.16x16x16i8": (mfma, 64, 16, 16),
    "llvm.amdgcn.mfma.i32.16x16x32.i8": (deep_mfma, 64, 16, 32),
    "llvm.amdgcn.wmma.f32.16x16x16.f16": (wmma, 32, 16, 16),
    "llvm.amdgcn.wmma.f32.16x16x16.bf16": (wmma, 32, 16, 16),
    "llvm.amdgcn.wmma.i32.16x16x16.iu8": (wmma, 32, 16, 16),
}


def multiply(name, operands):
    """A factor's registers are lists of 16-bit parts, whatever their type has been cast to."""
    (layout, width, columns, depth), is_whole = UNITS[name], name.endswith("8")
    if "nvvm" in name:
        operands = [[*chain(*operands[:4])], [*chain(*operands[4:6])], operands[6:]]
    elif name.endswith("iu8"):
        assert [bool(operands[n][0]) for n in (0, 2, 5)] == [True, True, False]
        operands = [operands[n] for n in (1, 3, 4)]
    *factors, sums = operands[:3]
    if is_whole:
        factors = [[x.copy().view(np.int8)[n::2] for x in own for n in (0, 1)] for own in factors]
        operands = [*factors, [*map(signed, sums)]]
    else:
        operands = [*([widened(x, "bf16" in name) for x in own] for own in factors), sums]
    warps, lane = len(sums[0]) // width, np.arange(width)
    shapes = (16, depth), (depth, columns), (16, columns)
    a, b, c = (np.zeros((warps, *shape), np.int32 if is_whole else np.float32) for shape in shapes)
    for which, matrix in enumerate((a, b, c)):
        places = [layout(lane, item)[which] for item in range(len(operands[which]))]
        for place, values in zip(places, operands[which]):
            matrix[:, *place] = values.reshape(warps, width)
        for place, values in zip(places, operands[which]):
            np.testing.assert_array_equal(matrix[:, *place].ravel(), values, "lanes disagree")
    d = (a @ b + c).view(sums[0].dtype)
    return [d[:, *layout(lane, item)[2]].ravel() for item in range(len(sums))]


def signed(x):
    return x.view(f"i{x.itemsize}") if x.dtype != bool else -x.astype(np.int8)


def with_sign(function):
    return lambda *xs: function(*map(signed, xs))


def quotient(a, b):
    return (a - np.fmod(a, b)) // b


ORDER = operator.lt, operator.le, operator.gt, operator.ge
INTEGER_TESTS = [operator.eq, operator.ne, *map(with_sign, ORDER), *ORDER]
FLOAT_TESTS = {1: operator.eq, 2: operator.gt, 3: operator.ge, 4: operator.lt, 5: operator.le}
OPS = {
    **dict.fromkeys(["extui", "trunci", "extf", "truncf", "uitofp", "fptoui"], lambda x: x),
    **dict.fromkeys(["extsi", "sitofp", "index_cast"], signed),
    **{f"{name}{kind}": getattr(operator, name) for name in ("add", "sub", "mul") for kind in "if"},
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "select": np.where,
    "shli": np.left_shift,
    "shrui": np.right_shift,
    "shrsi": with_sign(np.right_shift),
    "divui": np.floor_divide,
    "remui": np.remainder,
    "divf": np.divide,
    "negf": np.negative,
    "divsi": with_sign(quotient),
    "remsi": with_sign(np.fmod),
    "fabs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "roundeven": np.rint,
    "fptosi": lambda x: x.astype(np.int64),
    "maximum": np.maximum,
    "minimum": np.minimum,
    "nvvm.div.approx.f": np.divide,
    "nvvm.ex2.approx.ftz.f32": lambda x: np.where(x < -126, 0, np.exp2(x)),
    "fma": lambda a, b, c: a.astype(np.float64) * b + c,
}


def dtype_of(kind):
    return np.dtype(TYPES[str(kind.element_type if isinstance(kind, ir.VectorType) else kind)])


class Launch:
    """All threads of all blocks go in step, as the elements of arrays. A vector is a list."""

    def __init__(self, function, blocks, threads, shared_bytes, spans, is_ready):
        """An argument is not ready if the kernel before may still be using it."""
        self.block, self.thread = np.divmod(np.arange(blocks * threads), threads)
        self.values, self.shared, self.blocks = {}, None, blocks
        self.shared_bytes, self.ptx = shared_bytes, Ptx(self)
        body, zero = function.regions[0].blocks[0], 0 * self.block
        assert list(function.attributes["known_block_size"]) == [threads, 1, 1]
        for argument, span, ready in zip(body.arguments, spans, is_ready, strict=True):
            self.values[argument] = Pointer(Memory(span[None], zero, span.ctypes.data), zero)
            self.values[argument].memory.is_ready = ready
        self.arguments = [self.values[argument].memory for argument in body.arguments]
        self.module = function.parent
        with np.errstate(all="ignore"):
            self.run(body, np.ones(len(self.block), bool))
        self.ptx.finish()

    def run(self, block, active):
        for op in block.operations:
            op = op.operation
            given = [self.values[operand] for operand in op.operands]
            if op.name in ("scf.yield", "gpu.return"):
                return given
            self.values.update(zip(op.results, self.apply(op, given, active)))
        raise AssertionError("a block has no end")

    def shared_memory(self, name):
        declared = ir.SymbolTable(self.module)[name].attributes["global_type"].value
        size = int(str(declared).split("<")[1].split()[0]) or self.shared_bytes
        junk = np.full((self.blocks, size), 0xFF, np.uint8)
        self.shared = self.shared or Memory(junk, self.block, thread=self.thread)
        return Pointer(self.shared, 0 * self.block)

    def apply(self, op, given, active):
        def attribute(name):
            return op.attributes[name]

        match op.name:
            case "scf.for":
                low, high, step = (int(x[0]) for x in given[:3])
                body, carried = op.regions[0].blocks[0], given[3:]
                for number in range(low, high, step):
                    self.values.update(zip(body.arguments, [0 * self.block + number, *carried]))
                    carried = self.run(body, active)
                return carried
            case "scf.if":
                assert not op.results
                for region, taken in zip(op.regions, (active & given[0], active & ~given[0])):
                    if region.blocks and taken.any():
                        self.run(region.blocks[0], taken)
                return []
            case "gpu.barrier":
                assert active.all(), "a barrier is in a branch"
                if self.shared:
                    self.shared.barrier()
                return []
            case "gpu.shuffle":
                assert active.all(), "only a part of a warp shuffles"
                own, (x, lane, width) = np.arange(len(active)), given
                is_xor = "xor" in str(attribute("mode"))
                return [x[own ^ lane if is_xor else own - own % width + lane], active]
            case "gpu.thread_id" | "gpu.block_id":
                return [self.thread if "thread" in op.name else self.block]
            case "memref.alloca":
                dtype = dtype_of(op.result.type.element_type)
                junk = np.full((op.result.type.shape[0], len(active) * dtype.itemsize), 0xFF, "u1")
                return [junk.view(dtype)]
            case "memref.load":
                return [given[0][np.where(active, given[1], 0), np.arange(len(active))]]
            case "memref.store":
                given[1][given[2][active], active] = given[0][active]
                return []
            case "llvm.mlir.addressof":
                return [self.shared_memory(attribute("global_name").value)]
            case "llvm.getelementptr":
                step = dtype_of(attribute("elem_type").value).itemsize
                index = (
                    signed(given[1]).astype(int)
                    if given[1:]
                    else attribute("rawConstantIndices")[0]
                )
                return [given[0]._replace(at=given[0].at + index * step)]
            case "llvm.ptrtoint":
                assert given[0].memory is self.shared
                return [given[0].at.astype(np.uint32)]
            case "llvm.load":
                dtype, size = dtype_of(op.result.type), attribute("alignment").value
                found = list(given[0].read(size, active).view(dtype).T.copy())
                return [found if isinstance(op.result.type, ir.VectorType) else found[0]]
            case "llvm.store":
                parts = given[0] if isinstance(given[0], list) else [given[0]]
                given[1].write(np.column_stack(parts).view(np.uint8), active)
                return []
            case "llvm.inline_asm":
                return self.ptx.run(op, given, active)
            case "arith.select" if isinstance(op.result.type, ir.VectorType):
                return [[np.where(given[0], a, b) for a, b in zip(*given[1:])]]
            case "llvm.bitcast":  # only a matrix instruction reads the result
                return given
            case "vector.from_elements":
                return [given]
            case "vector.broadcast":
                return [given * op.result.type.shape[0]]
            case "vector.extract" | "llvm.extractvalue":
                return [
                    given[0][attribute("static_position" if "vector" in op.name else "position")[0]]
                ]
            case "llvm.call_intrinsic" if attribute("intrin").value not in UNITS:
                name = attribute("intrin").value.removeprefix("llvm.")
                return [OPS[name](*given).astype(given[0].dtype)]
            case "llvm.call_intrinsic":
                assert active.all(), "only a part of a warp multiplies"
                return [multiply(attribute("intrin").value, given)]
            case "arith.cmpi":
                return [INTEGER_TESTS[attribute("predicate").value](*given)]
            case "arith.cmpf":
                return [FLOAT_TESTS[attribute("predicate").value](*given)]
            case "arith.constant" if isinstance(op.result.type, ir.VectorType):
                dtype, dense = TYPES[str(op.result.type.element_type)], attribute("value")
                numbers = [dense.get_splat_value().value] * len(dense) if dense.is_splat else dense
                return [[np.full(len(active), number, dtype) for number in numbers]]
        dtype = np.dtype(TYPES[str(op.result.type)])
        if op.name == "arith.constant":
            return [np.full(len(active), np.array(attribute("value").value).astype(dtype))]
        if op.name == "arith.bitcast":
            return [given[0].view(dtype)]
        return [OPS[op.name.partition(".")[2]](*given).astype(dtype)]


def functions_in(listing):
    """The modules, which must be kept, and their kernels by name."""
    context, found = ir.Context(), {}
    module = ir.Module.parse(listing, context)

    def note(op):
        if op.name == "gpu.func":
            found[op.attributes["sym_name"].value] = op
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    return module, found
