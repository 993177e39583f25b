"""Ascend: tile kernels as `tpu` instructions for our model of the chip, and as AscendNPU IR."""
