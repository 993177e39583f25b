"""This package holds a subpackage for each family of targets."""
