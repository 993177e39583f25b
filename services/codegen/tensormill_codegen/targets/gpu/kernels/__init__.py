"""The kernels of whole models, written in the tile language."""
