"""This package is the back end for any chip that a description gives."""
