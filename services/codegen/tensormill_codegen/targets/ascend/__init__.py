"""This package compiles tile kernels for Ascend.

It gives `tpu` instructions for our model of the chip, and AscendNPU IR.
"""
