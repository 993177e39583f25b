"""Calibrates a float graph, quantizes it, and searches for the layers to keep in float."""
