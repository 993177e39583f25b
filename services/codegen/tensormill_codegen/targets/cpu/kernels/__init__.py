"""This package holds the CPU's kernels.

Each is a frozen dataclass that describes a loop nest and can emit it.
"""
