"""This package generates code: it holds what all targets share, and the targets."""
