"""The operators of ONNX Runtime's own that its optimizer and its quantizer write into models."""

from tensormill_frontend.microsoft import attention, layers  # noqa: F401
