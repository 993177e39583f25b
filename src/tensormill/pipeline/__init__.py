"""This package runs the stages in order, and caches and isolates them."""
