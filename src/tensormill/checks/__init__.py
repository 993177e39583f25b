"""This package holds the comparisons that tell a compiler fault from rounding."""
