"""This package holds what the gateway, the stage servers and the workers have in common."""
