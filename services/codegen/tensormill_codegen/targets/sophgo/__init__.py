"""Sophgo: the Top dialect of TPU-MLIR, whose back end makes a `.bmodel` of it."""
