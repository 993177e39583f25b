"""This package converts ONNX Runtime's own operators, which its optimizer and quantizer write."""

from tensormill_frontend.microsoft import attention, layers  # noqa: F401
