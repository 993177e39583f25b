"""This package defines the `top` dialect: its ops, their NumPy meaning, and their MLIR form.

Only `dialect` and `serial` import MLIR.
"""
