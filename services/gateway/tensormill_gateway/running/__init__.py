"""This package takes each accepted job to its end."""
