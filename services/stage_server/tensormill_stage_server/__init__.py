"""Serves the frontend, the optimizer or a code generator over gRPC."""
