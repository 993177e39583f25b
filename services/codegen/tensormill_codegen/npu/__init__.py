"""This package splits a model between any accelerator and the CPU, and bundles the two."""
