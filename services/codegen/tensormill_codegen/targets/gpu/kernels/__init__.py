"""This package holds the kernels of whole models, written in the tile language."""
