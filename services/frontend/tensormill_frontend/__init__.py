"""This package is the frontend, which converts ONNX to `top`."""
