"""The kernel builder: a thin typed layer over MLIR's Python API, shared by every target."""
