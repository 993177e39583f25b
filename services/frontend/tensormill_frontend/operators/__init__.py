"""This package holds converters for ONNX's operators, by family. Importing a family registers it.

An operator with no converter is expanded from its function body in the ONNX standard.
"""

from tensormill_frontend.operators import (  # noqa: F401
    activations,
    arithmetic,
    creation,
    indexing,
    linear,
    normalization,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    sequences,
    shaping,
    signals,
    windows,
)
