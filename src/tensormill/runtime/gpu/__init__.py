"""Runs the bundles of the GPU targets."""
