"""Takes each accepted job to its end."""
