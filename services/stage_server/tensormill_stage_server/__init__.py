"""This package serves the frontend, the optimizer, the quantizer or a code generator over gRPC."""
