"""This package is all targets' kernel builder: a thin typed layer over MLIR's Python API."""
