"""This module counts the global loads in each product's main loop, from PTX or AMD assembly."""

import re
from typing import NamedTuple

MATRIX_INSTRUCTION = re.compile(r"\b(mma\.sync|wgmma\.mma_async|v_mfma_|v_wmma_)")
_FUNCTION = re.compile(r"^(?:\.visible \.entry )?([a-z]\w*)[(:]", re.M)
_LABEL = re.compile(r"^([$.]L\w+):")
_BRANCH = re.compile(r"\b(?:bra(?:\.uni)?|s_c?branch\w*)\s+([$.]L\w+)")
_LOAD = re.compile(r"\b(ld\.global|cp\.async\.c[ag]|(global|buffer|flat)_load_)")
# Those of 16 bytes.
_WIDE = re.compile(
    r"ld\.global\S*\.(v4\.\w32|v2\.\w64)|cp\.async\S+\s.*\], 16\b|_load_(dwordx4|b128)"
)
_ONE_FACTOR = re.compile(r"ld\.global\S*\.\w(8|16)\s|_load_([us](short|byte)|[ui](8|16)|\w*d16)")


class Loads(NamedTuple):
    wide: int
    narrow: int


def loads_of(lines: list[str]) -> Loads:
    """Count the loads of the loops that have a matrix instruction, and of what fills their rings.

    Before the loops a kernel also reads sizes and biases. There a load is narrow only if it takes a
    single element of a factor's type.
    """
    products = [n for n, line in enumerate(lines) if MATRIX_INSTRUCTION.search(line)]
    labels = {found[1]: n for n, line in enumerate(lines) if (found := _LABEL.match(line))}
    jumps = [(labels[x[1]], n) for n, line in enumerate(lines) if (x := _BRANCH.search(line))]
    loops = [(start, end) for start, end in jumps if any(start < n < end for n in products)]
    # An unrolled product, or one with no matrix unit.
    starts, ends = zip(*loops or [(products[0], products[-1]) if products else (0, len(lines))])
    before, inside = lines[: min(starts)], lines[min(starts) : max(ends)]
    narrow = [x for x in inside if _LOAD.search(x) and not _WIDE.search(x)]
    narrow += filter(_ONE_FACTOR.search, before)
    return Loads(sum(bool(_WIDE.search(x)) for x in before + inside), len(narrow))


def loads_of_products(assembly: str) -> dict[str, Loads]:
    """Return the loads by the name of each kernel of a matrix product or a convolution."""
    _, *parts = _FUNCTION.split(assembly)
    kernels = zip(parts[::2], parts[1::2])
    return {name: loads_of(x.splitlines()) for name, x in kernels if name.startswith("product")}
