"""This package is the optimizer, which runs target-neutral passes over `top`."""
