"""This module sets the limits on what is compiled.

Past them, tensormill refuses before doing the work.
"""

# Source nodes, counting each call of a function and each branch.
MAX_NODES = 200_000
# `top` ops, after decomposition and unrolling.
MAX_OPS = 1_000_000
# Functions and branches inside one another.
MAX_NESTING = 32
MAX_RANK = 16
# Sets of input shapes in one bundle.
MAX_SIGNATURES = 32
MAX_TENSOR_BYTES = 4 << 30
# Protobuf's own limit. Larger models keep their weights as external data.
MAX_ONNX_BYTES = (2 << 30) - 1
# The layers' results that are kept, to settle a comparison's mismatch.
MAX_OBSERVED_BYTES = 1 << 30
MAX_THREADS = 256
MAX_TUNING_SECONDS = 86_400
# Of a job, a worker, a team or an idempotency key.
MAX_NAME_LENGTH = 200
# Calibration or validation data, unpacked.
MAX_DATA_BYTES = 64 << 30
MAX_SAMPLES = 100_000


def fitted_name(name: str) -> str:
    """Return a file's or a host's name as a message can hold it: valid text, within the limit."""
    return name.encode(errors="replace").decode()[:MAX_NAME_LENGTH]
