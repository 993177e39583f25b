"""This package runs a bundle on a device, compares it and times it."""
