"""This module lists every element type of `top`.

Only the compiler pays for loading bfloat16 up front.
"""

from tensormill.tensors import DTYPE_NAMES, F16, dtype_named

DTYPES = {name: dtype_named(name) for name in DTYPE_NAMES}
BF16 = DTYPES["bfloat16"]
HALF_TYPES = (F16, BF16)
