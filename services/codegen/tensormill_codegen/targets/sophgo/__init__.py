"""This package writes TPU-MLIR's Top dialect, which Sophgo's back end makes a `.bmodel` of."""
