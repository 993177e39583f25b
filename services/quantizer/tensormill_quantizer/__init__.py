"""This package calibrates and quantizes a float graph, and searches for layers to keep in float."""
