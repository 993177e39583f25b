"""The back end for any chip that a description gives."""
