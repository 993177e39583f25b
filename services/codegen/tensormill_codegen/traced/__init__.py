"""This package holds kernels in the tile language, for the targets that compile that."""
