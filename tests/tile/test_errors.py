"""A kernel that is wrong is refused at the user's line, on the client and again on the server."""

import inspect
import random
import re
from contextlib import suppress

import numpy as np
import pytest
from examples import kernels as examples

import tensormill
from tensormill import tile
from tensormill.tile.interpreter import interpret
from tensormill.tile.parsing import parse
from tensormill.tile.printing import to_text

X, HALF_TYPES = tile.Tensor((8, 8)), tile.Tensor((8, 8), "f16")


def mixing_types(x, h):
    return x + h  # operand types differ: float32, float16


def computing_on_halves(x, h):
    return h * 2  # mul does not take float16


def storing_another_type(x, h):
    tile.shared((8, 8))[...] = h  # float16 cannot be stored as float32


def summing_in_halves(x, h):
    tile.gemm(h, h, tile.fragment((8, 8), "f16"))  # cannot be summed in float16


def unlike_shapes(x, h):
    tile.gemm(x, x[:4], tile.fragment((8, 8)))  # does not give


def writing_an_input(x, h):
    x[0] = 1  # an input cannot be written


def leaving_a_buffer(x, h):
    tile.shared(tile.shared(x)[tile.arange(8) + 1])  # an index may go from 1 to 8


def leaving_a_slice(x, h):
    return x[:4][tile.arange(8)]  # may be outside a slice


def racing(x, h):
    s = tile.shared(x)
    s[...] = s.T  # may read an element that another is writing


def using_a_stale_value(x, h):
    s = tile.shared(x)
    doubled = s * 2
    s[...] = 0
    return doubled + 1  # has been written since


def using_a_value_that_a_later_round_spoils(x, h):
    s, t = tile.shared(x), tile.shared(x)
    doubled = s * 2
    for _ in tile.loop(3):
        t += doubled  # has been written since
        s += 1


def carrying_a_python_number(x, h):
    s, row = tile.shared(x), 0
    for _ in tile.loop(3):  # changes the Python variable 'row'
        s[row] = 0
        row = row + 1


def carrying_a_tile(x, h):
    total = x * 1
    for _ in tile.loop(3):
        total = total + x  # is used after the round of a loop
    return total


def swapping_buffers(x, h):
    a, b = tile.shared(x), tile.shared(x)
    for _ in tile.loop(3):  # changes a Python value
        b[...] = a * 2
        a, b = b, a


def counting_in_python(x, h):
    s = tile.shared(x)
    for n, k in enumerate(tile.loop(8)):  # changes a Python value
        s[k] = x[n]


def keeping_the_last_row(x, h):
    s, last = tile.shared(x), x[0]
    for k in tile.loop(8):
        s[k] = x[k] - last  # is used after the round of a loop
        last = x[k]


def swapping_elements(x, h):
    s = tile.shared(x[0])
    s[0], s[3] = s[3], s[0]  # has been written since


def adding_at_repeated_indices(x, h):
    s = tile.shared(x[0])
    s[tile.arange(8) % 3] += 1  # may read an element that another is writing


def a_huge_factor(x, h):
    wide = x.tile((0, 0), (8, 2**26))
    tile.gemm(wide, wide.T, tile.fragment((8, 8)))  # a factor has over


def forgetting_an_output(x, h):
    return tile.output(3, "f32")  # nothing is written to this output


def branching(x, h):
    return x if x[0, 0] > 0 else -x  # has no value while the kernel is traced


