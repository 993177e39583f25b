"""This package is the frontend, which converts ONNX, StableHLO and TFLite to `top`."""
