"""This package runs the bundles of the GPU targets."""