def dividing_by_data(x, h):
    tile.shared(tile.arange(8) // x[0].to("int32"))  # not a positive constant


def losing_a_fraction(x, h):
    return tile.arange(8) * 0.5  # 0.5 is not a value of int32


def schedule(x):
    i, j, k = tile.Axis(8, "i"), tile.Axis(8, "j"), tile.Axis(8, "k")
    return tile.Schedule((i, j), x[i, k] * x[k, j], [k]), i, j, k


def a_parallel_sum(x, h):
    s, _, _, k = schedule(x)
    s.parallel(k)  # k is reduced


def fusing_into_a_sum(x, h):
    s, _, j, k = schedule(x)
    s.fuse(j, k)  # j and k cannot be fused


def using_a_split_axis(x, h):
    s, i, _, _ = schedule(x)
    s.split(i, 2)
    s.unroll(i)  # i is not a loop


def an_outer_vector(x, h):
    s, i, _, _ = schedule(x)
    s.vectorize(i)
    s.build()  # a vectorized loop is outside


def an_inner_block(x, h):
    s, _, j, _ = schedule(x)
    s.bind(j, "block")
    s.build()  # block loop is inside


def marked(function):
    """A pattern for the place and the words of the line that has a comment."""
    lines, first = inspect.getsourcelines(function)
    ((number, line),) = ((n, x) for n, x in enumerate(lines, first) if "  # " in x)
    return rf"^test_errors\.py:{number}: .*{re.escape(line.partition('  # ')[2].strip())}"


FAULTY = [
    x
    for x in [*globals().values()]
    if inspect.isfunction(x) and "h" in inspect.signature(x).parameters
]


@pytest.mark.parametrize("function", FAULTY, ids=lambda x: x.__name__)
def test_a_fault_is_refused_at_its_line(function):
    with pytest.raises(tile.KernelError, match=marked(function)):
        tile.kernel(function).trace(X, HALF_TYPES)


def much_shared_memory(x):
    out = tile.output(x.shape, "f32")
    out[...] = tile.shared(x)  # 102400 bytes of shared memory, and cuda:sm_80 has 101376
    return out


def many_registers(x):
    out = tile.output(x.shape, "f32")
    out[...] = tile.fragment(x)  # needs 512 registers
    return out


@pytest.mark.parametrize(("function", "size"), [(much_shared_memory, 160), (many_registers, 256)])
def test_overflowing_a_memory_is_refused_at_its_line(function, size):
    traced = tile.kernel(function).trace(tile.Tensor((size, size)))
    with pytest.raises(tensormill.InputError, match=marked(function)):
        tensormill.compile(traced, "cuda:sm_80", verify=False)
    assert tensormill.compile(traced).report["ran_on"] == "hardware"


def test_leaving_a_loop_or_returning_no_output_is_refused():
    def leaving(x):
        for _ in tile.loop(2):
            break
        return x

    for function, words in (
        (leaving, "left early"),
        (lambda x: x * 2, "does not return its outputs"),
    ):
        with pytest.raises(tile.KernelError, match=words):
            tile.kernel(function).trace(X)


TEXT = str(examples.fused_matmul.trace(X, X, tile.Tensor([8]), rows=4, columns=4, depth=4))


def test_the_text_reads_back_as_it_was_written():
    assert to_text([program for _, program in parse(TEXT)]) == TEXT


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"tile.max"', '"llvm.intr.maxnum"', "llvm.intr.maxnum is not allowed"),
        ('"tile.max"', '"tile.matmul"', "tile.matmul is not allowed"),
        ("memref<4x4xf32>", "memref<3x4xf32>", "may go from 0 to 3 on axis 0"),
        ('"tile.output"', '"tile.input"', "has 4 inputs and 0 outputs"),
        ("threads = 128", "threads = 100000", "threads is 100000"),
        ("stages = 2", "stages = 99", "stages is 99"),
        ("version = 1", "version = 2", "upgrade tensormill"),
        ("})", "}", "cannot be read"),
        ("tuned = []", "tuned = " + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda x: x[:20],
)
def test_the_server_checks_an_edited_kernel(old, new, words):
    assert old in TEXT
    with pytest.raises(tensormill.InputError, match=words):
        parse(TEXT.replace(old, new))


def test_a_damaged_kernel_is_refused_or_stays_in_bounds():
    rng, accepted = random.Random(0), 0
    words = list(re.finditer(r"%\d+|\d+|tile\.\w+|[fi]32", TEXT))
    for _ in range(400):
        old = rng.choice(words)
        new = rng.choice([x[0] for x in words if x[0][0].isdigit() == old[0][0].isdigit()])
        with suppress(tensormill.InputError):
            ((_, program),) = parse(TEXT[: old.start()] + new + TEXT[old.end() :])
            results = interpret(program, [np.ones(x.shape, x.dtype) for x in program.inputs])
            accepted += len(results)
    assert 0 < accepted < 300
